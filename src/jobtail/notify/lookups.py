"""What the store knows of a job beyond its events."""

import structlog

from jobtail.api.question import ask
from jobtail.api.view import View
from jobtail.api.why import WhyRequest
from jobtail.api.why.explanation import Explanation
from jobtail.model.errors import JobtailError, StoreError
from jobtail.model.filter import Filter
from jobtail.model.states import END_STATES, UNSUCCESSFUL_ENDS
from jobtail.model.viewer import Viewer
from jobtail.notify.folding import ArrayProgress
from jobtail.store import StoreReader

_TASKS_BY_STATE = """
    SELECT state, in_queue, sum(task_count) FROM jobs
    WHERE public_id = ?1 AND cluster = ?2
        AND incarnation = (SELECT max(incarnation) FROM jobs WHERE public_id = ?1 AND cluster = ?2)
    GROUP BY 1, 2"""
_FAILURES = UNSUCCESSFUL_ENDS - {"CANCELLED"}

log = structlog.get_logger()


def array_progress(store: StoreReader, cluster: str, array_id: str) -> ArrayProgress:
    rows = store.rows(_TASKS_BY_STATE, (array_id, cluster))
    return ArrayProgress(
        unfinished=sum(tasks for state, in_queue, tasks in rows if in_queue and state not in END_STATES),
        completed=sum(tasks for state, _, tasks in rows if state == "COMPLETED"),
        failed=sum(tasks for state, _, tasks in rows if state in _FAILURES),
    )


def explanation_of(store: StoreReader, cluster: str, job: str, now: float) -> Explanation | None:
    """What `jobtail why` says. A message must go without it, or one odd job would block all later ones."""
    try:
        why = ask(View(store, Viewer.operator(), int(now)), WhyRequest(Filter(cluster=cluster), name=job))
        return why.subjects[0].explanation
    except StoreError:
        raise
    except JobtailError:  # it is no longer stored
        return None
    except Exception as error:
        log.warning("explanation_failed", job_id=job, error=repr(error))
        return None

"""The notice for a question that asks about a time whose data retention has deleted."""

from collections.abc import Iterator, Mapping
from typing import Final, Literal, TypeAlias

from jobtail.api.view import View
from jobtail.model.changes import EVENT_SPACE, JOB_SPACE
from jobtail.model.filter import Filter
from jobtail.model.managers import RUN_SPACE
from jobtail.model.times import local_minute

Kept: TypeAlias = Literal["jobs", "events", "managers"]
Reach: TypeAlias = Mapping[Kept, int]  # the earliest time that an answer should cover; 0 for all time

_SPACES: Final[dict[Kept, str]] = {"jobs": JOB_SPACE, "events": EVENT_SPACE, "managers": RUN_SPACE}


def period_start(wanted: Filter, default: int) -> int:
    """Where the filter's period starts: at `default` if it has no times, and at 0 if it has only an end."""
    return default if wanted.since is None and wanted.until is None else wanted.since or 0


def events_start(view: View, wanted: Filter) -> int:
    """A job has no events from before its submission."""
    query = "SELECT min(incarnation) FROM jobs WHERE public_id = ?"
    submitted = (view.rows(query, (int(job.id),))[0][0] or 0 for job in wanted.jobs)
    return max(wanted.since or 0, min(submitted, default=0))


def retention_notices(view: View, cluster: str | None, reach: Reach) -> Iterator[str]:
    for kept, since in reach.items():
        horizon = view.horizon(_SPACES[kept], cluster)
        if horizon and since <= horizon[0]:
            time, setting = horizon
            yield (
                f"Older {kept} have been deleted. Those up to {local_minute(time)} may be missing here. "
                f"Raise {setting or 'max_age or max_size'} under [retention] to keep more."
            )

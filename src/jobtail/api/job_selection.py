"""Which jobs, or which ended attempts, a filter chooses.

A count and the list that it links to are both made from one Selection, so they agree.
"""

from collections import Counter

from msgspec import Struct, structs

from jobtail.api.sql import Where, matching, node_lists
from jobtail.api.stored_jobs import HAS_ENDED, HAS_FAILED, resolve, task_set, with_tasks
from jobtail.api.view import View
from jobtail.model.errors import RequestError
from jobtail.model.filter import Filter
from jobtail.model.tasks import TaskSet
from jobtail.model.times import DAY, LATEST
from jobtail.model.tracked import NEVER

_OF_THAT_PART = " AND ".join(
    f"{name} = jobs.{name}" for name in ("public_id", "cluster", "key", "incarnation")
)


class Selection(Struct):
    table: str  # "jobs" or "attempts"
    where: Where  # a job is listed if any of its parts passes this
    parts: Where  # and of an unfolded array, the tasks that pass this
    tasks: dict[str, TaskSet | None]  # for each id that was named
    unfolded: set[str]  # the arrays of which only single tasks were named, which get a row each


def select_jobs(view: View, wanted: Filter, only_queued: bool = False) -> Selection:
    """A filter with no ids or times chooses the jobs in the queue, and those that ended in the last day."""
    tasks, unfolded = named_tasks(view, wanted)
    parts = with_tasks(matching(structs.replace(wanted, causes=())), tasks)
    if wanted.stalled:
        parts = parts.also("stall IS NOT NULL")
    if only_queued:
        parts = parts.also("present_until = ?", NEVER)

    def within_reach(tests: Where) -> Where:
        if wanted.jobs:
            return Where().among("public_id", list(tasks)).unindexed(tests)
        is_recent = wanted.since is None and wanted.until is None
        return tests.also("present_until >= ?", view.now - DAY) if is_recent else tests

    own = _latest_attempt(parts, wanted)
    if wanted.nodes:
        own = own.among("node_list", node_lists(view, "jobs", within_reach(own), wanted.nodes))
    where = within_reach(own)
    if wanted.causes:  # a job that Slurm has run again still has the causes of its earlier attempts
        earlier = ended_attempts(view, structs.replace(wanted, states=(), failed=True, stalled=False))
        again = f"EXISTS (SELECT 1 FROM attempts WHERE {_OF_THAT_PART} AND +({earlier.sql}))"
        own = Where(f"({own.sql} OR {parts.sql} AND {again})", (*own.values, *parts.values, *earlier.values))
        ids = f"SELECT public_id FROM jobs WHERE {where.sql} UNION SELECT public_id FROM attempts WHERE"
        where = Where(f"public_id IN ({ids} {earlier.sql})", (*where.values, *earlier.values)).unindexed(own)
        where = where if wanted.jobs else where.unindexed(within_reach(Where()))
    return Selection("jobs", where, own, tasks, unfolded)


def _latest_attempt(parts: Where, wanted: Filter) -> Where:
    """Add the tests of how and when a job ended."""
    if wanted.causes:
        parts = parts.among("cause", wanted.causes)
    if wanted.failed:
        parts = parts.also(HAS_FAILED)
    ended_at = "coalesce(end_time, present_until)"
    if wanted.since is not None:
        # Slurm lists a job for a while after its end, so being present is not enough.
        test = f"present_until >= ? AND (NOT {HAS_ENDED} OR {ended_at} >= ?)"
        parts = parts.also(test, wanted.since, wanted.since)
    if wanted.until is not None:
        test = f"CASE WHEN {HAS_ENDED} THEN {ended_at} ELSE coalesce(submit_time, 0) END <= ?"
        parts = parts.also(test, wanted.until)
    return parts


def select_attempts(view: View, wanted: Filter) -> Selection:
    where = ended_attempts(view, wanted)
    return Selection("attempts", where, where, *named_tasks(view, wanted))


def ended_attempts(view: View, wanted: Filter) -> Where:
    """A filter with no ids or times chooses the last day's attempts.

    A good run of a scrontab job counts as COMPLETED.
    """
    if wanted.stalled:
        raise RequestError("an attempt that has ended is not stalled; leave out attempts or stalled")
    plus = "+" if wanted.users else ""  # it hides the indexes by time, as users have a better one
    is_recent = not wanted.jobs and wanted.since is None and wanted.until is None
    period = (view.now - DAY if is_recent else wanted.since or 0, wanted.until or LATEST)
    where = matching(structs.replace(wanted, states=())).also(f"{plus}ended_at BETWEEN ? AND ?", *period)
    if wanted.states:
        where = where.among("CASE WHEN succeeded THEN 'COMPLETED' ELSE state END", wanted.states)
    if wanted.failed:
        where = where.also(f"NOT {plus}succeeded")
    if wanted.jobs:
        tasks, _ = named_tasks(view, wanted)
        where = Where().among("public_id", list(tasks)).unindexed(with_tasks(where, tasks))
    if wanted.nodes:
        where = where.among("node_list", node_lists(view, "attempts", where, wanted.nodes))
    return where


def named_tasks(view: View, wanted: Filter) -> tuple[dict[str, TaskSet | None], set[str]]:
    """A Selection's `tasks` and `unfolded`."""
    tasks: dict[str, TaskSet | None] = {}
    folded = set()
    for job in (named for typed in wanted.jobs for named in resolve(view, typed, wanted.cluster)):
        so_far = tasks.get(job.id, TaskSet())
        tasks[job.id] = None if so_far is None or job.tasks is None else so_far | job.tasks
        if job.tasks is None or len(job.tasks) > 1:
            folded.add(job.id)
    return tasks, tasks.keys() - folded


def count_states(view: View, selection: Selection) -> dict[str, int]:
    """How many are chosen in each state, most first. Each task of an array counts."""
    where, counts = selection.where, Counter[str]()
    if any(selection.tasks.values()):
        query = f"SELECT public_id, state, tasks FROM {selection.table} WHERE {where.sql}"
        for job_id, state, tasks in view.rows(query, where.values):
            counts[state] += len(task_set(tasks or "", selection.tasks[str(job_id)])) or 1
    else:
        query = f"SELECT state, sum(task_count) FROM {selection.table} WHERE {where.sql} GROUP BY state"
        counts.update(dict(view.rows(query, where.values)))
    return dict(counts.most_common())


def count_rows(view: View, selection: Selection, unfolds: bool) -> int:
    if unfolds:
        return sum(count_states(view, selection).values())
    folded = selection.where.unindexed(_other_than(selection.unfolded))
    jobs = f"SELECT DISTINCT +public_id, cluster, incarnation FROM jobs WHERE {folded.sql}"
    count: int = view.rows(f"SELECT count(*) FROM ({jobs})", folded.values)[0][0]
    if selection.unfolded:
        where = selection.where.among("public_id", selection.unfolded)
        count += count_rows(view, structs.replace(selection, where=where), unfolds=True)
    return count


def _other_than(job_ids: set[str]) -> Where:
    among = Where().among("public_id", job_ids)
    return Where(f"NOT ({among.sql})", among.values) if job_ids else Where()

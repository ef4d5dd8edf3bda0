"""Stalled jobs and managers that pass a filter, the longest stalled first."""

from collections import Counter

from msgspec import Struct

from jobtail.api.conditions import Where
from jobtail.api.jobs import job_condition
from jobtail.api.manager_list import matching_runs
from jobtail.api.view import View
from jobtail.model.filter import Filter
from jobtail.model.tracked import NEVER


class Stall(Struct):
    """One job, one manager, or the tasks of an array that are stalled in the same way."""

    since: int
    cluster: str
    reason: str
    name: str | None
    user: str | None
    job_id: str | None = None
    count: int = 1
    manager_run: str | None = None


class StallList(Struct):
    rows: list[Stall]
    by_reason: dict[str, int]  # of them all, most first


def find_stalls(view: View, wanted: Filter, now: int, limit: int, reason: str | None = None) -> StallList:
    """A job with several stalls is listed under its oldest."""
    tests = job_condition(view, wanted, now)
    where = Where(f"stall IS NOT NULL AND stalled_since BETWEEN 0 AND {NEVER}").also(
        f"+({tests.sql})", *tests.values
    )
    of_managers = [
        Stall(since, each.cluster, own, each.run.name, each.run.manager.owner, manager_run=each.run.id)
        for each in matching_runs(view, wanted)
        for own, since in each.stalls.items()
        if reason in (None, own)
    ]
    if reason:
        where = where.also("stall = ?", reason)
    grouped = (
        "SELECT min(stalled_since), cluster, stall, min(name), min(user), CAST(public_id AS TEXT), "
        f"sum(task_count) FROM jobs WHERE {where.sql} "
        "GROUP BY public_id, cluster, incarnation, stall"
    )
    of_jobs = view.rows(f"{grouped} ORDER BY 1, public_id, cluster LIMIT ?", (*where.values, limit))
    by_reason = Counter(stall.reason for stall in of_managers)
    by_reason.update(dict(view.rows(f"SELECT stall, count(*) FROM ({grouped}) GROUP BY 1", where.values)))
    rows = sorted([*(Stall(*row) for row in of_jobs), *of_managers], key=lambda stall: stall.since)
    return StallList(rows[:limit], dict(by_reason.most_common()))

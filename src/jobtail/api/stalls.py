"""`stalls`: stalled jobs and managers, the longest first. One with two stalls is listed under both."""

from collections import Counter

from msgspec import Struct

from jobtail.api.job_selection import select_jobs
from jobtail.api.managers import all_runs, matches
from jobtail.api.notices import Topic
from jobtail.api.question import Answer, Limit, Request
from jobtail.api.sql import Where
from jobtail.api.stored_jobs import IS_STALLED
from jobtail.api.view import View
from jobtail.model.filter import Filter, spell_job_id
from jobtail.store.job_rows import read_timers


class Stall(Struct, gc=False):
    """One job, one manager, or the tasks of an array that are stalled in the same way."""

    since: int
    cluster: str
    reason: str
    name: str | None
    user: str | None
    job_id: str | None = None
    count: int = 1
    manager_run: str | None = None


class StallList(Answer):
    rows: list[Stall]
    by_reason: dict[str, int]  # of them all, most first


class StallsRequest(Request[StallList], frozen=True, kw_only=True):
    """The reasons in `wanted` are the stalls'."""

    limit: Limit | None = None

    def topics(self) -> tuple[Topic, ...]:
        return ("jobs", "managers")


def answer(view: View, request: StallsRequest) -> StallList:
    stalls = find_stalls(view, request.wanted)
    return StallList(stalls[: request.limit], dict(Counter(stall.reason for stall in stalls).most_common()))


def find_stalls(view: View, wanted: Filter) -> list[Stall]:
    of_managers = [
        Stall(since, each.cluster, reason, each.run.name, each.run.manager.owner, manager_run=each.run.id)
        for each in all_runs(view, wanted.cluster)
        if matches(each, wanted)
        for reason, since in each.stalls.items()
    ]
    stalls = [*_job_stalls(view, wanted), *of_managers]
    chosen = [stall for stall in stalls if not wanted.reasons or stall.reason in wanted.reasons]
    return sorted(chosen, key=lambda stall: stall.since)


def _job_stalls(view: View, wanted: Filter) -> list[Stall]:
    """The stalls of jobs, in the order of the jobs' ids."""
    where = Where(IS_STALLED).unindexed(select_jobs(view, wanted).where)
    columns = "public_id, cluster, incarnation, het_job_id, name, user, task_count, extra"
    rows = view.rows(f"SELECT {columns} FROM jobs WHERE {where.sql}", where.values)
    stalls: dict[tuple[int, str, int, str], Stall] = {}
    for job_id, cluster, incarnation, leader, name, user, count, extra in rows:
        label = spell_job_id(str(job_id), leader=leader)
        for timer in read_timers(extra):
            if timer.announced:
                new = Stall(timer.since, cluster, timer.reason, name, user, label, 0)
                stall = stalls.setdefault((job_id, cluster, incarnation, timer.reason), new)
                stall.since, stall.count = min(stall.since, timer.since), stall.count + count
    return [stalls[key] for key in sorted(stalls)]

"""Sources, stalls and the queue as of the last commit, for `jobtail status` and the front page.

Nothing here reads the whole queue: its totals are stored at each commit, and stalled jobs have an index.
"""

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from jobtail.api.view import View
from jobtail.model.managers import RUN_SPACE, Run
from jobtail.model.node_states import summary_state
from jobtail.model.states import stage
from jobtail.model.stored import Health, SweepState, TrackedNode, node_space, seconds_behind, sweep_space
from jobtail.model.times import MINUTE, brief_duration

_FAR_BEHIND = 10 * MINUTE


class SourceRow(Struct):
    name: str
    cluster: str
    up: bool
    last_success: int | None
    note: str | None
    last_data: int | None = None  # a file can be readable and yet not have been written for hours
    accounting_behind_seconds: int | None = None


class StallRow(Struct):
    cluster: str
    job_id: str | None
    name: str
    user: str
    reason: str
    since: int
    count: int


class ManagerRow(Struct):
    cluster: str
    project: str
    owner: str
    status: str
    tasks_waiting: float | None
    tasks_running: float | None
    tasks_done: float | None
    workers_connected: float | None


class Status(Struct):
    sources: list[SourceRow]
    stalls: list[StallRow]
    jobs: dict[str, dict[str, int]]  # by cluster and state
    nodes: dict[str, dict[str, int]]
    managers: list[ManagerRow]
    daemon_running: bool = True  # if not, all the rest is as it was at `written_at`
    written_at: int | None = None


def read_status(view: View, cluster: str | None = None) -> Status:
    return view.read(lambda: _read(view, cluster))


def _read(view: View, only: str | None) -> Status:
    status = Status([], _job_stalls(view, only), {}, {}, [], view.has_daemon(), view.written_at())
    for name, health in sorted(view.space("source", Health).items()):
        if only in (None, health.cluster):
            status.sources.append(source_row(view, name, health))
    totals = view.queue_totals()
    for cluster in sorted({source.cluster for source in status.sources}):
        if jobs := totals.get(cluster):
            status.jobs[cluster] = dict(sorted(jobs.items(), key=lambda item: (stage(item[0]), item[0])))
        if nodes := view.space(node_space(cluster), TrackedNode).values():
            states = Counter(summary_state(entry.node.state) for entry in nodes)
            status.nodes[cluster] = dict(states.most_common())
        _add_managers(status, cluster, view.space(RUN_SPACE + cluster, Run).values())
    status.stalls.sort(key=lambda row: row.since)
    return status


def source_row(view: View, name: str, health: Health) -> SourceRow:
    sweep = view.space(sweep_space(health.cluster), SweepState).get(name)
    row = SourceRow(name, health.cluster, health.is_up, health.last_success, _note(health))
    row.last_data, row.accounting_behind_seconds = health.last_data, seconds_behind(sweep, health)
    # Between two passes it is behind by their interval, which is no news.
    is_late = sweep and (sweep.cursor or not health.queries.get("sacct"))
    if is_late and not health.error and (behind := row.accounting_behind_seconds or 0) > _FAR_BEHIND:
        lag = f"accounting is {brief_duration(behind)} behind, so some ends have yet to be told"
        row.note = f"{row.note}; {lag}" if row.note else lag
    return row


def _note(health: Health) -> str | None:
    if health.error:
        return health.error
    if health.files == 0:
        return "no file matches yet"
    failing = [
        f"{query} ({health.turned_off[query]})" if query in health.turned_off else query
        for query, works in health.queries.items()
        if not works
    ]
    return f"no {' or '.join(failing)}" if failing else None


def _job_stalls(view: View, only: str | None) -> list[StallRow]:
    """The tasks of an array that are stalled in the same way make one row."""
    rows: dict[tuple[str, str, str], StallRow] = {}
    where = "stall IS NOT NULL AND cluster = coalesce(?, cluster) ORDER BY stalled_since"
    for stored in view.jobs(where, (only,)):
        entry, job = stored.entry, stored.entry.job
        for timer in entry.timers:
            if timer.announced:
                whose = (stored.cluster, entry.public_id, job.name or "", job.user or "")
                row = StallRow(*whose, timer.reason, timer.since, 0)
                rows.setdefault((stored.cluster, entry.public_id, timer.reason), row).count += entry.count
    return list(rows.values())


def _add_managers(status: Status, cluster: str, runs: Iterable[Run]) -> None:
    for run in runs:
        project, owner = run.name, run.manager.owner or ""
        if run.status != "gone":
            counts = run.counts  # a manager that is known only from its logs has no figures of its own
            logged = (counts.waiting, counts.running, counts.done, counts.workers)
            figures = map(run.manager.figures.get, ManagerRow.__struct_fields__[4:], logged)
            status.managers.append(ManagerRow(cluster, project, owner, run.status, *figures))
        for reason, timer in run.timers.items():
            if timer.announced and run.status == "active":
                status.stalls.append(StallRow(cluster, None, project, owner, reason, timer.since, 1))

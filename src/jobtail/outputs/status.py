"""Sources, stalls and the queue now, for `jobtail status` and the front page."""

from collections import Counter

from jobtail.model.states import stage
from jobtail.queries.status import ManagerRow, SourceRow, StallRow, Status
from jobtail.tracking.nodes import summary_state
from jobtail.tracking.tracker import Tracker


__all__ = ["Status", "status_of"]


def status_of(tracker: Tracker) -> Status:
    status = Status([], [], {}, {}, [])
    for name, health in sorted(tracker.health.table.live.items()):
        failing = [query for query, works in health.queries.items() if not works]
        note = (
            "no file matches yet" if health.files == 0 else f"no {' or '.join(failing)}" if failing else None
        )
        status.sources.append(
            SourceRow(name, health.cluster, health.is_up, health.last_success, health.error or note)
        )
    for name, cluster in sorted(tracker.clusters.items()):
        jobs: Counter[str] = Counter()
        for (state, _), amounts in cluster.jobs.index.totals.by_group()[0].items():
            jobs[state] += amounts[0]
        if jobs:
            status.jobs[name] = dict(sorted(jobs.items(), key=lambda item: (stage(item[0]), item[0])))
        if nodes := Counter(summary_state(entry.node.state) for entry in cluster.nodes.entries.live.values()):
            status.nodes[name] = dict(nodes.most_common())
        stalls: dict[tuple[str, str], StallRow] = {}
        for entry in cluster.jobs.index.with_gauges.values():
            for timer in (timer for timer in entry.timers if timer.announced):
                row = StallRow(
                    name,
                    entry.public_id,
                    entry.job.name or "",
                    entry.job.user or "",
                    timer.reason,
                    timer.since,
                    0,
                )
                stalls.setdefault((entry.public_id, timer.reason), row).count += entry.count
        status.stalls += stalls.values()
        for run in cluster.managers.runs.live.values():
            project, owner = run.manager.project or f"port {run.manager.port}", run.manager.owner or ""
            if run.status != "gone":
                figures = (run.manager.figures.get(key) for key in ManagerRow.__struct_fields__[4:])
                status.managers.append(ManagerRow(name, project, owner, run.status, *figures))
            for reason, held in run.timers.items():
                if held.announced and run.status == "active":
                    status.stalls.append(StallRow(name, None, project, owner, reason, held.since, 1))
    status.stalls.sort(key=lambda row: row.since)
    return status

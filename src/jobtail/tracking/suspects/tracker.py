"""Names suspect nodes, and clears them.

Attempts are only noted as they are learnt. Their nodes are judged once the whole poll or dump is in, or
the first few failures of a site-wide outage would look like one node's fault. A node is judged as it
stood at the end of each minute with news, so a long history gives the verdicts that live polls would have.
"""

from bisect import bisect_left
from math import exp

from msgspec import structs

from jobtail.model.attempts import Attempt
from jobtail.model.events import SuspectEvent
from jobtail.model.stored import EVIDENCE_SECONDS, Suspect, suspect_space
from jobtail.model.times import HOUR, MINUTE, iso
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.suspects.evidence import LONGEST_RUN, Run, Scales
from jobtail.tracking.suspects.outcomes import Outcome, Outcomes, end_time, outcome_of
from jobtail.tracking.unit_of_work import UnitOfWork

# Failures come fast and successes slowly, so a node that was nearly named is judged again for a while.
_WATCHED_FOR = HOUR
_JOBS_NAMED = 5
_FEWEST_FAILURES, _LAST_FEW = 5, 10  # so many of its last few attempts, or a node is not weighed at all


class SuspectTracker:
    def __init__(self, cluster: str, work: UnitOfWork) -> None:
        self._cluster, self._work = cluster, work
        self.table = work.table(suspect_space(cluster), Suspect)
        self._outcomes = Outcomes(cluster, work)
        self._snapshot: Snapshot | None = None  # that of the attempts which wait to be judged
        # Minutes and nodes. A stop may have come between noting a node's last attempt and judging it.
        self._due = {
            (outcomes[-1].time // MINUTE, node)
            for node, outcomes in self._outcomes.by_node.items()
            if outcomes[-1].failed_job and outcomes[-1].time > self._outcomes.latest - _WATCHED_FOR
        }

    def attempt_ended(self, attempt: Attempt, snapshot: Snapshot) -> None:
        if self._snapshot and self._snapshot.time != snapshot.time:
            self.judge()
        time = min(attempt.job.end_time or snapshot.time, max(snapshot.time, int(self._work.now)))
        if (outcome := outcome_of(attempt, time)) is None:
            return
        self._snapshot = snapshot
        self._outcomes.add(outcome)
        for node in outcome.nodes:
            suspect = self._suspect(node)
            if suspect and outcome.failed_job:
                suspect.last_failure = max(suspect.last_failure, time)
                self.table.put(node, suspect)
            elif suspect or outcome.failed_job:
                self._due.add((time // MINUTE, node))

    def judge(self) -> None:
        if (snapshot := self._snapshot) is None:
            return
        queue, self._due, self._snapshot = sorted(self._due, reverse=True), set(), None
        scales = self._scales()
        while queue:
            minute, node = queue.pop()
            if self._suspect(node):
                has_changed = self._try_to_clear(node, minute, scales, snapshot)
            else:
                has_changed = self._try_to_name(node, minute, scales, snapshot)
            if has_changed:
                scales = self._scales()
                later = {
                    (outcome.time // MINUTE, node)
                    for outcome in self._outcomes.by_node[node]
                    if outcome.time // MINUTE > minute
                    and bool(outcome.failed_job) != bool(self._suspect(node))
                }
                queue = sorted({*queue, *later}, reverse=True) if later else queue
        self._expire(snapshot)

    def _suspect(self, node: str) -> Suspect | None:
        suspect = self.table.live.get(node)
        return suspect if suspect and suspect.cleared_at is None else None

    def _scales(self) -> Scales:
        explained = {
            outcome
            for node, suspect in self.table.live.items()
            for outcome in self._outcomes.by_node.get(node, ())
            if suspect.first_failure <= outcome.time <= (suspect.cleared_at or outcome.time)
        }
        return Scales(self._outcomes, explained)

    def _latest(self, node: str, minute: int) -> list[Outcome]:
        """The node's attempts up to the end of that minute, since the last verdict on it."""
        outcomes, suspect = self._outcomes.by_node.get(node, []), self.table.live.get(node)
        end = bisect_left(outcomes, (minute + 1) * MINUTE, key=end_time)
        latest = outcomes[max(0, end - LONGEST_RUN) : end]
        verdict_at = (suspect.cleared_at or suspect.named_at) if suspect else 0
        return latest[bisect_left(latest, verdict_at + 1, key=end_time) :]

    def _try_to_name(self, node: str, minute: int, scales: Scales, snapshot: Snapshot) -> bool:
        latest = self._latest(node, minute)
        if sum(bool(outcome.failed_job) for outcome in latest[-_LAST_FEW:]) < _FEWEST_FAILURES:
            return False
        latest = [outcome for outcome in latest if outcome not in scales.explained]
        if not scales.could_accuse(node, latest):
            return False
        if (run := scales.accusation(node, latest)) is None:
            is_last = latest[-1] is self._outcomes.by_node[node][-1]
            if is_last and latest[-1].time > self._outcomes.latest - _WATCHED_FOR:
                self._due.add((minute, node))
            return False
        event = self._event("node_suspect", node, run, snapshot)
        self._work.emit(event)
        last_failure = max(outcome.time for outcome in self._outcomes.by_node[node] if outcome.failed_job)
        self.table.put(node, Suspect(run.outcomes[0].time, run.outcomes[-1].time, last_failure, event))
        return True

    def _try_to_clear(self, node: str, minute: int, scales: Scales, snapshot: Snapshot) -> bool:
        if (run := scales.acquittal(node, self._latest(node, minute))) is None:
            return False
        event = self._event("node_cleared", node, run, snapshot)
        event.reason = "recovered"
        self._clear(event, run.outcomes[-1].time)
        return True

    def _clear(self, event: SuspectEvent, time: int) -> None:
        self._work.emit(event)
        self.table.put(event.name, structs.replace(self.table.live[event.name], cleared_at=time))

    def _expire(self, snapshot: Snapshot) -> None:
        now = self._outcomes.latest
        for node, suspect in list(self.table.live.items()):
            if (suspect.cleared_at or suspect.last_failure) >= now - EVIDENCE_SECONDS:
                continue
            if suspect.cleared_at:
                self.table.delete(node)
                continue
            since = [
                each for each in self._outcomes.by_node.get(node, []) if each.time > suspect.last_failure
            ]
            event = self._event("node_cleared", node, Run(since, set(), 0), snapshot)
            event.time, event.since, event.reason = iso(now), iso(suspect.last_failure), "no_recent_failures"
            self._clear(event, now)
        self._outcomes.expire()

    def _event(self, kind: str, node: str, run: Run, snapshot: Snapshot) -> SuspectEvent:
        times = [outcome.time for outcome in run.outcomes] or [snapshot.time]
        failed_jobs = [outcome.failed_job for outcome in run.outcomes if outcome.failed_job]
        return SuspectEvent(
            *(0, kind, snapshot.origin.name, self._cluster, 1, iso(times[-1]), iso(snapshot.time)),
            name=node,
            attempts=len(run.outcomes),
            failures=len(failed_jobs),
            users=len({outcome.user for outcome in run.outcomes if outcome.failed_job}),
            attempts_elsewhere=len(run.elsewhere),
            failures_elsewhere=sum(bool(outcome.failed_job) for outcome in run.elsewhere),
            p_value=float(f"{exp(-max(run.score, 0)):.2g}"),
            since=iso(times[0]),
            failed_jobs=tuple(failed_jobs[-_JOBS_NAMED:]),
        )

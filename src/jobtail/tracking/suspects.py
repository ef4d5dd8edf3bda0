"""Suspect nodes: those on which attempts fail far more often than the same users' attempts fail elsewhere.

The test (`Cusum`) is a risk-adjusted CUSUM, which is a likelihood ratio over a node's latest attempts. If the
node is broken, each attempt fails with a chance of BROKEN. If it is healthy, an attempt fails as that user's
attempts did on other nodes at about that time. Each attempt adds the logarithm of the ratio between the two,
so an unexpected failure adds much, an expected one nothing, and a success takes some away.

A node is named when the score of some run of its latest attempts passes CONVINCING, and would still be high
without the user who adds most. The attempts that it is compared with must mostly have succeeded. The event's
`p_value` is e to the power of minus the score. If attempts are independent and their risks are right, that
bounds the chance that a healthy node would ever do so badly. docs/measurements.md has the error rates.

Nodes are judged (`SuspectTracker`) once the whole poll or dump is in, or the first few failures of a
site-wide outage would look like one node's fault. A node is judged as it stood at the end of each minute
with news, so a long history gives the verdicts that live polls would have.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from math import exp, log

from msgspec import Struct, structs

from jobtail.model.attempts import Attempt
from jobtail.model.events import SuspectEvent
from jobtail.model.stored import EVIDENCE_SECONDS, Suspect, suspect_space
from jobtail.model.times import DAY, HOUR, LATEST, MINUTE, iso
from jobtail.tracking.samples import History, Sample, sample_of
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.unit_of_work import UnitOfWork

BROKEN = 0.9
CONVINCING = log(1e6)
CONVINCING_WITHOUT_ONE_USER = log(3e3)
LONGEST_RUN = 100  # of a node's attempts, weighed together

_LEAST_RISK = 0.02
_WIDESPREAD = 0.25  # from this failure rate among the site's users, no attempt is expected to do better
_COMPARED = 40  # of a user's attempts elsewhere, before the one that is weighed and again after it
_LONGEST_SEARCH = 2000
_PERIOD = DAY
_SAME_BATCH = 2 * MINUTE  # between submissions under one name
_USER_WEIGHT = 2  # in attempts: how much a user's record says about a new batch
_SAME_TIME = 10 * MINUTE
_LONGEST_STREAK = 2  # of failures in a row, at another time, that count towards a user's rate


class Run(Struct):
    """A node's latest attempts, and what they are compared with."""

    samples: Sequence[Sample]
    elsewhere: set[Sample]
    score: float


class Cusum:
    """Weighs attempts against the samples as they stand. Make a new one when those have changed."""

    def __init__(self, history: History, explained: set[Sample]) -> None:
        """`explained` has the attempts on nodes known to be suspect, which are no fair comparison."""
        self._history, self.explained = history, explained
        self._site: dict[int, tuple[dict[str, list[int]], float]] = {}

    def could_be_suspect(self, node: str, latest: Sequence[Sample]) -> bool:
        """A quick bound: would these be enough if every failure were as unexpected as one can be?"""
        if _strongest(latest, [_gain(sample, _LEAST_RISK) for sample in latest]) is None:
            return False
        site_risk = self._site_risks(node, latest)
        gains = [
            _gain(sample, max(_LEAST_RISK, site_risk[sample.time // MINUTE])) if sample.failed_job else 0.0
            for sample in latest
        ]
        return _strongest(latest, gains) is not None

    def evidence_against(self, node: str, latest: Sequence[Sample]) -> Run | None:
        gains, compared = self._weigh(node, latest)
        if (start := _strongest(latest, gains)) is None:
            return None
        run = Run(latest[start:], set().union(*compared[start:]), sum(gains[start:]))
        failures_elsewhere = sum(bool(sample.failed_job) for sample in run.elsewhere)
        # On a quiet cluster one node can get every job, and so every failure of a site-wide fault.
        works_elsewhere = any(
            not sample.failed_job and sample.time >= run.samples[0].time - _SAME_TIME
            for sample in run.elsewhere
        )
        return run if works_elsewhere and failures_elsewhere < len(run.elsewhere) / 2 else None

    def evidence_for(self, node: str, latest: Sequence[Sample]) -> Run | None:
        """The evidence that the node is healthy, by the same test."""
        gains, compared = self._weigh(node, latest)
        score = 0.0
        for start in reversed(range(len(latest))):
            score += gains[start]
            if score <= -CONVINCING:
                return Run(latest[start:], set().union(*compared[start:]), score)
        return None

    def _weigh(self, node: str, latest: Sequence[Sample]) -> tuple[list[float], list[list[Sample]]]:
        gains, compared, site_risk = [], [], self._site_risks(node, latest)
        for place, sample in enumerate(latest):
            earlier, elsewhere = latest[:place], self._elsewhere(node, sample)
            risk = max(_own_risk(sample, elsewhere, earlier), site_risk[sample.time // MINUTE], _LEAST_RISK)
            gains.append(0.0 if _is_repeat(sample, earlier) else _gain(sample, risk))
            compared.append(elsewhere)
        return gains, compared

    def _elsewhere(self, node: str, sample: Sample) -> list[Sample]:
        """The same user's attempts on other nodes that ended nearest in time, oldest first."""

        def nearest(own: Iterator[Sample]) -> Iterator[Sample]:
            for other in islice(own, _LONGEST_SEARCH):
                if abs(other.time - sample.time) > _PERIOD:
                    return
                if node not in other.nodes and other not in self.explained:
                    yield other

        before, after = self._history.of_user(sample.user, sample.time)
        return [*reversed(list(islice(nearest(before), _COMPARED))), *islice(nearest(after), _COMPARED)]

    def _site_risks(self, node: str, latest: Sequence[Sample]) -> dict[int, float]:
        return {minute: self._site_risk(node, minute) for minute in {each.time // MINUTE for each in latest}}

    def _site_risk(self, node: str, minute: int) -> float:
        """The mean of the users' failure rates on other nodes in that minute, if trouble was widespread.

        Each user counts once, and one user's worth of failure is left out, so no broken array can raise it.
        """
        if minute not in self._site:
            everywhere = self._tally(self._history.in_minute(minute))
            self._site[minute] = everywhere, sum(failures / ends for ends, failures in everywhere.values())
        everywhere, rates = self._site[minute]
        users, on_node = len(everywhere), self._history.on_node(node, minute * MINUTE, (minute + 1) * MINUTE)
        for user, (ends_here, failures_here) in self._tally(on_node).items():
            ends, failures = everywhere[user]
            rates -= failures / ends
            if ends > ends_here:
                rates += (failures - failures_here) / (ends - ends_here)
            else:
                users -= 1
        risk = (rates - 1) / (users - 1) if users > 1 else 0.0
        return risk if risk >= _WIDESPREAD else 0.0

    def _tally(self, samples: list[Sample]) -> dict[str, list[int]]:
        """Each user's attempts and failures."""
        tally: defaultdict[str, list[int]] = defaultdict(lambda: [0, 0])
        for sample in samples:
            if sample not in self.explained:
                counts = tally[sample.user]
                counts[0] += 1
                counts[1] += bool(sample.failed_job)
        return tally


def _own_risk(sample: Sample, elsewhere: list[Sample], earlier_here: Sequence[Sample]) -> float:
    """The chance of failure on a healthy node: the user's rate, corrected by the rest of the same batch.

    A broken script fails all its tasks. So each failure of a batch makes the next one less of a surprise,
    unless its other tasks succeed elsewhere.
    """
    batch = [
        bool(other.failed_job)
        for other in (*elsewhere, *earlier_here)
        if other.script == sample.script
        and other.user == sample.user
        and abs(other.submitted - sample.submitted) <= _SAME_BATCH
    ]
    return (sum(batch) + _USER_WEIGHT * _user_risk(sample.time, elsewhere)) / (len(batch) + _USER_WEIGHT)


def _user_risk(time: int, elsewhere: list[Sample]) -> float:
    """The user's failure rate. A past streak counts for little, as it was one outage or one bad script."""
    failures = successes = 0
    for has_failed, group in groupby(elsewhere, key=lambda other: bool(other.failed_job)):
        streak = list(group)
        if not has_failed:
            successes += len(streak)
        elif (
            streak[0].time - _SAME_TIME <= time <= streak[-1].time + _SAME_TIME or streak[-1] is elsewhere[-1]
        ):
            failures += len(streak)
        else:
            failures += min(len(streak), _LONGEST_STREAK)
    return max((failures + 0.5) / (failures + successes + 1.5), _LEAST_RISK)


def _is_repeat(sample: Sample, earlier_here: Sequence[Sample]) -> bool:
    """Whether a failure is no new evidence: it came with an earlier one, or on the same set of nodes."""
    if sample.lost_node and any(o.lost_node and sample.time - o.time <= MINUTE for o in earlier_here):
        return True
    is_shared_failure = bool(sample.failed_job) and len(sample.nodes) > 1
    return is_shared_failure and any(o.failed_job and o.nodes == sample.nodes for o in earlier_here)


def _gain(sample: Sample, risk: float) -> float:
    risk = min(risk, BROKEN)
    ratio = BROKEN / risk if sample.failed_job else (1 - BROKEN) / (1 - risk)
    return log(ratio) / len(sample.nodes)


def _strongest(latest: Sequence[Sample], gains: list[float]) -> int | None:
    """Where the most convincing run of the latest attempts starts, if one is convincing."""
    by_user: defaultdict[str, float] = defaultdict(float)
    best, start, score = CONVINCING, None, 0.0
    for place in reversed(range(len(latest))):
        score += gains[place]
        by_user[latest[place].user] += gains[place]
        if score > best and score - max(by_user.values()) >= CONVINCING_WITHOUT_ONE_USER:
            best, start = score, place
        elif score < -CONVINCING:
            break
    return start


# Failures come fast and successes slowly, so a node that was nearly named is judged again for a while.
_WATCHED_FOR = HOUR
_JOBS_NAMED = 5
_FEWEST_FAILURES, _LAST_FEW = 5, 10  # so many of its last few attempts, or a node is not weighed at all


class SuspectTracker:
    def __init__(self, cluster: str, work: UnitOfWork) -> None:
        self._cluster, self._work = cluster, work
        self.table = work.table(suspect_space(cluster), Suspect)
        self._history = History(cluster, work)
        self._snapshot: Snapshot | None = None  # that of the attempts which wait to be judged
        # Minutes and nodes. A stop may have come between noting a node's last attempt and judging it.
        self._due = {
            (last.time // MINUTE, node)
            for node, last in self._history.last_on_each_node()
            if last.failed_job and last.time > self._history.latest - _WATCHED_FOR
        }

    def attempt_ended(self, attempt: Attempt, snapshot: Snapshot) -> None:
        if self._snapshot and self._snapshot.time != snapshot.time:
            self.judge()
        time = min(attempt.job.end_time or snapshot.time, max(snapshot.time, int(self._work.now)))
        if (sample := sample_of(attempt, time)) is None:
            return
        self._snapshot = snapshot
        self._history.add(sample)
        for node in sample.nodes:
            suspect = self._suspect(node)
            if suspect and sample.failed_job:
                suspect.last_failure = max(suspect.last_failure, time)
                self.table.put(node, suspect)
            elif suspect or sample.failed_job:
                self._due.add((time // MINUTE, node))

    def judge(self) -> None:
        if (snapshot := self._snapshot) is None:
            return
        queue, self._due, self._snapshot = sorted(self._due, reverse=True), set(), None
        cusum = self._cusum()
        while queue:
            minute, node = queue.pop()
            if self._suspect(node):
                has_changed = self._try_to_clear(node, minute, cusum, snapshot)
            else:
                has_changed = self._try_to_name(node, minute, cusum, snapshot)
            if has_changed:
                cusum = self._cusum()
                later = {
                    (sample.time // MINUTE, node)
                    for sample in self._history.on_node(node, (minute + 1) * MINUTE)
                    if bool(sample.failed_job) != bool(self._suspect(node))
                }
                queue = sorted({*queue, *later}, reverse=True) if later else queue
        self._expire(snapshot)

    def _suspect(self, node: str) -> Suspect | None:
        suspect = self.table.live.get(node)
        return suspect if suspect and suspect.cleared_at is None else None

    def _cusum(self) -> Cusum:
        explained = {
            sample
            for node, suspect in self.table.live.items()
            for sample in self._history.on_node(
                node, suspect.first_failure, (suspect.cleared_at or LATEST) + 1
            )
        }
        return Cusum(self._history, explained)

    def _latest(self, node: str, minute: int, most: int = LONGEST_RUN) -> list[Sample]:
        """The node's attempts up to the end of that minute, since the last verdict on it."""
        suspect = self.table.live.get(node)
        verdict_at = (suspect.cleared_at or suspect.named_at) if suspect else 0
        return self._history.on_node(node, verdict_at + 1, (minute + 1) * MINUTE, most)

    def _try_to_name(self, node: str, minute: int, cusum: Cusum, snapshot: Snapshot) -> bool:
        if (
            sum(bool(sample.failed_job) for sample in self._latest(node, minute, _LAST_FEW))
            < _FEWEST_FAILURES
        ):
            return False
        latest = [sample for sample in self._latest(node, minute) if sample not in cusum.explained]
        if not cusum.could_be_suspect(node, latest):
            return False
        if (run := cusum.evidence_against(node, latest)) is None:
            is_last = latest[-1:] == self._history.on_node(node, most=1)
            if is_last and latest[-1].time > self._history.latest - _WATCHED_FOR:
                self._due.add((minute, node))
            return False
        event = self._event("node_suspect", node, run, snapshot)
        self._work.emit(event)
        last_failure = max(sample.time for sample in self._history.on_node(node) if sample.failed_job)
        self.table.put(node, Suspect(run.samples[0].time, run.samples[-1].time, last_failure, event))
        return True

    def _try_to_clear(self, node: str, minute: int, cusum: Cusum, snapshot: Snapshot) -> bool:
        if (run := cusum.evidence_for(node, self._latest(node, minute))) is None:
            return False
        event = self._event("node_cleared", node, run, snapshot)
        event.reason = "recovered"
        self._clear(event, run.samples[-1].time)
        return True

    def _clear(self, event: SuspectEvent, time: int) -> None:
        self._work.emit(event)
        self.table.put(event.name, structs.replace(self.table.live[event.name], cleared_at=time))

    def _expire(self, snapshot: Snapshot) -> None:
        now = self._history.latest
        for node, suspect in list(self.table.live.items()):
            if (suspect.cleared_at or suspect.last_failure) >= now - EVIDENCE_SECONDS:
                continue
            if suspect.cleared_at:
                self.table.delete(node)
                continue
            since = self._history.on_node(node, suspect.last_failure + 1)
            event = self._event("node_cleared", node, Run(since, set(), 0), snapshot)
            event.time, event.since, event.reason = iso(now), iso(suspect.last_failure), "no_recent_failures"
            self._clear(event, now)
        self._history.expire()

    def _event(self, kind: str, node: str, run: Run, snapshot: Snapshot) -> SuspectEvent:
        times = [sample.time for sample in run.samples] or [snapshot.time]
        failed_jobs = [sample.failed_job for sample in run.samples if sample.failed_job]
        return SuspectEvent(
            *(0, kind, snapshot.origin.name, self._cluster, 1, iso(times[-1]), iso(snapshot.time)),
            name=node,
            attempts=len(run.samples),
            failures=len(failed_jobs),
            users=len({sample.user for sample in run.samples if sample.failed_job}),
            attempts_elsewhere=len(run.elsewhere),
            failures_elsewhere=sum(bool(sample.failed_job) for sample in run.elsewhere),
            p_value=float(f"{exp(-max(run.score, 0)):.2g}"),
            since=iso(times[0]),
            failed_jobs=tuple(failed_jobs[-_JOBS_NAMED:]),
        )

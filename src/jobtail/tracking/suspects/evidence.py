"""The statistical test: a risk-adjusted CUSUM, which is a likelihood ratio over a node's latest attempts.

Two explanations compete. If the node is broken, each attempt fails with a chance of BROKEN. If it is
healthy, an attempt fails as that user's attempts did on other nodes at about that time. Each attempt
adds the logarithm of the ratio between the two, so a failure that nobody expected adds much, an expected
one nothing, and a success takes some away. docs/cluster.md has the details and the measured error rates.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from math import log

from msgspec import Struct

from jobtail.model.times import DAY, MINUTE
from jobtail.tracking.suspects.outcomes import Outcome, Outcomes, end_time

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

    outcomes: Sequence[Outcome]
    elsewhere: set[Outcome]
    score: float


class Scales:
    """Weighs attempts against the outcomes as they stand. Make a new one when those have changed."""

    def __init__(self, outcomes: Outcomes, explained: set[Outcome]) -> None:
        """`explained` has the attempts on nodes known to be suspect, which are no fair comparison."""
        self._outcomes, self.explained = outcomes, explained
        self._site: dict[int, tuple[dict[str, list[int]], float]] = {}

    def could_accuse(self, node: str, latest: Sequence[Outcome]) -> bool:
        """A quick bound: would these be enough if every failure were as unexpected as one can be?"""
        if _strongest(latest, [_gain(outcome, _LEAST_RISK) for outcome in latest]) is None:
            return False
        site_risk = self._site_risks(node, latest)
        gains = [
            _gain(outcome, max(_LEAST_RISK, site_risk[outcome.time // MINUTE])) if outcome.failed_job else 0.0
            for outcome in latest
        ]
        return _strongest(latest, gains) is not None

    def accusation(self, node: str, latest: Sequence[Outcome]) -> Run | None:
        gains, compared = self._weigh(node, latest)
        if (start := _strongest(latest, gains)) is None:
            return None
        run = Run(latest[start:], set().union(*compared[start:]), sum(gains[start:]))
        failures_elsewhere = sum(bool(outcome.failed_job) for outcome in run.elsewhere)
        # On a quiet cluster one node can get every job, and so every failure of a site-wide fault.
        works_elsewhere = any(
            not outcome.failed_job and outcome.time >= run.outcomes[0].time - _SAME_TIME
            for outcome in run.elsewhere
        )
        return run if works_elsewhere and failures_elsewhere < len(run.elsewhere) / 2 else None

    def acquittal(self, node: str, latest: Sequence[Outcome]) -> Run | None:
        """The same test the other way round."""
        gains, compared = self._weigh(node, latest)
        score = 0.0
        for start in reversed(range(len(latest))):
            score += gains[start]
            if score <= -CONVINCING:
                return Run(latest[start:], set().union(*compared[start:]), score)
        return None

    def _weigh(self, node: str, latest: Sequence[Outcome]) -> tuple[list[float], list[list[Outcome]]]:
        gains, compared, site_risk = [], [], self._site_risks(node, latest)
        for place, outcome in enumerate(latest):
            earlier, elsewhere = latest[:place], self._elsewhere(node, outcome)
            risk = max(_own_risk(outcome, elsewhere, earlier), site_risk[outcome.time // MINUTE], _LEAST_RISK)
            gains.append(0.0 if _is_repeat(outcome, earlier) else _gain(outcome, risk))
            compared.append(elsewhere)
        return gains, compared

    def _elsewhere(self, node: str, outcome: Outcome) -> list[Outcome]:
        """The same user's attempts on other nodes that ended nearest in time, oldest first."""
        own = self._outcomes.by_user[outcome.user]
        middle = bisect_left(own, outcome.time, key=end_time)

        def nearest(places: range) -> Iterator[Outcome]:
            for other in map(own.__getitem__, places[:_LONGEST_SEARCH]):
                if abs(other.time - outcome.time) > _PERIOD:
                    return
                if node not in other.nodes and other not in self.explained:
                    yield other

        before = list(islice(nearest(range(middle - 1, -1, -1)), _COMPARED))
        return [*reversed(before), *islice(nearest(range(middle, len(own))), _COMPARED)]

    def _site_risks(self, node: str, latest: Sequence[Outcome]) -> dict[int, float]:
        return {minute: self._site_risk(node, minute) for minute in {each.time // MINUTE for each in latest}}

    def _site_risk(self, node: str, minute: int) -> float:
        """The mean of the users' failure rates on other nodes in that minute, if trouble was widespread.

        Each user counts once, and one user's worth of failure is left out, so no broken array can raise it.
        """
        if minute not in self._site:
            everywhere = self._tally(self._outcomes.in_minute(minute))
            self._site[minute] = everywhere, sum(failures / ends for ends, failures in everywhere.values())
        everywhere, rates = self._site[minute]
        users, on_node = len(everywhere), self._outcomes.by_node[node]
        first, last = (bisect_left(on_node, edge * MINUTE, key=end_time) for edge in (minute, minute + 1))
        for user, (ends_here, failures_here) in self._tally(on_node[first:last]).items():
            ends, failures = everywhere[user]
            rates -= failures / ends
            if ends > ends_here:
                rates += (failures - failures_here) / (ends - ends_here)
            else:
                users -= 1
        risk = (rates - 1) / (users - 1) if users > 1 else 0.0
        return risk if risk >= _WIDESPREAD else 0.0

    def _tally(self, outcomes: list[Outcome]) -> dict[str, list[int]]:
        """Each user's attempts and failures."""
        tally: defaultdict[str, list[int]] = defaultdict(lambda: [0, 0])
        for outcome in outcomes:
            if outcome not in self.explained:
                counts = tally[outcome.user]
                counts[0] += 1
                counts[1] += bool(outcome.failed_job)
        return tally


def _own_risk(outcome: Outcome, elsewhere: list[Outcome], earlier_here: Sequence[Outcome]) -> float:
    """The chance of failure on a healthy node: the user's rate, corrected by the rest of the same batch.

    A broken script fails all its tasks. So each failure of a batch makes the next one less of a surprise,
    unless its other tasks succeed elsewhere.
    """
    batch = [
        bool(other.failed_job)
        for other in (*elsewhere, *earlier_here)
        if other.script == outcome.script
        and other.user == outcome.user
        and abs(other.submitted - outcome.submitted) <= _SAME_BATCH
    ]
    return (sum(batch) + _USER_WEIGHT * _user_risk(outcome.time, elsewhere)) / (len(batch) + _USER_WEIGHT)


def _user_risk(time: int, elsewhere: list[Outcome]) -> float:
    """A streak of failures that is over was one mishap, such as an outage or a script since mended."""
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


def _is_repeat(outcome: Outcome, earlier_here: Sequence[Outcome]) -> bool:
    """One crash takes all of a node's jobs. And failures on one set of nodes cannot tell them apart."""
    if outcome.lost_node and any(o.lost_node and outcome.time - o.time <= MINUTE for o in earlier_here):
        return True
    is_shared_failure = bool(outcome.failed_job) and len(outcome.nodes) > 1
    return is_shared_failure and any(o.failed_job and o.nodes == outcome.nodes for o in earlier_here)


def _gain(outcome: Outcome, risk: float) -> float:
    risk = min(risk, BROKEN)
    ratio = BROKEN / risk if outcome.failed_job else (1 - BROKEN) / (1 - risk)
    return log(ratio) / len(outcome.nodes)


def _strongest(latest: Sequence[Outcome], gains: list[float]) -> int | None:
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

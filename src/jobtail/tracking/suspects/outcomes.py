"""The latest attempts that say something about their nodes, in the order in which they ended.

They are stored a minute to a row, so that a poll rewrites only the last row or two. The lists by node
and by user are rebuilt from those rows at each start.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from functools import lru_cache
from itertools import islice
from operator import attrgetter
from sys import intern
from zlib import crc32

from msgspec import Struct

from jobtail.model.attempts import Attempt
from jobtail.model.hostlist import hosts
from jobtail.model.states import is_failure_on_node
from jobtail.model.stored import EVIDENCE_SECONDS
from jobtail.model.times import MINUTE
from jobtail.tracking.unit_of_work import UnitOfWork

KEPT_OUTCOMES = 200_000
WIDEST_JOB = 16  # nodes; a wider attempt says next to nothing about any one of them


end_time = attrgetter("time")


class Outcome(Struct, array_like=True, gc=False, eq=False):
    """Stored by position: add a field at the end."""

    time: int
    user: str
    nodes: tuple[str, ...]
    script: int  # a checksum of the job's name
    submitted: int
    failed_job: str | None = None  # its id, if the attempt failed
    lost_node: bool = False


def outcome_of(attempt: Attempt, time: int) -> Outcome | None:
    """None for an end that is no node's doing, such as a cancellation, or a limit of time or memory."""
    job = attempt.job
    has_failed = not attempt.succeeded and is_failure_on_node(job.state, job.cause)
    if not (job.user and job.node_list and (has_failed or attempt.succeeded)):
        return None
    nodes = nodes_in(job.node_list)
    if not 0 < len(nodes) <= WIDEST_JOB:
        return None
    script = crc32((job.name or "").encode(errors="replace"))
    outcome = Outcome(time, job.user, nodes, script, attempt.incarnation or job.submit_time or 0)
    if has_failed:
        is_task = job.array is not None and job.array.count == 1
        outcome.failed_job = f"{job.array.job_id}_{job.array.tasks}" if job.array and is_task else job.job_id
        outcome.lost_node = job.state == "NODE_FAIL"
    return outcome


@lru_cache(maxsize=32_768)
def nodes_in(node_list: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(intern, islice(hosts(node_list), WIDEST_JOB + 1))))


class Outcomes:
    def __init__(self, cluster: str, work: UnitOfWork) -> None:
        self._minutes = work.table(f"outcomes/{cluster}", list[Outcome])
        self.by_node: defaultdict[str, list[Outcome]] = defaultdict(list)
        self.by_user: defaultdict[str, list[Outcome]] = defaultdict(list)
        self.latest = self._size = self._oldest = 0
        shared: dict[tuple[str, ...], tuple[str, ...]] = {}
        for minute in sorted(self._minutes.live, key=int):
            for outcome in self._minutes.live[minute]:
                outcome.user = intern(outcome.user)
                outcome.nodes = shared.setdefault(outcome.nodes, outcome.nodes)
                self._index(outcome)

    def add(self, outcome: Outcome) -> None:
        key = str(outcome.time // MINUTE)
        row = self._minutes.live.get(key, [])
        row.append(outcome)
        self._minutes.put(key, row)
        self._index(outcome)

    def _index(self, outcome: Outcome) -> None:
        time = outcome.time
        self.latest, self._oldest = max(self.latest, time), min(self._oldest or time, time)
        self._size += 1
        for outcomes in (self.by_user[outcome.user], *map(self.by_node.__getitem__, outcome.nodes)):
            if outcomes and outcomes[-1].time > time:
                insort(outcomes, outcome, key=end_time)
            else:
                outcomes.append(outcome)

    def in_minute(self, minute: int) -> list[Outcome]:
        return self._minutes.live.get(str(minute), [])

    def expire(self) -> None:
        """Let the oldest go, a tenth at a time, as it takes a pass over every list."""
        if self._size <= KEPT_OUTCOMES and self._oldest >= self.latest - EVIDENCE_SECONDS:
            return
        for minute in sorted(map(int, self._minutes.live)):
            self._oldest = minute * MINUTE
            if self._size <= 0.9 * KEPT_OUTCOMES and self._oldest >= self.latest - 0.9 * EVIDENCE_SECONDS:
                break
            self._size -= len(self.in_minute(minute))
            self._minutes.delete(str(minute))
        else:
            self._oldest += MINUTE
        for lists in (self.by_node, self.by_user):
            for name, outcomes in list(lists.items()):
                del outcomes[: bisect_left(outcomes, self._oldest, key=end_time)]
                if not outcomes:
                    del lists[name]

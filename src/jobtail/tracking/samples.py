"""How the latest attempts ended on which nodes: the evidence in the search for suspect nodes.

There are many samples, and few are ever read again. So they are held as bytes, a minute's together, in a
quarter of the memory that objects would take. The lists by node and by user hold only each one's address,
which is its time and its number within the minute. Addresses therefore sort by time.

They are stored a minute to a row, so that a poll rewrites only the last row or two.
"""

from array import array
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterator, MutableSequence
from functools import lru_cache
from itertools import islice
from sys import intern
from zlib import crc32

from msgspec import Struct, msgpack, structs

from jobtail.model.attempts import Attempt
from jobtail.model.hostlist import hosts
from jobtail.model.states import is_failure_on_node
from jobtail.model.stored import EVIDENCE_SECONDS
from jobtail.model.times import LATEST, MINUTE
from jobtail.tracking.unit_of_work import UnitOfWork

KEPT_SAMPLES = 200_000
WIDEST_JOB = 16  # nodes; a wider attempt says next to nothing about any one of them

_NUMBERS = 2**24  # an address is a time multiplied by this, plus a number


class Sample(Struct, array_like=True, frozen=True, gc=False):
    """Stored by position: add a field at the end."""

    time: int
    user: str
    nodes: tuple[str, ...]
    script: int  # a checksum of the job's name
    submitted: int
    failed_job: str | None = None  # its id, if the attempt failed
    lost_node: bool = False
    number: int = 0  # within its minute; it tells apart samples that are otherwise alike


_encode, _decode = msgpack.Encoder().encode, msgpack.Decoder(Sample).decode


def sample_of(attempt: Attempt, time: int) -> Sample | None:
    """None for an end that is no node's doing, such as a cancellation, or a limit of time or memory."""
    job = attempt.job
    has_failed = not attempt.succeeded and is_failure_on_node(job.state, job.cause)
    if not (job.user and job.node_list and (has_failed or attempt.succeeded)):
        return None
    nodes = nodes_in(job.node_list)
    if not 0 < len(nodes) <= WIDEST_JOB:
        return None
    script = crc32((job.name or "").encode(errors="replace"))
    common = (time, job.user, nodes, script, attempt.incarnation or job.submit_time or 0)
    if not has_failed:
        return Sample(*common)
    task = job.array if job.array and job.array.count == 1 else None
    return Sample(*common, f"{task.job_id}_{task.tasks}" if task else job.job_id, job.state == "NODE_FAIL")


@lru_cache(maxsize=32_768)
def nodes_in(node_list: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(intern, islice(hosts(node_list), WIDEST_JOB + 1))))


class _Minute:
    """Its samples as bytes, end to end."""

    __slots__ = ("_bytes", "_edges")

    def __init__(self) -> None:
        self._bytes, self._edges = bytearray(), array("I", [0])

    def __len__(self) -> int:
        return len(self._edges) - 1

    def __getitem__(self, number: int) -> Sample:
        return _decode(self._bytes[self._edges[number] : self._edges[number + 1]])

    def append(self, sample: Sample) -> Sample:
        """Gives the sample with its number."""
        sample = structs.replace(sample, number=len(self))
        self._bytes += _encode(sample)
        self._edges.append(len(self._bytes))
        return sample


class History:
    def __init__(self, cluster: str, work: UnitOfWork) -> None:
        self._rows = work.table(f"outcomes/{cluster}", list[Sample], preload=False)
        self._minutes: defaultdict[int, _Minute] = defaultdict(_Minute)
        self._by_node: defaultdict[str, MutableSequence[int]] = defaultdict(lambda: array("q"))
        self._by_user: defaultdict[str, MutableSequence[int]] = defaultdict(lambda: array("q"))
        self.latest = self._size = self._oldest = 0
        for _, samples in self._rows.load():
            for sample in samples:
                self._keep(sample)

    def add(self, sample: Sample) -> None:
        minute = sample.time // MINUTE
        row = self._rows.live.get(str(minute)) or self.in_minute(minute)
        row.append(self._keep(sample))
        self._rows.put(str(minute), row)

    def _keep(self, sample: Sample) -> Sample:
        time = sample.time
        sample = self._minutes[time // MINUTE].append(sample)
        self.latest, self._oldest = max(self.latest, time), min(self._oldest or time, time)
        self._size += 1
        for addresses in (self._by_user[sample.user], *map(self._by_node.__getitem__, sample.nodes)):
            insort(addresses, time * _NUMBERS + sample.number)
        return sample

    def _read(self, address: int) -> Sample:
        return self._minutes[address // (_NUMBERS * MINUTE)][address % _NUMBERS]

    def in_minute(self, minute: int) -> list[Sample]:
        samples = self._minutes.get(minute, ())
        return [samples[number] for number in range(len(samples))]

    def on_node(
        self, node: str, since: int = 0, before: int = LATEST + 1, most: int | None = None
    ) -> list[Sample]:
        """Oldest first. With `most`, only so many of the latest."""
        addresses = self._by_node.get(node, ())
        start, stop = bisect_left(addresses, since * _NUMBERS), bisect_left(addresses, before * _NUMBERS)
        return list(map(self._read, addresses[max(start, stop - most) if most else start : stop]))

    def last_on_each_node(self) -> Iterator[tuple[str, Sample]]:
        return ((node, self._read(addresses[-1])) for node, addresses in self._by_node.items())

    def of_user(self, user: str, time: int) -> tuple[Iterator[Sample], Iterator[Sample]]:
        """Those before `time`, and those from then on, each with the nearest first."""
        addresses = self._by_user[user]
        middle = bisect_left(addresses, time * _NUMBERS)

        def read(places: range) -> Iterator[Sample]:
            return map(self._read, map(addresses.__getitem__, places))

        return read(range(middle - 1, -1, -1)), read(range(middle, len(addresses)))

    def expire(self) -> None:
        """Let the oldest go, a tenth at a time, as it takes a pass over every list."""
        for key in list(self._rows.live)[:-2]:  # rows that were added to; they are written all the same
            del self._rows.live[key]
        if self._size <= KEPT_SAMPLES and self._oldest >= self.latest - EVIDENCE_SECONDS:
            return
        for minute in sorted(self._minutes):
            self._oldest = minute * MINUTE
            if self._size <= 0.9 * KEPT_SAMPLES and self._oldest >= self.latest - 0.9 * EVIDENCE_SECONDS:
                break
            self._size -= len(self._minutes.pop(minute))
            self._rows.delete(str(minute))
        else:
            self._oldest += MINUTE
        for lists in (self._by_node, self._by_user):
            for name, addresses in list(lists.items()):
                del addresses[: bisect_left(addresses, self._oldest * _NUMBERS)]
                if not addresses:
                    del lists[name]

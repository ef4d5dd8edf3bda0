"""The jobs in one cluster's queue, by key.

Few jobs change between two polls, and a packed one takes a third of the memory. So in a large queue a job is
unpacked when it is asked for, and packed again at the next commit. Hold no job across a commit.
"""

from collections.abc import Callable, Iterable, Iterator

from msgspec import msgpack

from jobtail.model.tracked import TrackedJob

PACKED_ABOVE = 15_000  # jobs; in a smaller queue the memory is not worth the time

_encode_into, _decode = msgpack.Encoder().encode_into, msgpack.Decoder(TrackedJob).decode


class QueuedJobs:
    def __init__(self) -> None:
        self._jobs: dict[str, TrackedJob | bytes] = {}
        self._unpacked: set[str] = set()
        self._buffer = bytearray()  # the encoder's own result has room to spare

    def __contains__(self, key: str) -> bool:
        return key in self._jobs

    def __len__(self) -> int:
        return len(self._jobs)

    def __getitem__(self, key: str) -> TrackedJob:
        if (entry := self.get(key)) is None:
            raise KeyError(key)
        return entry

    def __setitem__(self, key: str, entry: TrackedJob) -> None:
        self._jobs[key] = entry
        self._unpacked.add(key)

    def discard(self, key: str) -> None:
        self._jobs.pop(key, None)
        self._unpacked.discard(key)

    def get(self, key: str) -> TrackedJob | None:
        found = self._jobs.get(key)
        if isinstance(found, bytes):
            found = self[key] = _decode(found)
        return found

    def peek(self, key: str) -> TrackedJob | None:
        """Only to read, as it may be a copy. So a pass over the whole queue unpacks none of it for good."""
        found = self._jobs.get(key)
        return _decode(found) if isinstance(found, bytes) else found

    def peek_all(self) -> Iterator[TrackedJob]:
        return (_decode(found) if isinstance(found, bytes) else found for found in self._jobs.values())

    def picked(self, keys: Iterable[str], is_wanted: Callable[[TrackedJob], bool]) -> list[TrackedJob]:
        """The jobs among `keys` that pass the test. Only those stay unpacked."""
        return [self[key] for key in keys if (entry := self.peek(key)) and is_wanted(entry)]

    def each_to_change(self) -> Iterator[TrackedJob]:
        """Give each job for editing. Its changes are packed when the caller asks for the next."""
        for key, found in self._jobs.items():
            if isinstance(found, bytes):
                yield (entry := _decode(found))
                self._pack(key, entry)
            else:
                yield found

    def pack(self) -> None:
        if len(self._jobs) > PACKED_ABOVE:
            for key in self._unpacked:
                if isinstance(entry := self._jobs[key], TrackedJob):
                    self._pack(key, entry)
            self._unpacked.clear()

    def _pack(self, key: str, entry: TrackedJob) -> None:
        if entry.timers or entry.job.usage:  # the gauges hold on to these
            self._jobs[key] = entry
        else:
            _encode_into(entry, self._buffer)
            self._jobs[key] = bytes(self._buffer)

"""The records of a poll that wait for its reply to be whole. A first poll has the whole queue here."""

import zlib
from collections import deque
from collections.abc import Iterator

from msgspec import msgpack

from jobtail.model.records import Job

BATCH = 1000  # jobs at a time, so that other collectors are not held up
PACKED_ABOVE = 10  # batches

_encode, _decode = msgpack.Encoder().encode, msgpack.Decoder(list[Job]).decode


class StagedJobs:
    def __init__(self) -> None:
        self.count = 0
        self._batches: deque[tuple[list[Job] | bytes, list[int | None]]] = deque()
        self._jobs: list[Job] = []
        self._fingerprints: list[int | None] = []

    def __bool__(self) -> bool:
        return bool(self._batches or self._jobs)

    def add(self, job: Job, fingerprint: int | None) -> None:
        self.count += 1
        self._jobs.append(job)
        self._fingerprints.append(fingerprint)
        if len(self._jobs) == BATCH:
            self._close_batch()

    def _close_batch(self) -> None:
        jobs = zlib.compress(_encode(self._jobs), 1) if len(self._batches) >= PACKED_ABOVE else self._jobs
        self._batches.append((jobs, self._fingerprints))
        self._jobs, self._fingerprints = [], []

    def take_batch(self) -> Iterator[tuple[Job, int | None]]:
        """The oldest, each with its fingerprint."""
        if not self._batches:
            self._close_batch()
        jobs, fingerprints = self._batches.popleft()
        return zip(
            _decode(zlib.decompress(jobs)) if isinstance(jobs, bytes) else jobs, fingerprints, strict=True
        )

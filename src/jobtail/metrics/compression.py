"""gzip for a page whose long head seldom changes, and whose short tail is new at every scrape."""

import zlib

_LEVEL = 3  # past this, metrics shrink by little and take twice as long
_GZIP_FORMAT = 31


class HeadCompressor:
    def __init__(self) -> None:
        self._start(b"")

    def _start(self, head: bytes) -> None:
        self._head, self._stream = head, zlib.compressobj(_LEVEL, wbits=_GZIP_FORMAT)
        self._compressed = self._stream.compress(head) + self._stream.flush(zlib.Z_SYNC_FLUSH)

    def compress(self, head: bytes, tail: bytes) -> bytes:
        """One gzip stream of both. The head is compressed only when it is a new one."""
        if head is not self._head:
            self._start(head)
        stream = self._stream.copy()
        return self._compressed + stream.compress(tail) + stream.flush()

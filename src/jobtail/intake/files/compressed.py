"""Opens what logrotate has compressed."""

import gzip
import io
import os
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

SUFFIXES = (".gz", ".xz", ".zst", ".bz2", ".lzma", ".lz4", ".Z")
# What reading such a file can raise.
DAMAGED: tuple[type[Exception], ...] = (OSError, EOFError, zlib.error, zstd.ZstdError)
_OPENERS: dict[str, Callable[[str], Any]] = {".gz": gzip.open, ".zst": zstd.open}

# A Python that was built on a cluster often lacks these two.
with suppress(ImportError):
    import bz2

    _OPENERS[".bz2"] = bz2.open
with suppress(ImportError):
    import lzma

    _OPENERS[".xz"] = _OPENERS[".lzma"] = lzma.open
    DAMAGED += (lzma.LZMAError,)


def open_unpacked(path: str) -> io.BufferedReader:
    if (suffix := os.path.splitext(path)[1]) not in _OPENERS:
        raise OSError(f"{suffix} cannot be unpacked; give logrotate `delaycompress`, or compress with gzip")
    return io.BufferedReader(_OPENERS[suffix](path))

"""Reading captures once, for `replay` and `parse`."""

import gzip
import os
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from jobtail.formats.capture import CaptureReader
from jobtail.formats.capture.guessing import why_not_text
from jobtail.formats.items import Problem
from jobtail.model.errors import SourceError
from jobtail.model.limits import CHUNK_BYTES
from jobtail.model.text import printable

_WARNINGS_SHOWN = 50


def file_chunks(name: str, advance: Callable[[int], None] = lambda size: None) -> Iterator[bytes]:
    with click.open_file(name, "rb") as raw:
        file, position, is_first = gzip.open(raw) if name.endswith(".gz") else raw, 0, True  # noqa: SIM115
        while chunk := file.read1(CHUNK_BYTES):  # type: ignore[union-attr]
            if is_first and (why := why_not_text(chunk)):
                raise SourceError(why)
            is_first = False
            yield chunk
            if name != "-" and raw.seekable():
                advance(raw.tell() - position)
                position = raw.tell()
    if is_first:
        raise SourceError("it is empty")


def written_at(name: str) -> int:
    return int(time.time() if name == "-" else os.path.getmtime(name))


def nothing_recognised(reader: CaptureReader) -> SourceError:
    return SourceError(f"nothing was recognised: {reader.why_unread}")


class FileReport:
    """Says what was wrong with each file, and goes on to the next."""

    def __init__(self) -> None:
        self.failures = 0
        self._warned: set[str] = set()

    def problem(self, place: str, problem: Problem) -> None:
        if len(self._warned) < _WARNINGS_SHOWN and problem.message not in self._warned:
            self._warned.add(problem.message)
            verdict = {"forged": "looks forged, left out", "doubtful": "note"}.get(problem.fault, "left out")
            click.echo(printable(f"{place}: {verdict}: {problem.message}"), err=True)

    @contextmanager
    def reading(self, name: str) -> Iterator[str]:
        shown = "standard input" if name == "-" else printable(name)
        try:
            yield shown
        except BrokenPipeError:
            raise
        except (SourceError, OSError, EOFError, zlib.error) as error:
            self.failures += 1
            cause = error.strerror if isinstance(error, OSError) and error.strerror else error
            click.echo(printable(f"Error: {shown}: {cause}"), err=True)

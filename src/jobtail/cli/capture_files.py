"""Reading captures once, for `replay` and `parse`."""

import gzip
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from jobtail.formats.capture.binary import why_not_text
from jobtail.formats.items import Problem
from jobtail.model.errors import SourceError
from jobtail.model.limits import CHUNK_BYTES
from jobtail.model.text import printable

_WARNINGS_SHOWN = 50
_FORMATS = "scontrol or Slurm JSON output, Work Queue status, a transaction log or a MAQAO topology page"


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


class FileReport:
    """Says what was wrong with each file, and goes on to the next."""

    def __init__(self) -> None:
        self.failures = 0
        self._first_problem: str | None = None
        self._warned: set[str] = set()

    def problem(self, place: str, problem: Problem) -> None:
        self._first_problem = self._first_problem or problem.message
        if len(self._warned) < _WARNINGS_SHOWN and problem.message not in self._warned:
            self._warned.add(problem.message)
            verdict = {"forged": "looks forged, left out", "doubtful": "note"}.get(problem.fault, "left out")
            click.echo(printable(f"{place}: {verdict}: {problem.message}"), err=True)

    def nothing_recognised(self) -> SourceError:
        return SourceError(f"nothing was recognised: {self._first_problem or f'expected {_FORMATS}'}")

    @contextmanager
    def reading(self, name: str) -> Iterator[str]:
        shown, self._first_problem = "standard input" if name == "-" else printable(name), None
        try:
            yield shown
        except BrokenPipeError:
            raise
        except (SourceError, OSError, EOFError, zlib.error) as error:
            self.failures += 1
            cause = error.strerror if isinstance(error, OSError) and error.strerror else error
            click.echo(printable(f"Error: {shown}: {cause}"), err=True)

"""What a form of text must provide to be read from a capture.

A form that spans lines is a Block. The reader makes one when `starts` accepts a line, offers it each
later line through `take`, and calls `read` once a line belongs to something else. A form that fits on
one line is a LineForm.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Self, TypeAlias

from jobtail.formats.capture.snapshot import Context, OpenSnapshot
from jobtail.formats.items import Item
from jobtail.model import limits
from jobtail.model.records import Record

# The reader dates a bare record, and gives a Problem with no line the block's first.
Found: TypeAlias = Record | Item

# Takes a stripped line, the context, and whether the line still lacks its newline. Gives None if the
# line is not of this form. What it must remember from line to line goes in the context.
LineForm: TypeAlias = Callable[[str, Context, bool], Sequence[Found] | None]


class Block:
    limit = limits.RECORD_BYTES
    what = "record"  # for the message when it is over the limit
    keeps_spaces = False  # its lines come as they are, not stripped

    def __init__(self, line_number: int, first_line: str) -> None:
        self.line_number = line_number
        self.lines = [first_line]
        self.size = len(first_line)
        self.unterminated = False  # its last line has no newline yet, so may be half written

    @staticmethod
    def starts(line: str) -> bool:
        """Whether this stripped line is the first of such a block."""
        return False

    def open(self, snapshot: OpenSnapshot) -> Iterator[Item]:
        """Tell the snapshot that such a block begins, if that ends the snapshot or widens what it covers."""
        return iter(())

    def copy(self) -> Self:
        """A copy that can take a half-written line, or be read early, without changing this block."""
        twin = copy.copy(self)
        twin.lines = self.lines.copy()
        return twin

    @property
    def excess(self) -> str | None:
        """Why it is too large to read, if it is."""
        return f"a {self.what} is over {self.limit // limits.MIB} MiB" if self.size > self.limit else None

    def add(self, line: str) -> bool:
        self.lines.append(line)
        self.size += len(line) + 1
        return True

    def take(self, line: str) -> bool:
        """Add the line if it belongs here."""
        raise NotImplementedError

    def take_stray(self, line: str) -> bool:
        """The same for a line that is no date, prompt or error, and that starts no other form."""
        return False

    @property
    def may_hold_scripts(self) -> bool:
        """Whether a line that names a command or a job may be part of a value."""
        return False

    def absorb(self, lines: list[bytes], start: int, snapshot: OpenSnapshot) -> int:
        """A fast way past lines that give nothing yet. Gives how many it took, from `start` on."""
        return 0

    def drain(self, snapshot: OpenSnapshot, line_number: int) -> Sequence[Found]:
        """The records that are final after the last line, so that a long table is not held whole."""
        return ()

    @property
    def is_closed(self) -> bool:
        """Whether its own last line has come."""
        return False

    def is_ready(self, quiet: bool) -> bool:
        """Whether to read it though nothing follows it. `quiet`: the file has stopped growing."""
        return quiet

    def read(self, snapshot: OpenSnapshot) -> Iterator[Found]:
        """Give the block's records. A ValueError is reported with the block's first line."""
        raise NotImplementedError

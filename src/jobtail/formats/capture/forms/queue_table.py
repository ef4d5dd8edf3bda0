"""squeue's table, which lists the queue: a job that it no longer holds has left, with no known end.

The tables under one date line make one snapshot. With no date lines, each header begins the next.
"""

from collections.abc import Iterator, Sequence

from jobtail.formats.capture.forms.base import Found
from jobtail.formats.capture.forms.table import SlurmTable
from jobtail.formats.capture.snapshot import OpenSnapshot
from jobtail.formats.items import ForgedError, Item
from jobtail.formats.slurm import squeue_table
from jobtail.formats.slurm.table_values import Row, Times
from jobtail.formats.tables.rows import plain

# Under its own two lines and squeue's header, `watch` has room for this many on the smallest terminal.
_ROWS_ON_A_SCREEN = 21


class QueueTable(SlurmTable):
    program = "squeue"
    fields = squeue_table.FIELDS
    never_cut = squeue_table.NEVER_CUT

    def __init__(self, line_number: int, first_line: str) -> None:
        super().__init__(line_number, first_line)
        columns, delimiter = self.header.columns, self.header.delimiter
        self._delimiter = delimiter.encode() if delimiter else None
        self._clocks = [
            index for index, column in enumerate(columns) if column.name in ("run_time", "time_left")
        ]
        self._ids: set[bytes] = set()
        self._follows_its_twin = False

    @staticmethod
    def starts(line: str) -> bool:
        header = QueueTable.header_in(line) if "JOBI" in line and line.isupper() else None
        return header is not None and header.names >= {"id", "state"}

    def open(self, snapshot: OpenSnapshot) -> Iterator[Item]:
        context, title = snapshot.context, self.lines[0].strip()
        if not (context.dated or context.yearless_date):
            yield from snapshot.end()
        # One date line above a whole series of tables separates none of them.
        self._follows_its_twin = title in snapshot.headers and context.date_lines == 1
        snapshot.headers |= {title}
        snapshot.recognised = context.has_queue_tables = True
        snapshot.lists_queue |= self._is_whole_queue(snapshot)

    def _is_whole_queue(self, snapshot: OpenSnapshot) -> bool:
        """Where the file shows commands that pick different jobs, only one that picks all can tell of any."""
        context = snapshot.context
        if context.page or "planned_nodes" in self.header.names:  # --start lists only jobs that wait
            return False
        picked_by = context.picked_by or ""
        if context.queue_picked_by != picked_by:
            context.queue_picked_by = picked_by if context.queue_picked_by is None else ""
        return context.queue_picked_by == picked_by

    def row_lost(self, text: str, snapshot: OpenSnapshot) -> bool:
        snapshot.context.broken = True
        return True

    def row_found(self, row: Row, text: str, times: Times, snapshot: OpenSnapshot) -> Sequence[Found]:
        context, found = snapshot.context, list[Found]()
        snapshot.require_zone(self.line_number)
        key = (row.whole.get("id") or row.cut["id"]).encode()
        if key in self._ids:
            raise ForgedError(f"job {key.decode()[:40]} is in this table twice")
        if self._follows_its_twin and key in snapshot.row_ids:
            self._follows_its_twin = False
            found += snapshot.end()
            snapshot.headers, context.broken = frozenset({self.lines[0].strip()}), True
        job = squeue_table.job_from_row(row, times, snapshot.date)
        snapshot.check_size()
        if not self.unterminated:  # such a row may be read again, by a twin that shares these
            self._ids.add(key)
            snapshot.row_ids.add(key)
        if context.on_screen and self.rows >= _ROWS_ON_A_SCREEN:
            context.broken = True
        return [*found, snapshot.sight(job, self._fingerprint(plain(text).encode().split(self._delimiter)))]

    def _fingerprint(self, pieces: list[bytes]) -> int:
        """Equal for two rows that differ only in the time used and the time left."""
        for index in self._clocks:
            if index < len(pieces) and pieces[index][-3:-2] == b":":
                pieces[index] = b""
        return hash((self.lines[0], *pieces))

    def absorb(self, lines: list[bytes], start: int, snapshot: OpenSnapshot) -> int:
        """Pass over the rows that are as they were in the last snapshot."""
        context, now = snapshot.context, snapshot.date
        is_plain = not (context.margin or context.html or context.on_screen or self._follows_its_twin)
        is_plain = is_plain and self.header.columns[0].name == "id"
        if not (snapshot.awaited and now and self.rows and is_plain and self.is_between_rows):
            return 0
        strike_out, ids, keys = snapshot.awaited(now).pop, self._ids, []
        for index in range(start, len(lines)):
            pieces = lines[index].rstrip(b"\r").split(self._delimiter)
            key = pieces[0].strip() if pieces else b""
            if key in ids or strike_out(self._fingerprint(pieces), None) is None:
                break
            ids.add(key)
            keys.append(key)
        snapshot.row_ids.update(keys)
        return len(keys)

"""Accounting's records: sacct's table, seff's report and the controller's completion log.

sacct sorts by submit time, which a requeue resets, so one job's attempts can be far apart. Rows are buffered
to the end of the table. In a very long one the oldest are flushed early, unless they seem to await a retry.
"""

import copy
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Self, TypeAlias

from msgspec import structs

from jobtail.formats.capture.forms.base import Block, Found
from jobtail.formats.capture.forms.tables import SlurmTable, program_of
from jobtail.formats.capture.markers import CLUSTER_NAME
from jobtail.formats.capture.snapshot import OpenSnapshot
from jobtail.formats.items import Item, Problem, Sighting
from jobtail.formats.slurm import jobcomp, sacct_table, seff
from jobtail.formats.slurm.attempt_rows import add_usage, as_attempts
from jobtail.formats.slurm.table_values import Row, Times
from jobtail.formats.tables import Cells, plain
from jobtail.model.attempts import AccountingRow, Step
from jobtail.model.errors import SourceError
from jobtail.model.limits import JOBS_PER_SNAPSHOT
from jobtail.model.states import RETRIED

_JOBS_BUFFERED = 10_000
_JOBS_FLUSHED = 500
_GOES_ON = RETRIED | {"RESIZING"}
_Key: TypeAlias = tuple[str | None, str, str | None]  # cluster, id, and the tasks of an array


def _sightings(
    ids: Iterable[list[AccountingRow]], snapshot: OpenSnapshot, cluster: str | None
) -> list[Sighting]:
    """One batch of sightings, from the rows of each id."""
    jobs = [attempts for rows in ids for attempts in as_attempts(map(_copied, rows))]
    sightings = []
    for attempts in jobs:
        for number, row in enumerate(attempts):
            add_usage(row)
            if len(attempts) > 1:
                row.job.restarts = max(row.job.restarts or 0, number)
            sightings.append(structs.replace(snapshot.sight(row.job), cluster=cluster, sacct_rows=[]))
    sightings[-1].sacct_rows = jobs
    return sightings


def _copied(row: AccountingRow) -> AccountingRow:
    """A copy, since a row that is read at a pause in the file is read again when more text comes."""
    return AccountingRow(copy.copy(row.job), row.steps, row.is_stub)


class RowBuffer:
    """The last row is kept apart, as its steps may still be coming."""

    def __init__(self) -> None:
        self._last: tuple[_Key, AccountingRow] | None = None
        self._recent: dict[_Key, list[AccountingRow]] = {}
        self._retried: dict[_Key, list[AccountingRow]] = {}
        self._clusters: frozenset[str] = frozenset()

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._recent = {key: rows.copy() for key, rows in self._recent.items()}
        twin._retried = {key: rows.copy() for key, rows in self._retried.items()}
        if self._last:
            key, row = self._last
            twin._last = key, AccountingRow(row.job, row.steps.copy(), row.is_stub)
        return twin

    def add(self, row: AccountingRow, cluster: str | None) -> None:
        self._file_last_row()
        cluster = cluster if cluster and CLUSTER_NAME.fullmatch(cluster) else None
        array = row.job.array
        self._last = (cluster, array.job_id if array else row.job.job_id, array.tasks if array else None), row
        if cluster and cluster not in self._clusters and len(self._clusters) < 2:
            self._clusters |= {cluster}

    def add_step(self, step: Step) -> None:
        assert self._last is not None
        self._last[1].steps.append(step)

    def _file_last_row(self) -> None:
        if self._last:
            (key, row), self._last = self._last, None
            rows = self._retried.pop(key, None) or self._recent.pop(key, [])
            rows.append(row)
            (self._retried if row.job.state in _GOES_ON else self._recent)[key] = rows
            if len(self._retried) > JOBS_PER_SNAPSHOT:
                raise SourceError(f"one table holds over {JOBS_PER_SNAPSHOT:,} requeued jobs")

    def flush_oldest(self, snapshot: OpenSnapshot) -> list[Sighting]:
        if len(self._recent) <= _JOBS_BUFFERED:
            return []
        oldest = {key: self._recent.pop(key) for key in list(islice(self._recent, _JOBS_FLUSHED))}
        return list(self._by_cluster(oldest, snapshot))

    def flush(self, snapshot: OpenSnapshot) -> Iterator[Sighting]:
        self._file_last_row()
        return self._by_cluster(self._recent | self._retried, snapshot)

    def _by_cluster(
        self, buffer: dict[_Key, list[AccountingRow]], snapshot: OpenSnapshot
    ) -> Iterator[Sighting]:
        for name in dict.fromkeys(key[0] for key in buffer):
            cluster = snapshot.cluster_for(name, among_others=len(self._clusters) > 1)
            yield from _sightings((rows for key, rows in buffer.items() if key[0] == name), snapshot, cluster)


_RULE = re.compile(r" *+-[- ]*+")
_DASHES = re.compile(r"-+")


class AccountingTable(SlurmTable):
    """sacct's table, with fixed widths or parsable. It speaks only of the jobs that it holds."""

    program = "sacct"
    fields = sacct_table.FIELDS
    never_cut = sacct_table.NEVER_CUT

    def __init__(self, line_number: int, first_line: str) -> None:
        super().__init__(line_number, first_line)
        self._buffer = RowBuffer()
        self._parent_id: str | None = None  # of the attempt above, or "" if that was left out

    @staticmethod
    def starts(line: str) -> bool:
        title = line.upper()
        is_own = "JOBID" in title and "STATE" in title and program_of(line) == "sacct"
        header = AccountingTable.header_in(line) if is_own else None
        return (
            header is not None and "state" in header.names and not header.names.isdisjoint({"id", "raw_id"})
        )

    def open(self, snapshot: OpenSnapshot) -> Iterator[Item]:
        title = self.lines[0].strip()
        if title in snapshot.headers and not (snapshot.context.dated or snapshot.context.yearless_date):
            yield from snapshot.end()
        snapshot.headers |= {title}
        snapshot.recognised = True

    def copy(self) -> Self:
        twin = super().copy()
        twin._buffer = self._buffer.copy()
        return twin

    def take(self, line: str) -> bool:
        if self.rows or self.spans or not _RULE.fullmatch(line):
            return super().take(line)
        spans = [dashes.span() for dashes in _DASHES.finditer(line)]
        if len(spans) == len(self.header.columns):
            self.spans = spans
        return True

    def is_cut(self, text: str, cells: Cells, index: int) -> bool:
        """sacct ends a value that it has cut with "+"."""
        if self.header.delimiter or not cells[index].endswith("+"):
            return False
        if not self.spans or plain(cells[index]).endswith("\ufffd+"):  # in the middle of a character
            return True
        return len(cells[index]) == self.spans[index][1] - self.spans[index][0]

    def row_lost(self, text: str, snapshot: OpenSnapshot) -> bool:
        if "." not in text.split(self.header.delimiter, 1)[0]:
            self._parent_id = ""
        return True

    def row_found(self, row: Row, text: str, times: Times, snapshot: OpenSnapshot) -> Sequence[Found]:
        snapshot.require_zone(self.line_number)
        spelt_id = sacct_table.spelt_id(row)
        if sacct_table.is_step(row):
            return self._step_found(row, spelt_id, times)
        self._buffer.add(sacct_table.attempt_from_row(row, times, snapshot.date), row.whole.get("cluster"))
        self._parent_id = spelt_id
        return self._buffer.flush_oldest(snapshot)

    def _step_found(self, row: Row, spelt_id: str, times: Times) -> Sequence[Found]:
        job_id, dot, _ = spelt_id.partition(".")
        parent = self._parent_id
        if parent and (parent == job_id if dot else parent.startswith(job_id.removesuffix("+"))):
            self._buffer.add_step(sacct_table.step_from_row(row, times))
        elif parent != "":
            return [Problem("unreadable", "a step of sacct's has no row for its job above it")]
        return ()

    def read(self, snapshot: OpenSnapshot) -> Iterator[Found]:
        yield from super().read(snapshot)
        yield from self._buffer.flush(snapshot)


_OWN_LABELS = ("Cluster", "User/Group", "CPU Utilized", "CPU Efficiency")
_MOST_LINES = 30


class SeffReport(Block):
    """The report of `seff`, which many sites append to a job's output."""

    what = "seff report"

    @staticmethod
    def starts(line: str) -> bool:
        return seff.FIRST_LINE.fullmatch(line) is not None

    def take(self, line: str) -> bool:
        return not line or (line.partition(": ")[0] in seff.LABELS and self.add(line))

    def take_stray(self, line: str) -> bool:
        """Sites add lines of their own, and Perl's warnings come in between."""
        has_ended = any(each.startswith("Memory Efficiency") for each in self.lines)
        return not has_ended and "=" not in line and len(self.lines) < _MOST_LINES and self.add(line)

    def is_ready(self, quiet: bool) -> bool:
        last = self.lines[-1]
        if last.startswith("Memory Efficiency"):
            return not self.unterminated or (quiet and last.endswith(("B", ")")))
        has_cores = any(line.startswith("Cores") for line in self.lines)
        return quiet and "State: PENDING" in self.lines and has_cores and not self.unterminated

    def read(self, snapshot: OpenSnapshot) -> Iterator[Found]:
        fields = {label: value.strip() for label, _, value in (line.partition(": ") for line in self.lines)}
        # Many job scripts print "Job ID:" too, and it then heads a page about that job.
        if "State" not in fields or fields.keys().isdisjoint(_OWN_LABELS):
            yield from snapshot.begin_page()
            return
        row = AccountingRow(seff.parse_seff(fields, snapshot.date))
        if unread := seff.unread_labels(fields):
            labels = ", ".join(unread)
            yield Problem("doubtful", f"a report resembles seff's, but has no readable {labels}; use `sacct`")
        yield from _sightings([[row]], snapshot, snapshot.cluster_for(fields.get("Cluster")))


class CompletionRecord(Block):
    """A record of the `jobcomp/filetxt` log. It is one line, unless a name or a folder holds a newline."""

    keeps_spaces = True  # the space after the exit code shows that it is whole

    @staticmethod
    def starts(line: str) -> bool:
        # Very old releases of `scontrol -o` begin a record with the same fields.
        return bool(jobcomp.FIRST_LINE.match(line)) and (" ProcCnt=" in line or " Priority=" not in line)

    def take(self, line: str) -> bool:
        goes_on = " JobState=" in line or " ReservationName=" in line
        return goes_on and not line.lstrip().startswith("JobId=") and self.add(line)

    def take_stray(self, line: str) -> bool:
        is_in_name = len(self.lines) < _MOST_LINES and not any(" JobState=" in each for each in self.lines)
        return is_in_name and self.add(line)

    @property
    def is_closed(self) -> bool:
        last = self.lines[-1]
        return jobcomp.LAST_FIELD.search(last) is not None and (not self.unterminated or last.endswith(" "))

    def is_ready(self, quiet: bool) -> bool:
        return quiet and not self.unterminated  # old releases end the line at WorkDir

    def read(self, snapshot: OpenSnapshot) -> Iterator[Found]:
        snapshot.require_zone(self.line_number)
        fields = jobcomp.read_fields("\n".join(self.lines).lstrip())
        times = Times(fields, snapshot.zone, snapshot.date)
        row = AccountingRow(jobcomp.job_from_row(fields, times, snapshot.date))
        yield from _sightings([[row]], snapshot, snapshot.cluster_for(fields.whole.get("Cluster")))
        yield from snapshot.note_unread_time(times.unread)

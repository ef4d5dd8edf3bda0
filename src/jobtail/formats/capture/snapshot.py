"""The snapshot being read: its time, which jobs it has listed, and whether it covers the whole queue.

A snapshot runs from one date line, prompt or repeated job to the next. Its end is reported only then,
because nothing in a dump says that it is complete.
"""

import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

from msgspec import Struct

from jobtail.formats.capture.markers import CLUSTER_NAME
from jobtail.formats.capture.pasted import Margin
from jobtail.formats.cctools.logs import LogContext
from jobtail.formats.dates import Stamp, read_date_line
from jobtail.formats.items import Coverage, Item, Problem, Sighting, SnapshotEnd
from jobtail.formats.zones import Zone, named_zone
from jobtail.model.errors import SourceError
from jobtail.model.limits import CLUSTERS_PER_CAPTURE, JOBS_PER_SNAPSHOT
from jobtail.model.records import Factory, Job, Manager, Record, Usage
from jobtail.model.states import END_STATES, stage
from jobtail.model.times import DAY


class Context(Struct, array_like=True):
    """What a reader carries from line to line. It is stored by position: add a field at the end."""

    time: int | None = None  # the snapshot's, or while not `exact` the latest that is known to have passed
    exact: bool = False
    dated: bool = False  # `time` is from this snapshot's date line
    date_lines: int = 0
    zone: str | None = None
    zone_doubt: str | None = None
    html: bool = False
    whole_records: bool = False  # this file's records are unabridged, so a short one is a cut one
    page: bool = False  # a banner or a prompt says that this snapshot is about some jobs only
    broken: bool = False
    suspect: bool = False  # the last record stopped inside a user's text, which may still be going on
    usage: Usage | None = None
    in_script: bool = False  # of an HTML page
    margin: Margin | None = None  # the last line's
    yearless_date: str | None = None  # this snapshot's, until a record or the file's age gives the year
    cluster: str | None = None  # named by a `CLUSTER:` line
    clusters: tuple[str, ...] = ()  # all that this file has named
    awaits_cluster_table: bool = False
    picked_by: str | None = None  # the options of the squeue command above, if the file shows it
    queue_picked_by: str | None = None  # the options of the tables that stand for this file's queue
    on_screen: bool = False  # under `watch`, which shows only the rows that fit
    has_queue_tables: bool = False
    has_noted_unread_time: bool = False
    own_cluster: str | None = None  # the name under which accounting knows the source's cluster
    log_context: LogContext | None = None  # in a manager's log
    lines_end_in_cr: bool = False


class Bookmark(Struct, array_like=True, frozen=True):
    """An offset in the file and the context there. A new reader can resume from it."""

    offset: int = 0
    line: int = 0
    context: Context | None = None


# Given the snapshot's time: the fingerprints of the records that need not be read. The reader strikes
# out each one that it meets.
Awaited = Callable[[int], dict[int, str]]

_HEAD = re.compile(r"JobId=(\S*)(?: (?:Array|Het|Pack)JobId=(\S+))?")


class OpenSnapshot:
    def __init__(
        self, context: Context, setting: Zone | None, machine: Zone, awaited: Awaited | None
    ) -> None:
        self.context = context
        self.setting, self.machine, self.awaited = setting, machine, awaited
        self.written_at: int | None = None  # the file's time, which gives a date its missing year
        self.recognised = False  # a known form was met, even if it held no record
        self.ids: set[bytes] = set()  # of scontrol's records
        self.submissions: set[str] = set()  # up to two; an array or a heterogeneous job is one
        self.row_ids: set[bytes] = set()  # of squeue's rows
        self.headers: frozenset[str] = frozenset()  # of its tables
        self.lists_queue = False  # one of them is the whole queue
        self.began_at_repeat = False
        self.is_duplicate = False  # the open record's id was met before
        self.cut_id: bytes | None = None  # the last record, if it stopped short

    @property
    def zone(self) -> Zone:
        return self.setting or self._local_zone

    @property
    def _local_zone(self) -> Zone:
        return named_zone(self.context.zone) if self.context.zone else self.machine

    @property
    def date(self) -> int | None:
        return self.context.time if self.context.dated else None

    @property
    def is_open(self) -> bool:
        return bool(self.ids or self.headers)

    @property
    def is_steady(self) -> bool:
        """Whether one more ordinary record would change nothing here but `ids`."""
        context = self.context
        plain = not (context.html or context.page or context.suspect or context.usage or context.margin)
        plain = plain and not (self.is_duplicate or self.cut_id)
        return plain and context.exact and context.whole_records and len(self.submissions) > 1

    def _coverage(self) -> Coverage | None:
        context = self.context
        if self.lists_queue:
            return Coverage.QUEUE
        if not self.ids:
            return Coverage.PAGE if self.headers else None
        if len(self.submissions) > 1:
            return Coverage.PAGE if context.page else Coverage.QUEUE
        return Coverage.PAGE if context.page or self.began_at_repeat else Coverage.ONE_JOB

    def end(self, coverage: Coverage | None = None, keeps_date: bool = False) -> Iterator[Item]:
        context = self.context
        if (coverage := coverage or self._coverage()) is None:
            return
        if coverage is Coverage.ONE_JOB and context.has_queue_tables:
            coverage = Coverage.PAGE
        if context.broken and coverage is not Coverage.FAILED:
            coverage = Coverage.BROKEN if coverage is Coverage.QUEUE else Coverage.PAGE
        self._settle_year(0)
        yield SnapshotEnd(coverage, context.time, context.exact, context.cluster)
        self.ids, self.submissions, self.row_ids, self.headers = set(), set(), set(), frozenset()
        self.began_at_repeat = self.lists_queue = False
        self.cut_id = None
        context.dated = context.exact = keeps_date and context.dated
        context.page = context.on_screen = False
        context.broken = context.suspect

    def begin_page(self) -> Iterator[Item]:
        """What follows is about some jobs only."""
        yield from self.end()
        self.context.page = True

    def read_date(self, line: str) -> Stamp | None:
        # `squeue -l` prints a date with no zone below the one from `date`, which has it.
        return read_date_line(line, self.setting, self._local_zone, self.context.time)

    def begin_dated(self, stamp: Stamp) -> Iterator[Item]:
        context = self.context
        if self.headers and stamp.time is not None and stamp.time == self.date:
            return  # each `squeue -l` of one round prints the date
        yield from self.end()
        yield from self.leave_cluster()
        context.broken, context.suspect = context.suspect, False
        context.date_lines += 1
        context.dated = context.exact = stamp.time is not None
        context.time = stamp.time or context.time
        context.zone_doubt = stamp.doubt if stamp.needs_zone else None
        context.yearless_date = None
        if stamp.zone:
            context.zone = stamp.zone.name or None

    def begin_yearless(self, text: str) -> Iterator[Item]:
        """Begin at a date such as "Mar 04 10:00:00", in the year that puts it nearest the last one."""
        near = self.context.time
        readings = self._in_years_around(text, near) if near else []
        yield from self.begin_dated(Stamp(min(readings, key=lambda at: abs(at - (near or 0)), default=None)))
        if not near:
            self.context.yearless_date = text

    def _in_years_around(self, text: str, near: int) -> list[int]:
        year = datetime.fromtimestamp(near, UTC).year
        stamps = (self.read_date(f"{text} {year + step}") for step in (-1, 0, 1))
        return [stamp.time for stamp in stamps if stamp and stamp.time]

    def _settle_year(self, known_to_have_passed: int) -> None:
        context = self.context
        text, context.yearless_date = context.yearless_date, None
        if text and known_to_have_passed:
            readings = self._in_years_around(text, known_to_have_passed)
            found = min((at for at in readings if at > known_to_have_passed - DAY), default=None)
        elif text and self.written_at:
            readings = self._in_years_around(text, self.written_at)
            found = max((at for at in readings if at < self.written_at + DAY), default=None)
        else:
            return
        if found:
            context.time, context.dated, context.exact = found, True, True

    def enter_cluster(self, name: str | None) -> Iterator[Item]:
        """Each cluster's table is a snapshot of its own, at the same time."""
        context = self.context
        if name:
            self._note_cluster(name)
        if name != context.cluster:
            page = context.page
            yield from self.end(keeps_date=True)
            context.page, context.cluster = page, name
        context.awaits_cluster_table = name is not None

    def _note_cluster(self, name: str) -> None:
        if name not in self.context.clusters:
            if len(self.context.clusters) >= CLUSTERS_PER_CAPTURE:
                raise SourceError(f"it names over {CLUSTERS_PER_CAPTURE} clusters")
            self.context.clusters += (name,)

    def cluster_for(self, name: str | None, among_others: bool = False) -> str | None:
        """The cluster of a row of accounting. The first name that appears alone is the source's own."""
        context = self.context
        if not name or not CLUSTER_NAME.fullmatch(name):
            return context.cluster
        if not (among_others or context.own_cluster or name in context.clusters):
            context.own_cluster = name
        if name == context.own_cluster:
            return None
        self._note_cluster(name)
        return name

    def leave_cluster(self) -> Iterator[Item]:
        """In a file that names one cluster only, all that follows is about that cluster."""
        if len(self.context.clusters) > 1:
            yield from self.enter_cluster(None)

    def require_zone(self, line_number: int) -> None:
        if self.context.zone_doubt:
            raise SourceError(f"line {line_number}: {self.context.zone_doubt}")

    def note_unread_time(self, text: str | None) -> Iterator[Problem]:
        """Say once in a file that its times cannot be read."""
        if text and not self.context.has_noted_unread_time:
            self.context.has_noted_unread_time = True
            advice = "capture with SLURM_TIME_FORMAT=standard"
            yield Problem(
                "doubtful", f"times such as {text[:40]!r} give no certain date and stay unknown; {advice}"
            )

    def holds_job(self, first_line: str) -> bool:
        head = _HEAD.match(first_line)
        return head is not None and head[1].encode() in self.ids

    def open_job(self, first_line: str) -> Iterator[Item]:
        """A repeated id starts the next snapshot, unless this file separates them with date lines."""
        head = _HEAD.match(first_line)
        assert head is not None
        context, job_id = self.context, head[1].encode()
        repeats, dropped_duplicate = job_id in self.ids, self.is_duplicate
        has_separators = context.dated and context.date_lines > 1 and len(self.submissions) > 1
        # A name that holds a line of its own cuts its record short, and the rest goes to that line's id.
        follows_cut = self.cut_id not in (None, job_id)
        self.is_duplicate = repeats and (has_separators or context.suspect or follows_cut)
        if repeats and not self.is_duplicate:
            # Records that share a date line but not a moment are not one whole queue.
            context.broken |= context.dated and context.date_lines > 1
            yield from self.end()
            self.began_at_repeat = True
            context.broken |= dropped_duplicate  # which may have been this snapshot's first record
        self.check_size()
        self.ids.add(job_id)
        if len(self.submissions) < 2:
            self.submissions.add(head[2] or head[1])

    def check_size(self) -> None:
        if max(len(self.ids), len(self.row_ids)) >= JOBS_PER_SNAPSHOT:
            raise SourceError(f"one snapshot holds over {JOBS_PER_SNAPSHOT:,} jobs")

    def sight(self, record: Record, fingerprint: int | None = None) -> Sighting:
        """Say when a record was seen, and on which cluster."""
        time, exact = self._time_of(record)
        return Sighting(record, time, exact, fingerprint, self.context.cluster)

    def _time_of(self, record: Record) -> tuple[int | None, bool]:
        """With no date line, a record must tell the time itself. False: it was seen then or later."""
        context = self.context
        if context.yearless_date:
            self._settle_year(_latest_past_time(record) if isinstance(record, Job) else 0)
            if context.dated and isinstance(record, Job):
                record.captured_at = context.time
        if context.dated and isinstance(record, Job):
            return context.time, True
        if isinstance(record, Manager):
            own = max(int(record.own_clock or 0), record.last_heard_time or 0)
            record.captured_at = max(record.captured_at or 0, own) or None
        if not isinstance(record, Job):
            if isinstance(record, Manager | Factory) and not context.dated:
                context.time = max(context.time or 0, record.captured_at or 0) or None
            return record.captured_at or context.time, record.captured_at is not None
        if record.captured_at is not None:
            if not context.exact:
                context.time, context.exact = record.captured_at, True
            return record.captured_at, True
        latest = max(context.time or 0, _latest_past_time(record)) or None
        if not context.exact:
            context.time = latest
        return latest, context.exact


def _latest_past_time(job: Job) -> int:
    """Start and end times are forecasts until the job gets that far."""
    started = job.start_time if stage(job.state) else None
    ended = job.end_time if job.state in END_STATES else None
    return max(job.submit_time or 0, job.suspend_time or 0, started or 0, ended or 0)

"""The snapshot being read: its time, which jobs it has listed, and what it can speak for."""

import re
from collections.abc import Iterator

from jobtail.formats.capture.blocks import JobBlock
from jobtail.formats.capture.context import Context
from jobtail.formats.dates import Stamp
from jobtail.formats.items import Coverage, ForgedError, Item, Problem, Sighting, SnapshotEnd
from jobtail.formats.slurm.job_text import parse_job
from jobtail.formats.zones import Zone, named_zone
from jobtail.model.errors import SourceError
from jobtail.model.limits import JOBS_PER_SNAPSHOT
from jobtail.model.records import Factory, Job, Manager, Record
from jobtail.model.states import END_STATES, stage

_HEAD = re.compile(r"JobId=(\S*)(?: (?:Array|Het|Pack)JobId=(\S+))?")


class OpenSnapshot:
    def __init__(self, context: Context, setting: Zone | None, machine: Zone, with_paths: bool) -> None:
        self.context = context
        self.setting, self.machine, self.with_paths = setting, machine, with_paths
        self.ids: set[bytes] = set()
        self.submissions: set[str] = set()  # up to two; an array or a heterogeneous job is one
        self.began_at_repeat = False
        self._is_duplicate = False
        self._cut_id: bytes | None = None  # the last record, if it stopped short

    @property
    def zone(self) -> Zone:
        if self.setting:
            return self.setting
        return named_zone(self.context.zone) if self.context.zone else self.machine

    @property
    def date(self) -> int | None:
        return self.context.time if self.context.dated else None

    @property
    def is_steady(self) -> bool:
        """Whether one more ordinary record would change nothing here but `ids`."""
        context = self.context
        plain = not (context.html or context.page or context.suspect or context.usage)
        plain = plain and not (self._is_duplicate or self._cut_id)
        return plain and context.exact and context.whole_records and len(self.submissions) > 1

    def end(self, coverage: Coverage | None = None) -> Iterator[Item]:
        context = self.context
        if coverage is None and self.ids:
            coverage = Coverage.QUEUE if len(self.submissions) > 1 else Coverage.ONE_JOB
            if context.page or (coverage is Coverage.ONE_JOB and self.began_at_repeat):
                coverage = Coverage.PAGE
        if coverage is None:
            return
        if context.broken and coverage is not Coverage.FAILED:
            coverage = Coverage.BROKEN if coverage is Coverage.QUEUE else Coverage.PAGE
        yield SnapshotEnd(coverage, context.time, context.exact)
        self.ids, self.submissions, self.began_at_repeat = set(), set(), False
        self._cut_id = None
        context.dated = context.exact = context.page = False
        context.broken = context.suspect

    def begin_dated(self, stamp: Stamp) -> Iterator[Item]:
        yield from self.end()
        context = self.context
        context.broken, context.suspect = context.suspect, False
        context.date_lines += 1
        context.dated = context.exact = stamp.time is not None
        context.time = stamp.time or context.time
        context.zone_doubt = stamp.doubt if stamp.needs_zone else None
        if stamp.zone:
            context.zone = stamp.zone.name or None

    def open_job(self, first_line: str) -> Iterator[Item]:
        """A repeated id starts the next snapshot, unless this file separates them with date lines."""
        head = _HEAD.match(first_line)
        assert head is not None
        context, job_id = self.context, head[1].encode()
        repeats, dropped_duplicate = job_id in self.ids, self._is_duplicate
        has_separators = context.dated and context.date_lines > 1 and len(self.submissions) > 1
        # A name that holds a line of its own cuts its record short, and the rest goes to that line's id.
        follows_cut = self._cut_id not in (None, job_id)
        self._is_duplicate = repeats and (has_separators or context.suspect or follows_cut)
        if repeats and not self._is_duplicate:
            # Records that share a date line but not a moment are not one whole queue.
            context.broken |= context.dated and context.date_lines > 1
            yield from self.end()
            self.began_at_repeat = True
            context.broken |= dropped_duplicate  # which may have been this snapshot's first record
        if len(self.ids) >= JOBS_PER_SNAPSHOT:
            raise SourceError(f"one snapshot holds over {JOBS_PER_SNAPSHOT:,} jobs")
        self.ids.add(job_id)
        if len(self.submissions) < 2:
            self.submissions.add(head[2] or head[1])

    def read_job(self, block: JobBlock) -> Item:
        context = self.context
        if context.zone_doubt:
            raise SourceError(f"line {block.line_number}: {context.zone_doubt}")
        usage, context.usage = context.usage, None
        follows_interruption, is_whole = context.suspect, block.is_whole
        context.suspect = block.is_interrupted and (is_whole or follows_interruption)
        context.broken |= context.suspect
        try:
            if (follows_interruption and (context.suspect or not block.is_tidy)) or (
                self._cut_id and "Name=" not in block.lines[0]
            ):
                raise ForgedError("a record begins inside another job's text")
            if self._is_duplicate:
                raise ForgedError(f"{block.lines[0].split()[0][:30]} is in this snapshot twice")
            if block.is_cut(context.whole_records):
                raise ValueError(f"the record of {block.lines[0].split()[0][:30]} is cut short")
            job = parse_job(block.text, self.zone, self.date)
        except ValueError as error:
            context.broken = True
            is_cut = context.whole_records and not is_whole
            self._cut_id = block.lines[0].split()[0][6:].encode() if is_cut else None
            return Problem.of(error, block.line_number)
        context.whole_records |= is_whole
        self._cut_id = None
        job.usage = usage
        if not self.with_paths:
            drop_paths(job)
        return self.sight(job, block.fingerprint if is_whole and not context.suspect else None)

    def sight(self, record: Record, fingerprint: int | None = None) -> Sighting:
        """Say when a record was seen. With no date line, it must tell that itself."""
        context = self.context
        if context.dated and isinstance(record, Job):
            return Sighting(record, context.time, True, fingerprint)
        if isinstance(record, Manager):
            own = max(int(record.own_clock or 0), record.last_heard_time or 0)
            record.captured_at = max(record.captured_at or 0, own) or None
        if not isinstance(record, Job):
            if isinstance(record, Manager | Factory) and not context.dated:
                context.time = max(context.time or 0, record.captured_at or 0) or None
            return Sighting(record, record.captured_at or context.time, record.captured_at is not None)
        if record.captured_at is not None:
            if not context.exact:
                context.time, context.exact = record.captured_at, True
            return Sighting(record, record.captured_at, True, fingerprint)
        time = max(context.time or 0, _latest_past_time(record)) or None
        if not context.exact:
            context.time = time
        return Sighting(record, time, context.exact, fingerprint)


def drop_paths(job: Job) -> None:
    job.work_dir = job.stdout_path = job.stderr_path = None


def _latest_past_time(job: Job) -> int:
    """Start and end times are forecasts until the job gets that far."""
    started = job.start_time if stage(job.state) else None
    ended = job.end_time if job.state in END_STATES else None
    return max(job.submit_time or 0, job.suspend_time or 0, started or 0, ended or 0)

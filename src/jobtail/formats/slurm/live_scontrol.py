"""The job queue as a live scontrol prints it. live_queue explains the secret that marks real records."""

import re
from collections.abc import Iterator, Set

from jobtail.formats.items import ForgedError, Problem, Sighting
from jobtail.formats.slurm.job_text import parse_job
from jobtail.formats.slurm.live_queue import ChangeFilter, bounded
from jobtail.formats.slurm.stock_text import RECORD_START, fingerprint, parse_stock
from jobtail.formats.slurm.values import MARK, split_quickly
from jobtail.formats.zones import Zone
from jobtail.model.errors import SourceError
from jobtail.model.records import Job

_MARK = MARK.encode()
_ARRAY_ID = re.compile(rb"\d+ ArrayJobId=(\d+) ")


class ScontrolReader:
    """Only real records carry the secret after their SubmitTime. Any doubt raises ForgedError.

    Taking the secret out of every record costs a quarter of a poll, so that is done only where it
    differs from poll to poll (`is_fresh`).
    """

    program = "scontrol"

    def __init__(
        self,
        secret: str,
        changed: ChangeFilter,
        zone: Zone,
        now: int,
        is_fresh: bool = True,
        with_details: bool = False,
    ) -> None:
        self.arguments = ["--all", *(["--details"] if with_details else []), "show", "job"]
        self.environment = {"SLURM_TIME_FORMAT": f"%s@{secret}", "SCONTROL_LOCAL": "1"}
        self.unmarked = 0
        self._secret = f"@{secret}".encode()
        self._changed, self._zone, self._now = changed, zone, now
        self._is_fresh = is_fresh
        self._rest = b"\n"
        self._started = False
        self._marked = False
        self._ids: set[str] = set()

    def feed(self, chunk: bytes) -> Iterator[Sighting | Problem]:
        text = self._rest + chunk
        self._marked = self._marked or self._secret in text
        if self._is_fresh:
            text = text.replace(self._secret, _MARK)
        *records, rest = split_quickly(text, RECORD_START)
        self._rest = bounded(rest)
        if records and not self._started:
            self._started = True
            del records[0]  # whatever a login script printed
        return self._read(records)

    def finish(self) -> Iterator[Sighting | Problem]:
        if not self._started:
            if b"No jobs in the system" not in self._rest:
                raise SourceError("scontrol printed neither a job nor 'No jobs in the system'")
            return
        if self._marked and not self._rest.endswith(b"\n\n"):
            raise SourceError("scontrol's reply was cut short")
        yield from self._read([self._rest.removesuffix(b"\n")])
        if self._marked and self.unmarked:
            raise ForgedError("a job's text imitates a record")

    def _read(self, records: list[bytes]) -> Iterator[Sighting | Problem]:
        prints = list(map(fingerprint, records))
        for index in self._changed(prints):
            text = records[index].replace(self._secret, _MARK).decode(errors="replace")
            try:
                job = self._marked_job(text) if MARK in text else self._unmarked_job(text)
            except ForgedError:
                raise
            except ValueError as error:
                yield Problem.of(error)
            else:
                yield Sighting(job, self._now, True, prints[index] if MARK in text else None)

    def _marked_job(self, text: str) -> Job:
        stock = parse_stock(text, self._zone, self._now)
        # The first mark is the real SubmitTime's, so the lines that matched must be those that lead to it.
        if stock is None or not 0 < text.find(MARK) - text.find("\n   SubmitTime=") < 30:
            raise ForgedError(f"the record of job {text.partition(' ')[0][:12]} is not laid out as usual")
        return stock[0]

    def _unmarked_job(self, text: str) -> Job:
        """A record without the secret is forged, unless all lack it, as behind a site's wrapper."""
        self.unmarked += 1
        if self._marked:
            raise ForgedError("a job's text imitates a record")
        job = parse_job(f"JobId={text}", self._zone, self._now)
        if job.job_id in self._ids:
            raise ForgedError(f"job {job.job_id} is listed twice")
        if "Contiguous=" not in text and "Priority=" in text and not text.endswith("\n"):
            raise ValueError(f"the record of job {job.job_id} is cut short")
        self._ids.add(job.job_id)
        return job


class ArrayReader(ScontrolReader):
    """Reads only these arrays' records from a reply of scontrol, which never folds one into another."""

    def __init__(self, secret: str, array_ids: Set[str], zone: Zone, now: int) -> None:
        super().__init__(secret, lambda prints: list(range(len(prints))), zone, now)
        self._array_ids = array_ids

    def _read(self, records: list[bytes]) -> Iterator[Sighting | Problem]:
        if not all(_MARK in record for record in records):
            raise ForgedError("a record lacks the secret")
        found = ((record, _ARRAY_ID.match(record)) for record in records)
        return super()._read([record for record, id_ in found if id_ and id_[1].decode() in self._array_ids])

"""One JSON document, from Slurm or from a catalog.

Brackets are counted to find its end. A document can run to millions of lines, so they are taken in runs,
Slurm's deeply indented ones with no look inside, and the jobs are decoded one at a time.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from jobtail.formats.capture.forms.accounting import RowBuffer
from jobtail.formats.capture.forms.base import Block, Found
from jobtail.formats.capture.snapshot import OpenSnapshot
from jobtail.formats.cctools.status import salvage, status_records
from jobtail.formats.items import Coverage, Problem, SnapshotEnd
from jobtail.formats.json_text import count_values, decode_lazily, depth_after, depth_inside, objects
from jobtail.formats.slurm.json_records import (
    JsonTimes,
    attempt_from_json,
    is_attempt,
    job_from_json,
    members,
    node_from_json,
    nodes_from_sinfo,
    scheduler_from_json,
    text,
)
from jobtail.model import limits
from jobtail.model.records import Manager

_START = re.compile(r'\[\s*(?:\{\s*(?:"|$)|\]|$)|\{\s*(?:"|$)')
_LINE = re.compile(r'["{}\[\],]|$|-?\d{1,30}(?:\.\d+)?,?$|(?:true|false|null),?$')
_INNER_LINE = re.compile(r'[ \t]{4,}+(?:["{}\[\]]|-?\d++,?\r?$)')
_INNER_LINES = re.compile(rb"\n%b.*+(?:\n%b.*+)*+" % ((_INNER_LINE.pattern.encode(),) * 2), re.MULTILINE)
# Surely JSON: a bracket before a time or a capital may be a logger's margin.
_RUN_LINE = rb'[ \t]*+(?:(?:["{}\],]|\[(?![A-Z ]|\d\d:|\d{4})).*+|(?:-?\d{1,30}+|true|false|null),?\r?|\r?)\n'
# By a document's first line. A run stops at a bracket alone that may end the document or begin the next.
_RUNS = {
    "{": re.compile(rb"(?:(?!\}\s|(?<![\[,]\n)\{\s)%b)*+" % _RUN_LINE),
    "[": re.compile(rb"(?:(?!\]\s|(?<![\[,]\n)\[\s)%b)*+" % _RUN_LINE),
    "": re.compile(rb"(?:%b)*+" % _RUN_LINE),
}
_RUN_LINES = 1024
_FOREIGN_LINE = re.compile(rb'\n(?:[^"{}\[\],\d\s-]|\{\s)')


class JsonBlock(Block):
    limit = limits.JSON_BYTES
    what = "JSON document"
    keeps_spaces = True

    def __init__(self, line_number: int, first_line: str) -> None:
        super().__init__(line_number, first_line.strip())
        self._opener = first_line.rstrip()[:2]
        self._depth, self._values = 0, count_values(first_line)
        self._lines_to_take_singly = 0
        self._has_ended = False
        self._too_deep: ValueError | None = None
        self._awaits_value = self._opener == "["
        self.is_refused = False  # over the limit: its remaining lines are passed over
        self._follow(first_line)

    @staticmethod
    def starts(line: str) -> bool:
        return _START.match(line) is not None

    @property
    def is_closed(self) -> bool:
        return self._depth <= 0 or self._has_ended

    @property
    def excess(self) -> str | None:
        if self._values > limits.JSON_VALUES:
            return f"a JSON document holds over {limits.JSON_VALUES:,} values"
        return super().excess

    def _follow(self, line: str) -> None:
        if "{" in line or "}" in line or "[" in line or "]" in line:
            try:
                self._depth = depth_after(line, self._depth)
            except ValueError as error:
                self._too_deep = error

    def add(self, line: str) -> bool:
        self._awaits_value = line[line.rfind("\n") + 1 :].rstrip()[-1:] in "[,"
        if not self.is_refused:
            self._values += count_values(line)
            super().add(line)
        return True

    def take(self, line: str) -> bool:
        if self._opener == "{" and _INNER_LINE.match(line):
            return self.add(line)
        line = line.rstrip()
        # Indentation is all that shows where a cut document gives way to the next one.
        is_next_document = line in ("[", "{") and line == self._opener and not self._awaits_value
        if is_next_document or not _LINE.match(line.lstrip()):
            return False
        self._follow(line)
        self._has_ended = self._opener + line in ("[]", "{}")
        return self.add(line)

    def absorb(self, lines: list[bytes], start: int, snapshot: OpenSnapshot) -> int:
        """Take a run of lines at once, unless the document may end inside it."""
        if self._lines_to_take_singly:
            self._lines_to_take_singly -= 1
            return 0
        if snapshot.context.margin:
            return 0
        before = b",\n" if self._awaits_value else b":\n"
        window = before + b"\n".join([*lines[start : start + _RUN_LINES], b""])
        run = _RUNS.get(self._opener, _RUNS[""]).match(window, len(before))
        if not run or not (taken := run[0].count(b"\n")):
            self._lines_to_take_singly = _RUN_LINES // 16
            return 0
        if not self._take_run(run[0][:-1]):
            self._lines_to_take_singly = taken
            return 0
        return taken

    def _take_run(self, lines: bytes) -> bool:
        outer = _INNER_LINES.sub(b"", b"\n" + lines) if self._opener == "{" else lines
        if (depth := depth_inside(outer, self._depth)) is None:
            return False
        self._depth = depth
        return self.add(lines.decode(errors="replace"))

    def skip(self, lines: bytes) -> bool:
        """Pass over many lines of a refused document at once, if all of them seem to be its own."""
        return self.is_refused and not _FOREIGN_LINE.search(b"\n" + lines) and self._take_run(lines)

    def refuse(self) -> None:
        self.is_refused, self.lines, self.size, self._values = True, [], 0, 0

    def is_ready(self, quiet: bool) -> bool:
        return False

    def read(self, snapshot: OpenSnapshot) -> Iterator[Found]:
        # A bracket alone on its line is likelier from a script than from a document.
        if self.is_refused or not (self.is_closed or any('"' in line for line in self.lines)):
            return
        source, self.lines = "\n".join(self.lines), []
        try:
            if self._too_deep:
                raise self._too_deep
            documents = decode_lazily(source, _SLURM_LISTS)
        except ValueError as error:
            cause = error if self._depth <= 0 or self._too_deep else "it is cut short"
            yield from (item for item in salvage(source, snapshot.date) if not isinstance(item, Problem))
            raise ValueError(f"a JSON document cannot be read: {cause}") from None
        del source
        for document in documents:
            if isinstance(document, dict) and _is_from_slurm(document):
                yield from _slurm_document(document, snapshot)
            else:
                yield from _catalog_document(document, snapshot)


def _catalog_document(document: object, snapshot: OpenSnapshot) -> Iterator[Found]:
    yield from snapshot.end(keeps_date=True)
    found = list(status_records(document if isinstance(document, list) else [document], snapshot.date))
    yield from found
    # A manager's own reply has no address, and says nothing of other managers.
    from_manager = any(isinstance(item, Manager) and item.address is None for item in found)
    if isinstance(document, list) and (found or not document) and not from_manager:
        snapshot.recognised = True
        if not any(isinstance(item, Problem) for item in found):
            yield SnapshotEnd(Coverage.CATALOG, snapshot.context.time)


_SLURM_LISTS = ("jobs", "nodes", "sinfo")


def _is_from_slurm(document: dict[str, Any]) -> bool:
    return any(isinstance(document.get(key), list) for key in _SLURM_LISTS) or _is_from_sdiag(document)


def _is_from_sdiag(document: dict[str, Any]) -> bool:
    return "statistics" in document and ("meta" in document or "req_time" in members(document, "statistics"))


def _slurm_document(document: dict[str, Any], snapshot: OpenSnapshot) -> Iterator[Found]:
    times = JsonTimes(snapshot.zone, snapshot.date)
    times.now = times.now or times(document.get("last_update"))
    if isinstance(document.get("jobs"), list):
        yield from _jobs(document, snapshot, times)
    elif _is_from_sdiag(document):
        yield scheduler_from_json(members(document, "statistics"), times)
    else:
        yield from _nodes(document, snapshot, times)
    yield from snapshot.note_unread_time(times.unread)


def _jobs(document: dict[str, Any], snapshot: OpenSnapshot, times: JsonTimes) -> Iterator[Found]:
    jobs = objects(document["jobs"])
    first = next(jobs, None)
    jobs = chain([] if first is None else [first], jobs)
    if _is_from_accounting(document) or (first and is_attempt(first)):
        if document.get("errors") and first is None:
            raise ValueError("sacct's JSON has errors in place of jobs")
        yield from _attempts(jobs, snapshot, times)
    else:
        yield from _queue(document, jobs, snapshot, times)


def _is_from_accounting(document: dict[str, Any]) -> bool:
    """An empty list from accounting must not pass for an empty queue."""
    plugin = text(members(members(document, "meta"), "plugin").get("type")) or ""
    is_sacct = any(word.endswith("sacct") for word in _command(document)[:1])
    return is_sacct or plugin.startswith(("openapi/db", "openapi/slurmdbd"))


def _attempts(jobs: Iterable[dict[str, Any]], snapshot: OpenSnapshot, times: JsonTimes) -> Iterator[Found]:
    buffer = RowBuffer()
    snapshot.recognised = True
    snapshot.headers |= {"sacct --json"}
    for fields in jobs:
        try:
            buffer.add(attempt_from_json(fields, times), text(fields.get("cluster")))
        except ValueError as error:
            yield Problem.of(error)
        yield from buffer.flush_oldest(snapshot)
    yield from buffer.flush(snapshot)


def _queue(
    document: dict[str, Any], jobs: Iterable[dict[str, Any]], snapshot: OpenSnapshot, times: JsonTimes
) -> Iterator[Found]:
    yield from snapshot.end(keeps_date=True)
    # With the controller down, Slurm exits 0 and prints an empty list with errors or with no time.
    is_undated = "last_update" in document and not times(document["last_update"])
    if document.get("errors") or (not document["jobs"] and is_undated):
        yield from snapshot.end(Coverage.FAILED)
        return
    snapshot.recognised, snapshot.context.broken = True, False
    for fields in jobs:
        try:
            job = job_from_json(fields, times)
        except ValueError as error:
            snapshot.context.broken = True
            yield Problem.of(error)
            continue
        if len(snapshot.submissions) < 2:
            snapshot.submissions.add(job.array.job_id if job.array else job.het_job_id or job.job_id)
        yield job
    if any(re.match(r"\d|-j|--job", word) for word in _command(document)):
        yield from snapshot.end(Coverage.PAGE)
    else:
        yield from snapshot.end(Coverage.ONE_JOB if len(snapshot.submissions) == 1 else Coverage.QUEUE)


def _nodes(document: dict[str, Any], snapshot: OpenSnapshot, times: JsonTimes) -> Iterator[Found]:
    is_sinfo = isinstance(document.get("sinfo"), list)
    names: set[str] = set()  # sinfo has a node once for each of its partitions
    snapshot.recognised |= "meta" in document and not document.get("errors")
    for fields in objects(document["sinfo" if is_sinfo else "nodes"]):
        try:
            for node in nodes_from_sinfo(fields, times) if is_sinfo else [node_from_json(fields, times)]:
                if node.name not in names:
                    names.add(node.name)
                    yield node
        except ValueError as error:
            yield Problem.of(error)


def _command(document: dict[str, Any]) -> list[str]:
    command = members(document, "meta").get("command")
    return [str(word) for word in command] if isinstance(command, list) else []

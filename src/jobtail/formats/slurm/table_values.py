"""Values as they stand in the tables of squeue, sacct and sinfo."""

import re
from collections.abc import Collection
from functools import lru_cache

from msgspec import Struct

from jobtail.formats.slurm import values
from jobtail.formats.tables import pattern
from jobtail.formats.zones import Zone
from jobtail.model.records import ArrayPart

JOB_ID = pattern(r"\d{1,12}(?:[_+.][^\s|]*)?")
NAME = pattern(r"[^\s|,;]+")
NUMBER = pattern(r"(?:\d[\d.-]*[KMGTP?]?\+?|N/A|n/a|\*)?")
DURATION = pattern(r"\d[\d:.-]*\+?|[A-Z][A-Za-z_/]*\+?|")
_WORD_WITH_A_DIGIT = r"[^\s|\d]*+\d[^\s|]*+"
TIME = pattern(
    rf"{_WORD_WITH_A_DIGIT}(?: {{1,2}}[^\s|]++){{0,5}}"
    rf"|[A-Z][a-z]{{1,7}}(?: {{1,2}}{_WORD_WITH_A_DIGIT}| [A-Z][a-z]{{2}}){{1,5}}|Unknown|None|NONE|N/A"
)
HOSTS = pattern(r"(?:[\w.\[\]][\w.,\[\]-]*\+?|\(null\)|None assi?g?n?e?d?\+?|n/a)?")
RESOURCES = pattern(r"(?:[a-z][\w/:.=,()*+?-]*|\(null\)|N/A)?")

_ID = re.compile(r"(\d{1,12})(?:_(\d{1,10})|_\[([^\]]*)(\])?|\+(\d{1,4}))?", re.ASCII)
_FIRST_TASK = re.compile(r"(\d+)-[\d:]*")
_SHORTEST_FULL_ID = 7


class Row(Struct):
    """A row's cells by their fields' names. `cut` has those that may be only the beginning of a value."""

    whole: dict[str, str]
    cut: dict[str, str]


class TableJobId(Struct, frozen=True):
    job_id: str
    array: ArrayPart | None = None
    het_job_id: str | None = None


def read_table_id(text: str, is_cut: bool, raw_id: str | None = None) -> TableJobId:
    """Read "123", "123_4", "123_[4-9%2]" or "123+1".

    Tables seldom show a task's own number, and without it the task goes by "123_4". The parts of a
    heterogeneous job have consecutive numbers.
    """
    match = _ID.fullmatch(text)
    if not match or (
        is_cut and match[3] is None and not (text.isdecimal() and len(text) >= _SHORTEST_FULL_ID)
    ):
        fault = "fills its column and may be cut; widen the column" if is_cut else "is not a job id"
        raise ValueError(f"{text[:40]!r} {fault}")
    number, task, tasks, closed, offset = match.groups()
    if task:
        array = values.array_part(number, task)
        return TableJobId(raw_id or (text if array.count else number), array)
    if tasks is not None:
        return TableJobId(raw_id or number, values.array_part(number, tasks if closed else cut_tasks(tasks)))
    if offset:
        return TableJobId(raw_id or str(int(number) + int(offset)), None, number)
    return TableJobId(number)


def cut_tasks(text: str) -> str:
    """The beginning of a task list, spelt as Slurm spells one that it has cut itself."""
    if "%" in text:
        return text
    if "," not in text and (first := _FIRST_TASK.fullmatch(text)):
        return f"{first[1]},..."
    return f"{text}..."


@lru_cache(maxsize=1024)
def completed(beginning: str, words: Collection[str]) -> str:
    """The known word that begins with this cut value, if there is only one."""
    found = [word for word in words if word.startswith(beginning)]
    if beginning in words or len(found) == 1:
        return min(found, key=len)
    raise ValueError(f"{beginning!r} is too little to tell the state by; widen the column")


class Times:
    """Reads a row's times, and keeps one that was printed in a form that gives no certain date."""

    def __init__(self, row: Row, zone: Zone, now: int | None) -> None:
        self._cells, self._zone, self._now = row.whole, zone, now
        self.unread: str | None = None

    def __call__(self, name: str) -> int | None:
        text = self._cells.get(name, "")
        found = values.instant(text, self._zone, self._now)
        if found is None and values.is_unread_time(text):
            self.unread = text
        return found

"""Reads single values as Slurm prints them. They repeat from job to job, so most readers here cache."""

import re
from datetime import datetime
from functools import lru_cache
from sys import intern

from jobtail.formats.zones import Zone
from jobtail.model.limits import LARGEST_NUMBER
from jobtail.model.records import ArrayPart
from jobtail.model.tasks import TaskSet

_ABSENT = frozenset({"", "(null)", "N/A", "None assigned"})
_SIZE = re.compile(r"(\d{1,20}(?:\.\d{1,9})?)([KMGTP]?)", re.ASCII)
_DURATION = re.compile(r"(?:(\d{1,6})-(?=\d+:\d+:))?(?:(\d{1,6}):)?(\d\d?):(\d\d)(?:\.\d+)?", re.ASCII)
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d", re.ASCII)
# A site's own SLURM_TIME_FORMAT can be read if it has the year, and leaves no doubt which is the month.
_OWN_TIME = re.compile(
    r"(?:[A-Za-z]{3},? )?(?:(?P<y>\d{4})[-/.]?(?P<m>\d\d)[-/.]?(?P<d>\d\d)"
    r"|(?P<day>\d\d?)[-/ ](?P<month>[A-Za-z]{3})[-/ ](?P<year>\d{4})|(?P<mon>[A-Za-z]{3}) +(?P<mday>\d\d?))"
    r"[-T_ ]?(?P<clock>\d\d:\d\d(?::\d\d)?|\d{6})(?(mon) (?P<last>\d{4}))"
    r"(?: ?(?P<offset>Z|UTC|GMT|[+-]\d\d:?\d\d))?",
    re.ASCII,
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
NO_TIMES = frozenset({"", "Unknown", "None", "N/A", "NONE", "n/a"})
_EXIT_CODE = re.compile(r"\d{1,10}:\d{1,3}", re.ASCII)
_STATE = re.compile(r"[A-Z][A-Z0-9_]{1,39}")
_GRES_COUNT = re.compile(r"(?::\d{1,9})?\(CNT:(\d{1,9})\)", re.ASCII)
_GRES_INDEXES = re.compile(r"(?<![^,])(gpu(?::\d*+[^:,()]++)?)\(IDX:([^()]*+)\)", re.ASCII)
_GRES_DETAIL = re.compile(r"\([^()]*\)")
# Some old releases give the number of the GPU plugin in place of its name.
_GRES_GPU = re.compile(r"(?:gres[:/])?(?:gpu|7696487)(?::(?!\d+$)[^:=]+)?(?:[:=](\d{1,9}))?", re.ASCII)
_LARGEST_COUNT = 2**32 - 3
_MOST_GPUS = 2**24
_NO_TRES = (None, None, None, None)
# Slurm writes "no value" and "infinite" as the two highest numbers of a field's width.
NO_VALUES = frozenset({2**32 - 2, 2**32 - 1, 2**64 - 2, 2**64 - 1})
_NO_SMALL_VALUES = frozenset({2**16 - 2, 2**16 - 1})
# The same numbers as seconds or minutes are spelt 49710-06:28:14 and 2982616-04:14:00.
_ENDLESS_SECONDS = 2**32 - 60
_LOST_TASKS = frozenset({"N/A", "4294967294", "4294967295"})

# What a live reader leaves in place of the secret that it has Slurm print after each time.
# No user's text can hold it: Slurm's strings end at the first NUL.
MARK = "\0"
_SLICE_BYTES = 25_000


@lru_cache(maxsize=8192)
def optional(text: str | None) -> str | None:
    """Interned, as many jobs share it. None for Slurm's placeholders, such as "(null)"."""
    return None if text is None or text in _ABSENT else intern(text)


@lru_cache(maxsize=1024)
def shared(text: str) -> str:
    """One copy of a name or folder that neighbouring jobs share. Interning would cost more than it saves."""
    return text


def path(text: str | None) -> str | None:
    return None if text is None or text in _ABSENT else shared(text)


@lru_cache(maxsize=256)
def state(text: str) -> str:
    if not _STATE.fullmatch(text):
        raise ValueError(f"{text[:40]!r} is not a job state")
    return intern(text)


@lru_cache(maxsize=4096)
def count(text: str | None) -> int | None:
    """A number, or the low end of a range such as "2-4". Big ones come as "1.50K"."""
    number = amount(text)
    return None if number is None or number > _LARGEST_COUNT else number


def small_count(text: str | None) -> int | None:
    """A count that Slurm holds in 16 bits, such as a job's restarts or a node's CPUs."""
    number = count(text)
    return None if number in _NO_SMALL_VALUES else number


def amount(text: str | None, default_unit: str = "") -> int | None:
    """Like a count, but it may be as large as a number of bytes."""
    match = _SIZE.match(text or "")
    if not match or match.string.startswith("?", match.end()):  # "16?" is 2**64 bytes, Slurm's "no value"
        return None
    number, unit = match[1], match[2] or default_unit
    if len(number) > 9 and "." not in number and (len(number) > 18 or int(number) in NO_VALUES):
        return None
    scale = 1 << 10 * ("KMGTP".index(unit) + 1) if unit else 1
    scaled = int(float(number) * scale) if "." in number else int(number) * scale
    return scaled if scaled <= LARGEST_NUMBER else None


def size(text: str | None) -> int | None:
    """Bytes in "6.5G". Zero is Slurm's "all of it" or "not measured", so it is unknown."""
    return amount(text, "M") or None


def epoch(text: str) -> int | None:
    """A time printed as Unix seconds."""
    seconds = int(text) if text.isdecimal() and len(text) < 12 else None
    return None if seconds in NO_VALUES else seconds


@lru_cache(maxsize=4096)
def duration(text: str | None) -> int | None:
    """Seconds in "1-02:03:04". UNLIMITED, Partition_Limit and INVALID are unknown."""
    match = _DURATION.fullmatch(text or "")
    if not match:
        return None
    days, hours, minutes, seconds = match.groups("0")
    total = ((int(days) * 24 + int(hours)) * 60 + int(minutes)) * 60 + int(seconds)
    return total if total < _ENDLESS_SECONDS else None


def exact_duration(text: str) -> float | None:
    """Like a duration, with the thousandths that CPU times under an hour have."""
    seconds, thousandths = duration(text), text.partition(".")[2][:3]
    return None if seconds is None else seconds + float(f"0.{thousandths}0")


def instant(text: str, zone: Zone, now: int | None = None) -> int | None:
    """Unix seconds. Unknown, None and the relative forms, which lack the day, are unknown."""
    length = len(text)
    if length < 9:
        return None
    if length < 12:
        return epoch(text.removesuffix(MARK))
    # The 32-bit "no value" is a moment of 2106-02-07 in UTC.
    if _ISO_TIME.fullmatch(text):
        return zone.seconds(text, now) if text < "2106-02-06" else None
    return _own_time(text, zone, now)


def _own_time(text: str, zone: Zone, now: int | None) -> int | None:
    if not (match := _OWN_TIME.fullmatch(text)):
        return None
    try:
        month = match["m"] or _MONTHS.index((match["month"] or match["mon"]).lower()) + 1
        year, day = match["y"] or match["year"] or match["last"], match["d"] or match["day"] or match["mday"]
        offset = "Z" if match["offset"] in ("UTC", "GMT") else match["offset"] or ""
        wall = datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{match['clock']}{offset}")
    except ValueError:
        return None
    if not 1970 < wall.year < 2106:
        return None
    return int(wall.timestamp()) if wall.tzinfo else zone.seconds(wall.isoformat(), now)


def is_unread_time(text: str) -> bool:
    """Whether a time that came out as unknown was in fact printed, in a form that cannot be read."""
    is_seconds = text.isdecimal() and (9 <= len(text) < 12 or text == "0" or amount(text) is None)
    return text not in NO_TIMES and not is_seconds and not _ISO_TIME.fullmatch(text)


@lru_cache(maxsize=1024)
def exit_code(text: str | None) -> str | None:
    """Slurm's "exit:signal", from that or from the raw wait status that older tools print."""
    if text is None:
        return None
    if _EXIT_CODE.fullmatch(text):
        return None if int(text.partition(":")[0]) in NO_VALUES else intern(text)
    if not text.isdecimal() or len(text) > 10 or int(text) >= 0xFFFFFFFE:
        return None
    status = int(text)
    return f"0:{status & 0x7F}" if status & 0x7F else f"{status >> 8 & 0xFF}:0"


@lru_cache(maxsize=4096)
def tres(text: str | None) -> tuple[int | None, int | None, int | None, int | None]:
    """CPUs, GPUs, memory and nodes in "cpu=4,mem=16G,node=1,gres/gpu=1"."""
    if not text or "=" not in text:
        return _NO_TRES
    amounts = {key: value for key, _, value in (item.partition("=") for item in text.split(","))}
    gpus = count(amounts.get("gres/gpu"))
    if gpus is None:
        typed = [count(value) or 0 for key, value in amounts.items() if key.startswith("gres/gpu:")]
        gpus = sum(typed) if typed else None
    return count(amounts.get("cpu")), gpus, size(amounts.get("mem")), count(amounts.get("node"))


@lru_cache(maxsize=1024)
def gres_gpus(text: str | None) -> int:
    """GPUs in a request such as "gres/gpu:a100:2,tmp:1G"; a bare "gpu" is one."""
    # "(null)" stands where the type would, and "(CNT:3)" where the count would.
    text = _GRES_COUNT.sub(r":\1", (text or "").replace(":(null)", ""))
    text = _GRES_INDEXES.sub(lambda found: f"{found[1]}:{_index_count(found[2])}", text)
    items = _GRES_DETAIL.sub("", text).replace(":no_consume", "").split(",")
    return min(sum(int(match[1] or 1) for match in map(_GRES_GPU.fullmatch, items) if match), _MOST_GPUS)


def _index_count(text: str) -> int:
    """Before 20.02, a job's GPUs are listed and not counted: "gpu(IDX:0-1,3)"."""
    spans = re.findall(r"(\d{1,6})(?:-(\d{1,6}))?", text, re.ASCII)
    return min(sum(max(int(last or first) - int(first) + 1, 0) for first, last in spans), _MOST_GPUS)


def requested_gpus(
    per_job: str | None,
    per_node: str | None,
    nodes: int | None,
    per_task: str | None = None,
    tasks: int | None = None,
    per_socket: str | None = None,
    sockets_per_node: int | None = None,
) -> int:
    """For clusters that leave GPUs out of TRES."""
    on_a_node = gres_gpus(per_node) or gres_gpus(per_socket) * (sockets_per_node or 1)
    return gres_gpus(per_job) or on_a_node * (nodes or 1) or gres_gpus(per_task) * (tasks or nodes or 1)


def throttle(tasks: str | None) -> int | None:
    """The limit in "3-5%2"."""
    return count((tasks or "").partition("%")[2]) or None


def release(text: str) -> tuple[int, int]:
    """Of "slurm-wlm 24.11.5", (24, 11). It is (0, 0) if there is none."""
    found = re.search(r"(\d\d)\.(\d\d)\.", text, re.ASCII)
    return (int(found[1]), int(found[2])) if found else (0, 0)


def array_part(array_job_id: str, text: str, throttled: bool = False) -> ArrayPart:
    """Read ArrayTaskId: "7", "3-5%2" or "1,4,9,1...".

    Waiting tasks that are cancelled by name or by user lose their list. They give a part with no tasks.
    """
    if len(text) < 7 and text.isdecimal() and array_job_id.isdecimal():
        return ArrayPart(intern(array_job_id), intern(str(int(text))), 1, throttled)
    tasks, percent, _ = text.partition("%")
    if tasks in _LOST_TASKS and array_job_id.isdecimal():
        return ArrayPart(intern(array_job_id), "", 0, throttled or bool(percent))
    cut = tasks.endswith("...")
    if cut:
        tasks = tasks.rpartition(",")[0]  # the last number may have lost digits
    known = TaskSet.parse(tasks)
    if not known or not array_job_id.isdecimal():
        raise ValueError(f"{text[:40]!r} names no array task")
    return ArrayPart(intern(array_job_id), intern(str(known)), len(known), throttled or bool(percent), cut)


def split_quickly(text: bytes, separator: bytes) -> list[bytes]:
    """From 30,000 bytes on, split() prepares its search anew for each piece, at 4 times the cost."""
    pieces, start = [], 0
    while (cut := text.find(separator, start + _SLICE_BYTES)) > 0:
        pieces += text[start:cut].split(separator)
        start = cut + len(separator)
    return pieces + text[start:].split(separator)

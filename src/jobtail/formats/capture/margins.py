"""What pasting or logging puts before each line: quote marks, bold marks, or a time.

A margin is believed once a known form starts behind it. From then on it is taken off every line that
has it, until a known form starts without it.
"""

import re

from msgspec import Struct

from jobtail.formats.slurm.job_text import FREE_TEXT

_USERS_TEXT = ("JobId=", *FREE_TEXT)
_CLOCK = r"\d\d:\d\d:\d\d"
_FRACTION = r"(?:[.,]\d{1,9})?"
_TIME = (
    rf"\[?(?P<time>[A-Z][a-z]{{2}} \d{{4}}-\d\d-\d\d {_CLOCK} [A-Z]{{1,5}}"
    rf"|\d{{4}}[-/]\d\d[-/]\d\d[T _]{_CLOCK}{_FRACTION}(?:Z| ?[+-]\d\d:?\d\d)?"
    rf"|(?:[A-Z][a-z]{{2}} ){{1,2}}[ \d]?\d {_CLOCK}{_FRACTION}(?: [A-Z]{{2,5}})??(?: 20\d\d)?"
    rf"|[12]\d{{9}}{_FRACTION}|{_CLOCK}{_FRACTION})\]?:?"
)
_KINDS = {
    "quote": re.compile(r"[ \t]*+(?:[>#] ?)++"),
    "journal": re.compile(rf"{_TIME} [\w.-]++ (?P<writer>[\w.@/()-]++)(?:\[\d++\])?:(?: |$)", re.ASCII),
    "uptime": re.compile(
        r"\[ *+\d++\.\d{6}\] [\w.-]++ (?P<writer>[\w.@/()-]++)(?:\[\d++\])?:(?: |$)", re.ASCII
    ),
    "logger": re.compile(rf"{_TIME}(?: +(?:[-|:]|\[?INFO\]?:?)){{1,3}}(?: |$)", re.ASCII),
    "time": re.compile(rf"{_TIME}(?:[ \t]|$)", re.ASCII),
}
_MAY_HAVE_ONE = re.compile(r"[ \t]*+[>#]|\[|\d{2,10}+[-/:. ]|[A-Z][a-z]{2} ")
_BOLD = re.compile(r"([ \t]*+)\*\*(?!\*)(.*)")
_BOLD_FIELD = re.compile(r"(?:(?<!\S)|(?<==))\*\*([\w/:=.-]++)\*\*")
_FRACTIONS = re.compile(r"[.,]\d+")


class Margin(Struct, array_like=True, frozen=True):
    kind: str
    time: str = ""  # as it was printed, to the second
    writer: str = ""  # the program that a journal names


def split(line: str, kind: str) -> tuple[Margin, str] | None:
    """The line's margin of that kind, and the rest of it."""
    match = _KINDS[kind].match(line)
    if not match:
        return None
    parts = match.groupdict()
    return Margin(kind, _FRACTIONS.sub("", parts.get("time", "")), parts.get("writer", "")), line[
        match.end() :
    ]


def candidates(line: str) -> list[tuple[Margin, str]]:
    if not _MAY_HAVE_ONE.match(line):
        return []
    return [found for kind in _KINDS if (found := split(line, kind))]


def without_bold(line: str) -> str:
    """People make single fields and lines bold, and whole records, which end with their output's path."""
    if "=" in line and not line.lstrip(" \t*").startswith(_USERS_TEXT):
        line = _BOLD_FIELD.sub(r"\1", line)
    match = _BOLD.fullmatch(line)
    if not match:
        return line.rstrip().removesuffix("**") if line.lstrip().startswith("StdOut=") else line
    text = match[2]
    if text.rstrip().endswith("**"):
        return match[1] + text.rstrip()[:-2]
    return match[1] + text.replace("**", "", 1)

"""What pasting, logging or a web page adds to a line.

A margin is what stands before each line: quote marks, or a logger's time. It is believed once a known form
starts behind it, and is then taken off every line until a known form starts without it. HTML is reduced to
the lines that a browser would show.
"""

import html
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


def split_margin(line: str, kind: str) -> tuple[Margin, str] | None:
    """The line's margin of that kind, and the rest of it."""
    match = _KINDS[kind].match(line)
    if not match:
        return None
    parts = match.groupdict()
    margin = Margin(kind, _FRACTIONS.sub("", parts.get("time", "")), parts.get("writer", ""))
    return margin, line[match.end() :]


def possible_margins(line: str) -> list[tuple[Margin, str]]:
    if not _MAY_HAVE_ONE.match(line):
        return []
    return [found for kind in _KINDS if (found := split_margin(line, kind))]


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


_OPENS_PAGE = re.compile(
    r"<(?:!doctype html|html|head|script|style|body|pre|div|table|center|code|tt|span|h[1-6]|p|br)\b[^<>]*>",
    re.IGNORECASE,
)
_LINE_BREAK = re.compile(r"</?(?:br|p|pre|div|tr|table|li|h[1-6]|title|body|html)\b[^<>]*>", re.IGNORECASE)
_CELL_END = re.compile(r"</t[dh]>", re.IGNORECASE)
_TAG = re.compile(r"<[/!]?[A-Za-z-][^<>]*>")
_SCRIPT_EDGE = re.compile(r"<(/?)(?:script|style)\b[^<>]*>", re.IGNORECASE)
_LAST_BREAK = re.compile(r"<br ?/?>$", re.IGNORECASE)


def opens_page(line: str) -> bool:
    """Only a tag at the edge of a line counts: one inside is likelier part of a job's name."""
    return _OPENS_PAGE.match(line) is not None or (line[:6] == "JobId=" and bool(_LAST_BREAK.search(line)))


def without_scripts(line: str, in_script: bool) -> tuple[str, bool]:
    """What lies outside scripts and styles, and whether the line ends inside one."""
    first, *rest = _SCRIPT_EDGE.split(line)
    kept = [] if in_script else [first]
    for closes, text in zip(rest[::2], rest[1::2], strict=True):
        in_script = not closes
        kept.append(text if closes else "")
    return "".join(kept), in_script


def visible_lines(line: str) -> list[str]:
    """Spaces are kept, as a table in <pre> needs them."""
    pieces = _LINE_BREAK.split(line)
    shown = [html.unescape(_TAG.sub("", _CELL_END.sub("\t", piece))) for piece in pieces]
    shown = [text if " JobName=" in text else text.replace("\xa0", " ") for text in shown]
    if len(shown) == 1:
        return shown if shown[0].strip() or not line.strip() else []
    # Two breaks in a row are a blank line; a break at the edge is only the source's own line end.
    return [text for index, text in enumerate(shown) if text.strip() or 0 < index < len(shown) - 1]

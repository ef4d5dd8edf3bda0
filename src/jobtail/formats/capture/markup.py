"""HTML to the lines that a browser would show, one line of the source at a time."""

import html
import re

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

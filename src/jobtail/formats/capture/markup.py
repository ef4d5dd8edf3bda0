"""HTML to the lines that a browser would show, one line of the source at a time."""

import html
import re

_OPENS_PAGE = re.compile(
    r"<(?:!doctype html|html|head|body|pre|div|table|center|code|tt|span|h[1-6]|p|br)\b[^<>]*>", re.IGNORECASE
)
_LINE_BREAK = re.compile(r"</?(?:br|p|pre|div|tr|table|li|h[1-6]|title|body|html)\b[^<>]*>", re.IGNORECASE)
_CELL_END = re.compile(r"</t[dh]>", re.IGNORECASE)
_TAG = re.compile(r"<[/!]?[A-Za-z-][^<>]*>")
_LAST_BREAK = re.compile(r"<br ?/?>$", re.IGNORECASE)


def opens_page(line: str) -> bool:
    """Only a tag at the edge of a line counts: one inside is likelier part of a job's name."""
    return _OPENS_PAGE.match(line) is not None or (line[:6] == "JobId=" and bool(_LAST_BREAK.search(line)))


def visible_lines(line: str) -> list[str]:
    pieces = _LINE_BREAK.split(line)
    shown = [html.unescape(_TAG.sub("", _CELL_END.sub("\t", piece))).strip() for piece in pieces]
    if len(shown) == 1:
        return shown if shown[0] or not line else []
    # Two breaks in a row are a blank line; a break at the edge is only the source's own line end.
    return [text for index, text in enumerate(shown) if text or 0 < index < len(shown) - 1]

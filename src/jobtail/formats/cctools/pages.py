"""Status as people copy it: pages of keys and values, and the plain table."""

import html
import re

from jobtail.formats.cctools.status import KEYS, TIMERS, status_record
from jobtail.model.records import Factory, Manager

_PAIR = re.compile(r"([a-z][a-z_]{2,40})[ \t]+(\S.*)")
_OTHER_PAIR = re.compile(r"[a-z][a-z0-9_]{1,40}(?:[ \t]|$)")
_HTML_KEY = re.compile(r"<td[^<>]*><b>([^<>]*)</b>")
_HTML_VALUE = re.compile(r"<td[^<>]*>(.*)")
_TABLE_COLUMNS = ["PROJECT", "HOST", "PORT", "WAITING", "RUNNING", "COMPLETE", "WORKERS"]

_IDENTITY = frozenset({"type", "project", "owner", "name", "address", "port", "starttime", "lastheardfrom"})
_LEAN = _IDENTITY | {"tasks_waiting", "tasks_running", "tasks_complete", "workers"}
_ONLY_IN_FULL = frozenset(
    {"time_when_started", "time_workers_execute", *TIMERS}
    | {f"workers_{what}" for what in ("joined", "removed", "released", "idled_out", "able")}
    | {f"tasks_{what}" for what in ("done", "dispatched", "failed", "cancelled", "exhausted_attempts")}
)
_FULL = _LEAN | _ONLY_IN_FULL | {"tasks_on_workers"}


def page_pairs(line: str) -> list[tuple[str, str]] | None:
    """The pairs in a Markdown row or a `key value` line; None if the line is neither."""
    if line.startswith("|"):
        if not line.endswith("|"):
            return []  # cut short
        # Pages joined without a newline put two rows on one line.
        cells = (row.partition("|") for row in line[1:-1].split("||"))
        pairs = [(key.strip(" \t*`").replace("\\_", "_"), value.strip()) for key, _, value in cells]
        return [(key, value.replace("\\_", "_").replace("\\|", "|")) for key, value in pairs if key in KEYS]
    match = _PAIR.fullmatch(line)
    return [(match[1], match[2])] if match and match[1] in KEYS else None


def html_key(line: str) -> str | None:
    """The catalog's detail page has a key's cell on one line, and its value's on the next."""
    match = _HTML_KEY.fullmatch(line.removesuffix("</td>"))
    return match[1] if match else None


def html_value(line: str) -> str | None:
    """The catalog neither closes the cell nor escapes it. A browser's saved copy does both."""
    match = _HTML_VALUE.fullmatch(line)
    if not match:
        return None
    value, closed, _ = match[1].partition("</td>")
    return html.unescape(value) if closed else value


def is_full_page(fields: dict[str, str]) -> bool:
    """Whether every key that an event can depend on has arrived. Their order means nothing."""
    return fields.keys() >= _FULL and ("workers_fast_aborted" in fields or "workers_slow" in fields)


def is_short_page(fields: dict[str, str]) -> bool:
    """Whether a page is complete although it lacks the full keys: a lean record, or another service's."""
    is_manager = fields.get("type", "wq_master") in ("wq_master", "wq_manager", "vine_manager")
    return fields.keys().isdisjoint(_ONLY_IN_FULL) and (fields.keys() >= _LEAN or not is_manager)


def page_record(fields: dict[str, str], now: int | None) -> Manager | Factory | None:
    if not fields.keys().isdisjoint(_ONLY_IN_FULL) and not fields.keys() >= {"port", "starttime", "owner"}:
        raise ValueError("a status page is cut short: it lacks port, starttime or owner")
    return status_record(fields, now)


def is_table_header(line: str) -> bool:
    return line.startswith("PROJECT") and line.split() == _TABLE_COLUMNS


def table_row(line: str, now: int | None) -> Manager | Factory | None:
    """A row under that header. The project may hold spaces, so it is read from the right."""
    cells = line.rsplit(None, 6)
    if len(cells) != 7 or not all(cell.isdecimal() and len(cell) < 19 for cell in cells[2:]):
        return None
    keys = ("project", "name", "port", "tasks_waiting", "tasks_running", "tasks_done", "workers")
    return status_record(dict(zip(keys, cells, strict=True)), now)


def is_other_pair(line: str) -> bool:
    """A `key value` line whose key is not read, or one whose value is empty."""
    return _OTHER_PAIR.match(line) is not None and "scontrol" not in line and not line.startswith("captured ")

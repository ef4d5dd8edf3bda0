"""A manager's performance log: a header, and then a row of its counters whenever they change.

A row holds nearly what a catalog record holds, so it is read as one, of a manager with no name. The
columns differ between versions, and are always taken from the header.
"""

import re

from jobtail.formats.cctools.status import read_figures
from jobtail.model.records import Manager

_HEADER = re.compile(r"(?:# ?)?(timestamp(?:[ \t]+\w{1,60}){8,200})", re.ASCII)
_ROW = re.compile(r"\d{16}(?:[ \t]+-?\d{1,20}){8}", re.ASCII)
# Columns that a catalog record has under another key.
_KEYS = {
    **{f"time_execute{part}": f"time_workers_execute{part}" for part in ("", "_good", "_exhaustion")},
    **{
        f"{column}_{resource}": f"{resource}_{key}"
        for column, key in (("total", "total"), ("committed", "inuse"), ("max", "largest"))
        for resource in ("cores", "memory", "disk")
    },
    "workers_blocked": "",  # a count here, and a list of hosts there
    "total_workers_connected": "workers_connected",
    "total_tasks_complete": "tasks_done",
}


def header_columns(line: str) -> tuple[str, ...]:
    """Empty if the line is no header."""
    match = _HEADER.fullmatch(line)
    columns = match[1].split() if match else []
    return tuple(_KEYS.get(name, name) for name in columns) if "tasks_waiting" in columns else ()


def is_row(line: str) -> bool:
    return _ROW.match(line) is not None


def read_row(line: str, columns: tuple[str, ...], first_row: int | None) -> Manager:
    """The first row is written as the manager starts, so its time stands for the manager's start."""
    cells = line.split(None, len(columns))
    if len(cells) != len(columns):
        amount = "more" if len(cells) > len(columns) else "fewer"
        raise ValueError(f"a row of a performance log has {amount} cells than its header's {len(columns)}")
    microseconds = int(cells[0])
    manager = Manager.anonymous(
        "taskvine" if "workers_slow" in columns else "work_queue", first_row or microseconds
    )
    manager.own_clock, manager.captured_at = microseconds / 1e6, microseconds // 10**6
    manager.figures = read_figures(dict(zip(columns, cells, strict=True)))
    return manager

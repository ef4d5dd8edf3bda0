"""MAQAO ONE View's topology page: a table of nodes, their processes and their threads.

A row has a name, the counts of the rows below it, and a time. From 2.21, five more figures follow, which
are not read. Saved as text, a row's cells run together, and are split by what is known of each.
"""

import re
from collections.abc import Iterator
from math import log

from msgspec import Struct, field

from jobtail.model.records import Process, Profile

TITLE = "Software Topology"

_ROW = re.compile(r"[►▼▶○\s]*(Node|Process|Thread) (\S[^\t]*)(\t.*)?")
_HEADER_KEY = re.compile(
    r"((?:Number|NB) (?:processes per node|tasks per node|processes|nodes)|Run Command|MPI Command|Dataset"
    r"|Run Directory|OMP_[A-Z_]{1,30}):"
)
_TIME = re.compile(r"(?:0|[1-9]\d{0,8})(?:\.\d?[1-9])?", re.ASCII)
_NUMBER = re.compile(r"\d{1,12}(?:\.\d{1,9})?", re.ASCII)
# The longer rows of 2.21 give every figure two decimals, so each ends two digits after its point.
_FIXED_TIME = re.compile(r"(?:0|[1-9]\d{0,8})\.\d\d", re.ASCII)
_FIXED_FIGURES = re.compile(r"(\d++\.\d\d)((?:-?\d{1,9}\.\d\d){0,20})", re.ASCII)
_WITH_EXPONENT = re.compile(r"\d\.\d\d E\d", re.ASCII)
_LATER_TITLES = re.compile(r"Observed Threads\s*Time ?\(s\)(.*)")
_CUT = "the table is cut short or edited"


class _Row(Struct):
    name: str
    cells: list[str]  # empty when the page's text came with its cells glued together
    glued: str
    time_form: re.Pattern[str]
    children: list["_Row"] = field(default_factory=list)


def is_row(line: str) -> bool:
    return _ROW.fullmatch(line) is not None


def is_header(line: str) -> bool:
    return _HEADER_KEY.match(line) is not None


def parse_profile(lines: list[str], now: int | None) -> tuple[Profile, str | None]:
    """The run, and any doubt about how its glued numbers were split."""
    pieces = _HEADER_KEY.split("\n".join(line for line in lines if not is_row(line)))
    header = {
        key.replace("NB ", "Number "): value.partition("\n")[0].strip()
        for key, value in zip(pieces[1::2], pieces[2::2], strict=True)
    }
    doubts: list[str] = []
    processes = [process for node in _tree(lines) for process in _node(node, doubts)]
    if not processes:
        raise ValueError(f"{_CUT}: it has no rows")
    counts = (header.get(f"Number {what}", "") for what in ("processes", "nodes"))
    header_processes, header_nodes = (
        int(text) if text.isdecimal() and len(text) < 10 else None for text in counts
    )
    profile = Profile(
        command=header.get("Run Command") or None,
        mpi_command=header.get("MPI Command") or None,
        run_directory=header.get("Run Directory") or None,
        header_processes=header_processes,
        header_nodes=header_nodes,
        processes=tuple(processes),
        captured_at=now,
    )
    return profile, doubts[0] if doubts else None


def _tree(lines: list[str]) -> list[_Row]:
    nodes: list[_Row] = []
    titles = next(filter(None, map(_LATER_TITLES.search, lines)), None)
    later_columns = len(re.findall(r"\((?:s|%)\)", titles[1])) if titles else 0
    for match in filter(None, map(_ROW.fullmatch, lines)):
        level, text = match[1], match[2].replace("\N{MINUS SIGN}", "+")
        text = _WITH_EXPONENT.sub(
            lambda found: f"{float(found[0].replace(' ', '')):.2f}", text + (match[3] or "")
        )
        name, *cells = text.replace("+ ", " ").replace("+\t", "\t").split()
        name, _, glued = name.partition("+")
        siblings = nodes
        for _ in range(("Node", "Process", "Thread").index(level)):
            if not siblings:
                raise ValueError(f"{_CUT}: {level.lower()} {name[:40]} has no parent row")
            siblings = siblings[-1].children
        row = _Row(name, [cell for cell in cells if cell != "+"], glued, _TIME)
        if later_columns and not row.cells:
            _drop_later_figures(row, level == "Thread", later_columns)
        siblings.append(row)
    return nodes


def _drop_later_figures(row: _Row, is_thread: bool, count: int) -> None:
    """Drops the extra figures of 2.21. A thread's row has them all, and other rows may have none."""
    figures = _FIXED_FIGURES.fullmatch(row.name if is_thread else row.glued)
    if not figures or (is_thread and figures[2].count(".") != count):
        raise ValueError(f"{_CUT}: the figures of {row.name[:40]!r} cannot be told apart; save it as HTML")
    row.name, row.glued = (figures[1], "") if is_thread else (row.name, figures[1])
    row.time_form = _FIXED_TIME


def _node(node: _Row, doubts: list[str]) -> Iterator[Process]:
    _seconds(node, len(node.children), sum(len(process.children) for process in node.children))
    for row in node.children:
        seconds = _seconds(row, len(row.children))
        if not row.name.isdecimal() or not 0 < len(row.name) < 10 or not row.children:
            raise ValueError(f"{_CUT}: process {row.name[:40]} has no threads or no id")
        pid = int(row.name)
        threads = dict(_thread(thread, pid, seconds, doubts) for thread in row.children)
        times = threads.values()
        glued = not row.cells
        if len(threads) < len(row.children) or (glued and max(times) != seconds):
            raise ValueError(f"{_CUT}: the threads of process {pid} do not add up; save the page as HTML")
        yield Process(node.name, pid, len(times), seconds, min(times), max(times), sum(times) / len(times))


def _seconds(row: _Row, *counts: int) -> float:
    """A node's or a process's time. It follows the counts of its children, which are checked."""
    expected = [str(count) for count in counts]
    if row.cells:
        time = "".join(row.cells[len(counts) : len(counts) + 1])
        if row.cells[: len(counts)] == expected and _NUMBER.fullmatch(time):
            return float(time)
    elif row.glued.startswith(prefix := "".join(expected)) and row.time_form.fullmatch(
        row.glued, len(prefix)
    ):
        return float(row.glued[len(prefix) :])
    raise ValueError(f"{_CUT}: {row.name[:40]} does not have the rows that it counts")


def _thread(row: _Row, pid: int, limit: float, doubts: list[str]) -> tuple[int, float]:
    text = row.name
    if row.cells and text.isdecimal() and len(text) < 10 and _NUMBER.fullmatch(row.cells[0]):
        return int(text), float(row.cells[0])
    splits = [
        (int(text[:cut]), float(text[cut:]))
        for cut in range(1, min(len(text), 10))
        if text[:cut].isdecimal() and row.time_form.fullmatch(text, cut) and float(text[cut:]) <= limit
    ]
    if not splits:
        raise ValueError(f"{_CUT}: 'Thread {text[:40]}' is not an id and a time")
    # A process's threads are mostly started soon after it, so their ids lie near its own.
    thread_id, seconds = min(splits, key=lambda split: abs(log((split[0] + 1) / (pid + 1))))
    if not pid / 2 <= thread_id <= pid * 2:
        doubts.append(f"'Thread {text}' was guessed to be thread {thread_id}; the HTML page is unambiguous")
    return thread_id, seconds

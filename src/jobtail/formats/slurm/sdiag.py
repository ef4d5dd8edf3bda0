"""The report of `sdiag`.

It is a series of sections, each a heading and lines of "Label: number". Labels repeat between sections, so
a figure is known by both. A line that is not listed here is passed over, as each release adds some.
"""

import re

from jobtail.model.records import CallLoad, SchedulerStats

FIRST_LINE = "sdiag output at "

_HEADINGS = {
    "Main schedule statistics": "main",
    "Main scheduler exit": "main_exit",
    "Backfilling stats": "backfill",
    "Backfill exit": "backfill_exit",
    "Remote Procedure Call statistics by message type": "calls",
    "Remote Procedure Call statistics by user": "users",
    "Pending RPC": "pending",
}
_FIGURES = {
    ("", "Server thread count"): "threads",
    ("", "Agent queue size"): "agent_queue_size",
    ("", "Agent count"): "agents",
    ("", "Agent thread count"): "agent_threads",
    ("", "DBD Agent queue size"): "accounting_queue_size",
    **{("", f"Jobs {verb}"): f"jobs_{verb}" for verb in ("submitted", "started", "completed", "canceled")},
    **{
        (section, label): f"{section}_{name}"
        for section in ("main", "backfill")
        for label, name in (
            ("Last cycle", "last_cycle_microseconds"),
            ("Max cycle", "max_cycle_microseconds"),
            ("Mean cycle", "mean_cycle_microseconds"),
            ("Total cycles", "cycles"),
            ("Last queue length", "queue_length"),
        )
    },
    ("main", "Mean depth cycle"): "main_mean_depth",
    ("backfill", "Depth Mean"): "backfill_mean_depth",
    ("backfill", "Last depth cycle"): "backfill_last_depth",
    ("backfill", "Total backfilled jobs (since last slurm start)"): "backfilled_jobs",
}
_HEADING = re.compile("|".join(_HEADINGS))
_FIGURE = re.compile(r"([A-Z][\w ()]{1,70}): *(\d{1,18})", re.ASCII)
_CALL_LOAD = re.compile(
    r"(.{1,100}?)\( *(\d{1,10})\) +count:(\d{1,18}) +ave_time:\d+ +total_time:(\d{1,18})(?: |$)", re.ASCII
)
_OTHER_LINE = re.compile(
    r"\*{20,}$|Data since |Job states ts:|Jobs running ts:|Last cycle when:|Latency for |No pending RPCs"
    r"|No RPCs recorded|[A-Z_]{1,60} *\( *\d+\) count:|\d{1,2}: [A-Z_]{5}"
)
_UNIX_SECONDS = re.compile(r"\((\d{9,11})\)$", re.ASCII)


def is_sdiag_line(line: str) -> bool:
    """Whether a line that follows FIRST_LINE in a capture still belongs to that report."""
    line = line.strip()
    return not line or bool(
        _FIGURE.fullmatch(line) or _HEADING.match(line) or _CALL_LOAD.match(line) or _OTHER_LINE.match(line)
    )


def parse_sdiag(text: str, now: int | None) -> SchedulerStats:
    """`now` stands in for the report's own time, which releases before 17.11 print only as local text."""
    stats = SchedulerStats(now, None, {})
    loads: dict[str, list[CallLoad]] = {"calls": [], "users": []}
    section = ""
    for line in map(str.strip, text.splitlines()):
        if heading := _HEADING.match(line):
            section = _HEADINGS[heading[0]]
        elif section in loads:
            if load := _CALL_LOAD.match(line):
                loads[section].append(CallLoad(load[1].strip(), int(load[2]), int(load[3]), int(load[4])))
        elif figure := _FIGURE.fullmatch(line):
            if name := _FIGURES.get((section, figure[1])):
                stats.figures[name] = int(figure[2])
        elif seconds := _UNIX_SECONDS.search(line):
            if line.startswith(FIRST_LINE):
                stats.captured_at = int(seconds[1])
            elif line.startswith("Data since"):
                stats.reset_at = int(seconds[1])
            elif line.startswith("Last cycle when"):
                stats.figures["backfill_last_cycle_seconds"] = int(seconds[1])
    if "threads" not in stats.figures:
        raise ValueError("sdiag's report has no server thread count")
    # A table that is cut short would look like a restart of the controller. So one counts only if another
    # heading follows it.
    if section in ("users", "pending"):
        stats.calls = tuple(loads["calls"])
    if section == "pending":
        stats.users = tuple(loads["users"])
    return stats

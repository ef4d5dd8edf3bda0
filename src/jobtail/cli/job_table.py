"""Job rows as a table for people. A narrow terminal gets the columns that matter most."""

import time
from collections.abc import Callable, Sequence

import click

from jobtail.api.job_rows import JobRow
from jobtail.cli.output import print_table
from jobtail.model.states import REJECTED, UNSUCCESSFUL_ENDS, VANISHED, WAITING_STATES
from jobtail.model.text import printable
from jobtail.model.times import DAY, brief_duration, unix_time
from jobtail.words.units import percent

_HALF_A_YEAR = 183 * DAY
# A narrow terminal drops these columns, in this order.
_SPARE = ("ACCOUNT", "MEM USE", "CPU USE", "CPUS", "GPU USE", "PARTITION", "NODES", "USER", "TIME")


def print_jobs(rows: Sequence[JobRow], now: float) -> None:
    columns = _columns(now)
    if len({row.cluster for row in rows}) == 1:
        del columns["CLUSTER"]
    cells = {heading: [cell(row) for row in rows] for heading, cell in columns.items()}
    cells = {heading: column for heading, column in cells.items() if any(cell is not None for cell in column)}
    print_table(
        list(cells),
        list(zip(*cells.values(), strict=True)),
        numbers=("TIME", "CPUS", "CPU USE", "MEM USE", "GPU USE"),
        whole=("STATE", "WHEN"),
        spare=[heading for heading in _SPARE if heading != "USER" or len({row.user for row in rows}) == 1],
        colours=[_colour(row) for row in rows],
    )


def print_job(row: JobRow, now: float) -> None:
    """One job, with a line for each column, so that a narrow terminal loses nothing."""
    facts = {heading: cell(row) for heading, cell in _columns(now).items()} | {"EVIDENCE": row.evidence}
    for heading, fact in facts.items():
        if fact is not None:
            colour = _colour(row) if heading in ("STATE", "WHY") else None
            click.echo(click.style(f"{heading:<11}", bold=True) + click.style(printable(fact), fg=colour))


def _columns(now: float) -> dict[str, Callable[[JobRow], object]]:
    return {
        "JOB": lambda row: row.label,
        "CLUSTER": lambda row: row.cluster,
        "NAME": lambda row: row.name,
        "USER": lambda row: row.user,
        "ACCOUNT": lambda row: row.account,
        "PARTITION": lambda row: row.partition,
        "STATE": lambda row: row.state,
        "WHEN": lambda row: _when(row, now),
        "TIME": _run_time,
        "CPUS": lambda row: row.cpus,
        "CPU USE": lambda row: None if row.cpu_efficiency is None else percent(row.cpu_efficiency),
        "MEM USE": lambda row: None if row.memory_efficiency is None else percent(row.memory_efficiency),
        "GPU USE": lambda row: None if row.gpu_efficiency is None else percent(row.gpu_efficiency),
        "NODES": lambda row: row.node_list,
        "WHY": _why,
    }


def _run_time(row: JobRow) -> str | None:
    if row.run_time_seconds is None or (row.state in WAITING_STATES and not row.start_time):
        return None
    return brief_duration(row.run_time_seconds)


def _when(row: JobRow, now: float) -> str | None:
    """When it ended; or else started; or else was submitted."""
    if not (moment := row.end_time or row.start_time or row.submit_time):
        return None
    seconds = unix_time(moment)
    return time.strftime(
        "%b %d %H:%M" if now - seconds < _HALF_A_YEAR else "%Y-%m-%d", time.localtime(seconds)
    )


def _why(row: JobRow) -> str | None:
    words = [] if row.followed else ["no longer followed"]
    if row.stall:
        words.append(f"stalled: {row.stall}")
    elif row.cause in ("exit_status", "signal") and row.exit_code:
        words.append(f"{row.cause} {row.exit_code}")
    elif row.cause:
        words.append(row.cause)
    elif (row.state in WAITING_STATES or "PENDING" in (row.task_states or ())) and row.reason:
        words.append(row.reason)
    elif row.state in UNSUCCESSFUL_ENDS and row.exit_code not in (None, "0:0"):
        words.append(f"exit {row.exit_code}")
    if row.attempts > 1:
        words.append(f"attempt {row.attempts}")
    if row.task_states and row.task_counts and row.cause != REJECTED:
        # Which tasks went wrong matters most, so it comes first, where no cut reaches it.
        wrong = [state for state in row.task_states if state in UNSUCCESSFUL_ENDS or state == VANISHED]
        wrong.sort(key=lambda state: state in ("CANCELLED", VANISHED))
        words[:0] = [f"{state.lower()} [{row.task_states[state]}]" for state in wrong]
        words += [f"{n:,} {state.lower()}" for state, n in row.task_counts.items() if state not in wrong]
    return ", ".join(words) or None


def _colour(row: JobRow) -> str | None:
    if row.state in UNSUCCESSFUL_ENDS or row.state == VANISHED:
        return "red"
    return "yellow" if row.stall or row.cause else None

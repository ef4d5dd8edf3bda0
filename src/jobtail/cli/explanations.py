"""An explanation for people: the answer, what is known, what to do, and the end of the log."""

import re
import textwrap

import click

from jobtail.api.why.explanation import Explanation
from jobtail.cli.output import terminal_width
from jobtail.job_logs.examining import JobLog
from jobtail.model.text import printable
from jobtail.words.labels import job_label

_WIDEST = 110  # longer lines are hard to read
_COMMAND = re.compile(r"`[^`]*`")
_GLUE = "\0"  # printable text has none


def print_explanation(explanation: Explanation) -> None:
    answer, *known = explanation.lines
    click.secho(_wrapped(answer, "", ""), bold=True)
    for line in known:
        click.echo(_wrapped(line, "  ", "    "))
    if explanation.advice:
        click.secho("\nWhat to do:", bold=True)
    for advice in explanation.advice:
        click.echo(_wrapped(advice, "  - ", "    "))


def _wrapped(line: str, first_indent: str, later_indent: str) -> str:
    """On a terminal, broken between words, but never inside a command that is meant to be pasted."""
    room = terminal_width()
    if room is None:
        return first_indent + printable(line)
    return textwrap.fill(
        _COMMAND.sub(lambda command: command[0].replace(" ", _GLUE), printable(line)),
        min(room, _WIDEST),
        initial_indent=first_indent,
        subsequent_indent=later_indent,
        break_long_words=False,
        break_on_hyphens=False,
    ).replace(_GLUE, " ")


def print_log(shown: JobLog, count: int) -> None:
    job, log = shown.job, shown.log
    whose = f" of {'task' if job.array else 'job'} {printable(job_label(job))}" if job else ""
    if log is None:
        click.echo(f"\nSlurm has not said where the log{whose} is. `jobtail why --log FILE` reads one.")
    elif log.lines:
        lines, has_more = log.last_lines(count)
        click.secho(f"\nThe {'end of the ' * has_more}log{whose}, {printable(log.path)}:", bold=True)
        click.echo("\n".join(f"  | {line}".rstrip() for line in lines))
    else:
        click.echo(f"\nThe log{whose}, {printable(log.path)}, {log.problem or 'is empty'}.")

"""An explanation for people: the answer, what is known, what to do, and the end of the log."""

import re
import textwrap

import click

from jobtail.api.why.explanation import Explanation
from jobtail.cli.output import terminal_width
from jobtail.job_logs import find_log_tail
from jobtail.model.records import Job
from jobtail.model.text import printable
from jobtail.words.labels import job_label

_WIDEST = 110  # longer lines are hard to read
_COMMAND = re.compile(r"`[^`]*`")
_GLUE = "\0"  # printable text has none


def print_explanation(explanation: Explanation, log_lines: int) -> None:
    answer, *known = explanation.lines
    click.secho(_wrapped(answer, "", ""), bold=True)
    for line in known:
        click.echo(_wrapped(line, "  ", "    "))
    if explanation.advice:
        click.secho("\nWhat to do:", bold=True)
    for advice in explanation.advice:
        click.echo(_wrapped(advice, "  - ", "    "))
    # The log comes last, so that a file system that hangs holds back nothing else.
    if explanation.log_of and log_lines:
        _print_log(explanation.log_of, log_lines)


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


def _print_log(job: Job, lines: int) -> None:
    tail = find_log_tail(job, lines)
    whose = f"{'task' if job.array else 'job'} {printable(job_label(job))}"
    if tail is None:
        click.echo(f"\nSlurm has not said where the log of {whose} is.")
    elif tail.problem:
        click.echo(f"\nThe log of {whose}, {tail.path}, {tail.problem}.")
    else:
        click.secho(f"\nThe {'end of the ' * tail.more}log of {whose}, {tail.path}:", bold=True)
        click.echo("\n".join(f"  | {line}".rstrip() for line in tail.lines))

"""`jobtail why`: why a job ended, waits or is stalled, and what to do."""

import sys
from typing import Any

import click
from msgspec import to_builtins

from jobtail.api.client import Client
from jobtail.api.why import Subject, WhyRequest
from jobtail.cli import output
from jobtail.cli.asking import complete_job, pass_client
from jobtail.cli.explanations import print_explanation
from jobtail.cli.options import cluster_option, csv_option, json_option
from jobtail.job_logs import LINES, MOST_LINES
from jobtail.model.errors import NotFoundError, RequestError
from jobtail.model.filter import Filter
from jobtail.model.text import printable


@click.command()
@click.argument("names", nargs=-1, metavar="[JOB|NAME|PROJECT]...", shell_complete=complete_job)
@click.option(
    "--lines",
    type=click.IntRange(0, MOST_LINES),
    default=LINES,
    metavar="N",
    help=f"Show the last N lines of a failed job's log. Default: {LINES}.",
)
@json_option
@csv_option
@cluster_option
@pass_client
def command(
    names: tuple[str, ...],
    lines: int,
    as_json: bool,
    as_csv: bool,
    cluster: str | None,
    client: Client,
) -> None:
    """Say why a job ended, waits or is stalled, and what to do.

    JOB is a job id, an array's id, or one task as 1234_7. A NAME stands for the newest job of that name, and
    a PROJECT for a Work Queue manager. With none, this is about your latest unsuccessful job, or else about
    those that wait or run.

    \b
    jobtail why
    jobtail why 1234 train
    jobtail why 1234_7 --lines 40
    """
    for_programs = output.is_for_programs(as_json, as_csv)
    subjects, complaints = _ask(client, names, Filter(cluster=cluster), for_programs)
    if as_json:
        output.print_json(map(_fields, subjects))
    elif as_csv:
        rows = list(map(_fields, subjects))
        fields = list(dict.fromkeys(field for row in rows for field in row))
        output.print_csv(fields, [dict.fromkeys(fields) | row for row in rows], header=bool(rows))
    else:
        for number, subject in enumerate(subjects):
            if number:
                click.echo()
            print_explanation(subject.explanation, lines)
    for complaint in complaints:
        click.echo(f"Error: {printable(complaint)}", err=True)
    sys.exit(1 if complaints else 0)


def _ask(
    client: Client, names: tuple[str, ...], wanted: Filter, for_programs: bool
) -> tuple[list[Subject], list[str]]:
    """Of several names, one that is unknown does not cost the others their answers."""
    subjects, complaints = [], []
    for typed in dict.fromkeys(names) or [None]:
        name = typed and typed.encode(errors="replace").decode()  # a shell can pass stray bytes
        try:
            why = client.ask(WhyRequest(wanted, name=name, with_rows=for_programs))
        except (NotFoundError, RequestError) as error:
            if len(names) < 2:
                raise
            output.print_notices(error.notices, to_stderr=True)
            complaints.append(str(error))
            continue
        output.print_notices(why.freshness.notices, to_stderr=for_programs)
        if why.choice:
            click.echo(why.choice + "\n" * bool(why.subjects), err=for_programs)
        subjects += why.subjects
    return subjects, complaints


def _fields(subject: Subject) -> dict[str, Any]:
    explanation = subject.explanation
    fields: dict[str, Any] = to_builtins(subject.job or subject.manager)
    fields |= {"explanation": " ".join(explanation.lines), "advice": " ".join(explanation.advice) or None}
    if subject.job:
        fields |= {"failures": to_builtins(explanation.failures), "rerun": explanation.rerun}
    return fields

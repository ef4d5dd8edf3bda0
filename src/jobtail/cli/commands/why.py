"""`jobtail why`: why a job ended, waits or is stalled, and what to do."""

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
from jobtail.model.filter import Filter


@click.command()
@click.argument("job", shell_complete=complete_job)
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
    job: str,
    lines: int,
    as_json: bool,
    as_csv: bool,
    cluster: str | None,
    client: Client,
) -> None:
    """Say why a job ended, waits or is stalled, and what to do.

    JOB is a job id, an array's id, one task as 1234_7, or the project name of a Work Queue manager.

    \b
    jobtail why 1234
    jobtail why 1234_7 --lines 40
    """
    for_programs = output.is_for_programs(as_json, as_csv)
    why = client.ask(WhyRequest(Filter(cluster=cluster), name=job, with_rows=for_programs))
    output.print_notices(why.freshness.notices, to_stderr=for_programs)
    if as_json:
        output.print_json(map(_fields, why.subjects))
    elif as_csv:
        output.print_csv(list(_fields(why.subjects[0])), map(_fields, why.subjects))
    else:
        for number, subject in enumerate(why.subjects):
            if number:
                click.echo()
            print_explanation(subject.explanation, lines)


def _fields(subject: Subject) -> dict[str, Any]:
    explanation = subject.explanation
    fields: dict[str, Any] = to_builtins(subject.job or subject.manager)
    fields |= {"explanation": " ".join(explanation.lines), "advice": " ".join(explanation.advice) or None}
    if subject.job:
        fields |= {"failures": to_builtins(explanation.failures), "rerun": explanation.rerun}
    return fields

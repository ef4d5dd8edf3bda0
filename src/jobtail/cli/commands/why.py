"""`jobtail why`: why a job ended, waits or is stalled, and what to do."""

import sys
from collections.abc import Iterator
from itertools import starmap
from typing import Any

import click
from msgspec import structs, to_builtins

from jobtail.api.client import Client
from jobtail.api.why import Subject, WhyRequest
from jobtail.cli import output
from jobtail.cli.asking import complete_job, pass_client
from jobtail.cli.explanations import print_explanation, print_log
from jobtail.cli.options import cluster_option, json_or_csv_option
from jobtail.job_logs.examining import JobLog
from jobtail.job_logs.explaining import Findings, LogReader, explain_file
from jobtail.model.errors import NotFoundError, RequestError
from jobtail.model.filter import Filter
from jobtail.model.job_use import CurrentUse
from jobtail.model.text import printable
from jobtail.model.times import iso

_LINES, _MOST_LINES = 10, 1_000


@click.command()
@click.argument("names", nargs=-1, metavar="[JOB|NAME|RUN|PROJECT]...", shell_complete=complete_job)
@click.option(
    "--lines",
    type=click.IntRange(0, _MOST_LINES),
    default=_LINES,
    metavar="N",
    help=f"Show the last N lines of the job's log; with 0, no log is read. Default: {_LINES}.",
)
@click.option(
    "--log", type=click.Path(), metavar="FILE", help="Read this log alone, with no store and no Slurm."
)
@json_or_csv_option
@cluster_option
@pass_client
def command(
    names: tuple[str, ...],
    lines: int,
    log: str | None,
    as_json: bool,
    as_csv: bool,
    cluster: str | None,
    client: Client,
) -> None:
    """Say why a job ended, waits or is stalled, or how it is running, and what to do.

    JOB is a job id, an array's id, or one task as 1234_7. A NAME stands for the newest job of that name, a
    RUN for one of Snakemake, Nextflow or submitit, and a PROJECT for a Work Queue manager. With none, this is
    about your latest unsuccessful job, or else about those that wait or run.

    \b
    jobtail why
    jobtail why 1234 train
    jobtail why 1234_7 --lines 40
    jobtail why --log slurm-1234.out
    """
    for_programs = as_json or as_csv
    complaints: list[str] = []
    answers: Iterator[tuple[Subject, Findings]]
    if log is None:
        subjects, complaints = _ask(client, names, Filter(cluster=cluster), for_programs)
        if any(subject.explanation.running for subject in subjects):
            from jobtail.cli.measuring import measure

            measure([subject.explanation for subject in subjects])
        answers = (
            (subject, LogReader().add_findings(subject.explanation) if lines else Findings())
            for subject in subjects
        )
    elif names:
        raise click.UsageError("name a job or give --log, not both")
    else:
        explanation, findings = explain_file(log)
        answers = iter([(Subject(explanation), findings)])
    if as_json:
        output.print_json(starmap(_fields, answers))
    elif as_csv:
        rows = list(starmap(_fields, answers))
        fields = list(dict.fromkeys(field for row in rows for field in row))
        output.print_csv(fields, [dict.fromkeys(fields) | row for row in rows], header=bool(rows))
    else:
        for number, (subject, findings) in enumerate(answers):
            if number:
                click.echo()
            print_explanation(subject.explanation)
            if findings.shown and lines:
                print_log(findings.shown, lines)
    for complaint in complaints:
        output.print_error(complaint)
    sys.exit(1 if complaints else 0)


def _ask(
    client: Client, names: tuple[str, ...], wanted: Filter, for_programs: bool
) -> tuple[list[Subject], list[str]]:
    """With several names, an unknown one gives a complaint, and the others are still answered."""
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


def _fields(subject: Subject, findings: Findings) -> dict[str, Any]:
    explanation = subject.explanation
    fields: dict[str, Any] = to_builtins(subject.job or subject.manager or subject.run or {})
    fields |= {"explanation": " ".join(explanation.lines), "advice": " ".join(explanation.advice) or None}
    if subject.job:
        fields |= {"failures": to_builtins(explanation.failures), "rerun": explanation.rerun}
        fields["use"] = explanation.running and _use_fields(explanation.running.use)
    if not subject.manager:
        shown = findings.shown or JobLog(None)
        fields |= {
            "finding": shown.found and shown.found.finding,
            "log_path": shown.log and printable(shown.log.path),
            "log_line": shown.found and shown.found.text,
            "log_line_number": shown.line_number,
            "log_written_at": shown.latest and iso(int(shown.latest.modified_at)),
        }
    if subject.job or subject.run:
        fields["findings"] = to_builtins(findings.groups)
    return fields


def _use_fields(use: CurrentUse) -> dict[str, Any]:
    return {
        "cpus": use.cpus and round(use.cpus, 2),
        "memory_bytes": use.memory_bytes,
        "gpu": use.gpu and round(use.gpu, 3),
        "gpus": list(map(structs.asdict, use.gpus)),
    }

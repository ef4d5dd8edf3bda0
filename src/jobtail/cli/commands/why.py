"""`jobtail why`: why a job ended, waits or is stalled, and what to do."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import click
from msgspec import Struct, to_builtins

from jobtail.api.job_lookup import find_newest, no_such_job
from jobtail.api.job_rows import JobRow
from jobtail.api.jobs import row_of
from jobtail.api.view import View
from jobtail.cli import rows as output
from jobtail.cli.completion import complete_job
from jobtail.cli.explanations import print_explanation
from jobtail.cli.filter_options import own_name
from jobtail.cli.options import cluster_option, config_option, csv_option, json_option, state_option
from jobtail.cli.reading import open_store, say_if_stale
from jobtail.explain.asking import Asking
from jobtail.explain.explanation import Explanation
from jobtail.explain.jobs import explain_named
from jobtail.explain.log_tail import LINES, MOST_LINES
from jobtail.model.filter import JobId, read_job_id
from jobtail.model.text import clip, printable, suggest

Answer: TypeAlias = tuple[Struct | None, Explanation]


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
@config_option
@state_option
def command(
    job: str,
    lines: int,
    as_json: bool,
    as_csv: bool,
    cluster: str | None,
    config: Path | None,
    state_dir: Path | None,
) -> None:
    """Say why a job ended, waits or is stalled, and what to do.

    JOB is a job id, an array's id, one task as 1234_7, or the project name of a Work Queue manager.

    \b
    jobtail why 1234
    jobtail why 1234_7 --lines 40
    """
    for_programs = output.is_for_programs(as_json, as_csv)
    store = open_store(config, state_dir, cluster)
    answers = store.read(lambda: _answers(store, job, cluster, with_rows=for_programs))
    say_if_stale(store, to_stderr=for_programs)
    if as_json:
        output.print_json(map(_fields, answers))
    elif as_csv:
        output.print_csv(list(_fields(answers[0])), map(_fields, answers))
    else:
        for number, (_, told) in enumerate(answers):
            if number:
                click.echo()
            print_explanation(told, lines)


def _answers(store: View, typed: str, cluster: str | None, with_rows: bool) -> Sequence[Answer]:
    """A job comes first, but a project's name can be all digits too."""
    asking = Asking(store, int(time.time()), own_name())
    try:
        wanted = read_job_id(typed)
    except ValueError as error:
        if answers := _manager_answers(asking, typed, cluster):
            return answers
        raise click.UsageError(f"{error}{_about_projects(store, typed, cluster)}") from None
    answers = _job_answers(asking, wanted, cluster, with_rows) or _manager_answers(asking, typed, cluster)
    if not answers:
        raise no_such_job(store, wanted, cluster)
    return answers


def _manager_answers(asking: Asking, name: str, cluster: str | None) -> Sequence[Answer]:
    from jobtail.explain.managers import explain_managers  # a question about a job need not load all this

    return explain_managers(asking.view, name, asking.now, cluster, asker=asking.user)


def _about_projects(store: View, typed: str, cluster: str | None) -> str:
    from jobtail.api.managers import all_runs

    names = list(dict.fromkeys(printable(stored.run.name) for stored in all_runs(store, cluster)))
    if not names:
        return ""
    return f". Nor is it a manager's project; {clip(suggest(typed, names), 200)}"


def _job_answers(asking: Asking, wanted: JobId, cluster: str | None, with_rows: bool) -> list[Answer]:
    """With rows, each component of a heterogeneous job has an answer of its own."""
    found = find_newest(asking.view, wanted, cluster)
    if with_rows:  # only then, as a large array's row takes time to make
        return [(row_of(asking.view, job), told) for job in found if (told := explain_named(asking, [job]))]
    return [(None, told)] if (told := explain_named(asking, found)) else []


def _fields(answer: Answer) -> dict[str, Any]:
    row, told = answer
    words = {"explanation": " ".join(told.lines), "advice": " ".join(told.advice) or None}
    fields = {**to_builtins(row), **words}
    if isinstance(row, JobRow):
        fields |= {"failures": to_builtins(told.failures), "rerun": told.rerun}
    return fields

"""`jobtail show PROJECT`: a manager's progress, its failures and its events."""

import click

from jobtail.api import managers
from jobtail.api.managers import StoredRun
from jobtail.api.view import View
from jobtail.api.why.managers import explain_run
from jobtail.cli import terminal
from jobtail.cli.explanations import print_explanation
from jobtail.cli.filter_options import own_name
from jobtail.cli.tables import print_table
from jobtail.model.tracked import NEVER

_EVENTS_SHOWN = 20


def show(store: View, name: str, cluster: str | None, as_json: bool) -> bool:
    """False if no manager has that name. With `as_json`, prints all of its events."""
    runs = managers.find_runs(store, name, cluster)
    shown = managers.current(runs, own_name())
    for number, stored in enumerate(shown):
        if as_json:
            for event in reversed(managers.run_events(store, stored, NEVER)):
                terminal.print_events([event], as_json)
        else:
            click.echo("\n" * bool(number), nl=False)
            _show_run(store, stored)
    if others := len(runs) - len(shown):
        click.echo(f"\nOther runs of that name: {others:,}. `jobtail managers` lists them.", err=as_json)
    return bool(runs)


def _show_run(store: View, stored: StoredRun) -> None:
    _, told = explain_run(store, stored, groups_shown=0)
    print_explanation(told, log_lines=0)
    if groups := managers.failure_groups(stored.run):
        click.echo()
        print_table(
            ("CATEGORY", "CAUSE", "FAILED", "RETRIED", "LAST", "WORKER", "WHY"),
            [
                (g.category, g.cause, f"{g.tasks:,}", f"{g.retried:,}", g.task_id, g.worker, g.evidence)
                for g in groups
            ],
            numbers=("FAILED", "RETRIED", "LAST"),
            whole=("CAUSE",),
            spare=("WORKER",),
        )
    events = managers.run_events(store, stored, _EVENTS_SHOWN + 1)
    click.echo("\n" * bool(events), nl=False)
    if len(events) > _EVENTS_SHOWN:
        click.echo(f"Its last {_EVENTS_SHOWN} events; `jobtail show {stored.run.id} --json` has them all:")
    terminal.print_events(events[:_EVENTS_SHOWN][::-1], as_json=False)

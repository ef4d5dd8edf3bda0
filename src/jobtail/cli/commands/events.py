"""`jobtail events`: stored events."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from jobtail.api.view import View
from jobtail.cli import rows as output
from jobtail.cli import terminal
from jobtail.cli.filter_options import chosen_filter, filter_options
from jobtail.cli.options import config_option, csv_option, json_option, state_option
from jobtail.cli.reading import open_store, say_if_stale
from jobtail.model.events import Event, StoredEvent
from jobtail.model.filter import EVENT_FILTERS, Filter
from jobtail.model.limits import EVENTS_PER_PAGE

_FOLLOW_SECONDS = 0.25


@click.command()
@filter_options(EVENT_FILTERS)
@click.option("--follow", "-f", is_flag=True, help="Go on printing events as they are recorded.")
@json_option
@csv_option
@config_option
@state_option
def command(
    follow: bool, as_json: bool, as_csv: bool, config: Path | None, state_dir: Path | None, **filters: Any
) -> None:
    """Print stored events, oldest first.

    \b
    jobtail events --me --failed --since yesterday
    jobtail events --kind node_state_changed --follow
    """
    wanted = chosen_filter(filters)
    output.is_for_programs(as_json, as_csv)
    store, fields = open_store(config, state_dir, wanted.cluster), _every_field()
    if as_csv:
        output.print_csv(fields, [])
    if follow:
        say_if_stale(store, to_stderr=True)
    with suppress(KeyboardInterrupt):
        for page in _pages(store, wanted, follow):
            if as_csv:
                output.print_csv(fields, page, header=False)
            else:
                terminal.print_events(page, as_json)
    if not follow:  # last, where a long list does not scroll it away
        say_if_stale(store, to_stderr=True)


def _pages(store: View, wanted: Filter, follow: bool) -> Iterator[list[StoredEvent]]:
    after = 0
    while True:
        newest = store.last_event_id()
        page = store.events(wanted, after)
        resume = page[-1]["id"] if len(page) == EVENTS_PER_PAGE else None
        yield page
        after = resume or max([newest, *(event["id"] for event in page)])
        if resume is None:
            if not follow:
                return
            time.sleep(_FOLLOW_SECONDS)


def _every_field() -> list[str]:
    """The header is the same whichever events follow. Jobs' fields come first."""
    classes = sorted(Event.__subclasses__(), key=lambda each: (each.__name__ != "JobEvent", each.__name__))
    return list(dict.fromkeys(field for each in classes for field in each.__struct_encode_fields__))

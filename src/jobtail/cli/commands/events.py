"""`jobtail events`: stored events."""

import time
from contextlib import suppress
from typing import Any

import click

from jobtail.api.client import Client
from jobtail.api.events import EventsRequest
from jobtail.cli import event_lines, output
from jobtail.cli.asking import chosen_filter, filter_options, pass_client
from jobtail.cli.options import json_or_csv_option
from jobtail.model.events import Event
from jobtail.model.filter import EVENT_FILTERS

_FOLLOW_SECONDS = 0.25


@click.command()
@filter_options(EVENT_FILTERS)
@click.option("--follow", "-f", is_flag=True, help="Go on printing events as they are recorded.")
@json_or_csv_option
@pass_client
def command(follow: bool, as_json: bool, as_csv: bool, client: Client, **filters: Any) -> None:
    """Print stored events, oldest first.

    \b
    jobtail events --me --failed --since yesterday
    jobtail events --kind node_state_changed --follow
    """
    wanted = chosen_filter(filters)
    fields, after, needs_header = _every_field(), 0, as_csv
    notices: list[str] = []
    with suppress(KeyboardInterrupt):
        while True:
            page = client.ask(EventsRequest(wanted, after=after))
            notices += page.freshness.notices
            if as_csv:
                output.print_csv(fields, page.events, header=needs_header)
                needs_header = False
            else:
                event_lines.print_events(page.events, as_json)
            if page.more:
                after = page.events[-1]["id"]
                continue
            # They come last, where a long list does not scroll them away.
            output.print_notices(notices, to_stderr=True)
            notices.clear()
            if not follow:
                return
            after = page.newest_id
            time.sleep(_FOLLOW_SECONDS)


def _every_field() -> list[str]:
    """The header is the same whichever events follow. Jobs' fields come first."""
    classes = sorted(Event.__subclasses__(), key=lambda each: (each.__name__ != "JobEvent", each.__name__))
    return list(dict.fromkeys(field for each in classes for field in each.__struct_encode_fields__))

"""`jobtail subscribe`: choose what the site's daemon sends you."""

from pathlib import Path
from typing import get_args

import click
from msgspec import json

from jobtail.api.remote import NoDaemonError, RemoteClient
from jobtail.cli.options import config_option, daemon_address, server_option
from jobtail.model.errors import JobtailError
from jobtail.model.subscriptions import SUBSCRIBE_PATH, Choice, Level
from jobtail.words.subscriptions import subscription_text


@click.command()
@click.argument("level", required=False, type=click.Choice(get_args(Level), case_sensitive=False))
@server_option
@config_option
def command(level: Level | None, server: str | None, config: Path | None) -> None:
    """Choose what the site's daemon mails you. With no choice, show the present one.

    \b
    all      Every end of a job, and every stall.
    trouble  Failures and stalls.
    daily    One digest each morning, with what your jobs held and did not use.
    off      Nothing.
    """
    daemon = RemoteClient(daemon_address(server, config))
    try:
        reply = daemon.post(SUBSCRIBE_PATH, json.encode(Choice(level)))
    except NoDaemonError as error:
        raise JobtailError(
            f"{error}. A site's daemon keeps the subscriptions; if it runs on another host, give --server URL"
        ) from None
    click.echo(subscription_text(json.decode(reply, type=Choice).level))

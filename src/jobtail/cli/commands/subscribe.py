"""`jobtail subscribe`: choose what the site's daemon sends you."""

import os
from pathlib import Path
from typing import get_args

import click
from msgspec import json

from jobtail.api.remote import NoDaemonError, RemoteClient
from jobtail.cli.options import config_option, configured_socket
from jobtail.model.errors import JobtailError
from jobtail.model.subscriptions import SUBSCRIBE_PATH, Choice, Level
from jobtail.words.subscriptions import subscription_text


@click.command()
@click.argument("level", required=False, type=click.Choice(get_args(Level), case_sensitive=False))
@click.option(
    "--server", metavar="SOCKET|URL", help="Ask this daemon. Default: $JOBTAIL_SERVER, or the site's."
)
@config_option
def command(level: Level | None, server: str | None, config: Path | None) -> None:
    """Choose what the site's daemon mails you. With no choice, show the present one.

    \b
    all      Every end of a job, and every stall.
    trouble  Failures and stalls.
    daily    One digest each morning, with what your jobs held and did not use.
    off      Nothing.
    """
    daemon = RemoteClient(server or os.environ.get("JOBTAIL_SERVER") or str(configured_socket(config)))
    try:
        reply = daemon.post(SUBSCRIBE_PATH, json.encode(Choice(level)))
    except NoDaemonError as error:
        raise JobtailError(
            f"{error}. A site's daemon keeps the subscriptions; if it runs on another host, give --server URL"
        ) from None
    click.echo(subscription_text(json.decode(reply, type=Choice).level))

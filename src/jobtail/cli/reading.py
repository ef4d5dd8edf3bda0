"""Opening the store for a command that only reads it."""

import time
from pathlib import Path

import click

from jobtail.api.job_lookup import check_cluster
from jobtail.api.view import View
from jobtail.cli.filter_options import own_name
from jobtail.locations import configured_state_dir
from jobtail.model.times import brief_duration, local_time
from jobtail.model.viewer import Viewer
from jobtail.store.reader import StoreReader


def open_store(config: Path | None, state_dir: Path | None, cluster: str | None = None) -> View:
    """Pass the value of `--cluster`, to have it checked."""
    reader = StoreReader.open(state_dir or configured_state_dir(config))
    store = View(reader, Viewer.operator(own_name()), int(time.time()))
    try:
        check_cluster(store, cluster)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    return store


def say_if_stale(store: View, to_stderr: bool) -> None:
    """With no daemon, say how old the data is. Pass `to_stderr` where a program reads the output."""
    if store.has_daemon():
        return
    written = store.written_at()
    age = brief_duration(max(0, time.time() - written))
    notice = f"The daemon is not running. This is what it knew {age} ago ({local_time(written)[:-3]})."
    click.secho(notice, fg="yellow", err=to_stderr)

"""`jobtail run`: the daemon."""

import asyncio
from pathlib import Path

import click

from jobtail import daemon_log
from jobtail.cli.options import config_option, listen_option, settings, state_option
from jobtail.cli.serving import run_once, serve, with_sources
from jobtail.config import Config


@click.command()
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option(
    "--once", is_flag=True, help="Collect once, deliver what is due, and exit. For cron and scrontab."
)
@config_option
@listen_option
@state_option
def command(
    paths: tuple[str, ...],
    once: bool,
    config: Path | None,
    listen: tuple[str, int] | None,
    state_dir: Path | None,
) -> None:
    """Run the daemon.

    Each PATH is a file, a folder or a quoted glob of captures to tail; it need not exist yet. With no
    source at all, scontrol is polled. SIGHUP reloads the configuration.
    """

    def load() -> Config:
        return with_sources(settings(config, listen=listen, state_dir=state_dir), paths)

    daemon_log.configure()
    asyncio.run(run_once(load()) if once else serve(load(), load))

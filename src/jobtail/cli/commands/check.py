"""`jobtail check`: try the configuration and each source once."""

import asyncio
import sys
from pathlib import Path

import click

from jobtail.cli.options import config_option, settings
from jobtail.cli.serving import with_sources
from jobtail.model.text import printable


@click.command()
@config_option
@click.option("--send-test", is_flag=True, help="Also send a test message through each [[notify]] rule.")
@click.option(
    "--user", metavar="NAME", help="Who stands for {user} in a test message's address. Default: you."
)
def command(config: Path | None, send_test: bool, user: str | None) -> None:
    """Check the configuration, and try each source once.

    Nothing is stored, and without --send-test nothing is sent. The exit status is 1 if anything is wrong.
    """
    from jobtail.checkup.rules import try_rules
    from jobtail.checkup.sources import check_all

    if user and not send_test:
        raise click.UsageError("--user goes with --send-test")
    loaded = with_sources(settings(config), ())
    checks = asyncio.run(check_all(loaded)) + asyncio.run(try_rules(loaded, send_test, user))
    for check in checks:
        mark = {"ok": "green", "note": "yellow", "FAIL": "red"}[check.grade]
        grade = click.style(check.grade.ljust(4), fg=mark)
        click.echo(f"{grade}  {printable(check.subject)}: {printable(check.text)}")
    sys.exit(1 if any(check.grade == "FAIL" for check in checks) else 0)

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
    from jobtail.checkup import check_all
    from jobtail.notify.check import try_rules

    if user and not send_test:
        raise click.UsageError("--user goes with --send-test")
    loaded = with_sources(settings(config), ())
    findings = asyncio.run(check_all(loaded)) + asyncio.run(try_rules(loaded, send_test, user))
    for finding in findings:
        mark = {"ok": "green", "note": "yellow", "FAIL": "red"}[finding.grade]
        grade = click.style(finding.grade.ljust(4), fg=mark)
        click.echo(f"{grade}  {printable(finding.subject)}: {printable(finding.text)}")
    sys.exit(1 if any(finding.grade == "FAIL" for finding in findings) else 0)

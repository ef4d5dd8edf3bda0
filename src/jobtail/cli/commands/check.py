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
def command(config: Path | None) -> None:
    """Check the configuration, and try each source once.

    Nothing is stored or sent. The exit status is 1 if anything is wrong.
    """
    from jobtail.checkup import check_all

    findings = asyncio.run(check_all(with_sources(settings(config), ())))
    for finding in findings:
        mark = {"ok": "green", "note": "yellow", "FAIL": "red"}[finding.grade]
        grade = click.style(finding.grade.ljust(4), fg=mark)
        click.echo(f"{grade}  {printable(finding.subject)}: {printable(finding.text)}")
    sys.exit(1 if any(finding.grade == "FAIL" for finding in findings) else 0)

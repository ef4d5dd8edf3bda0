"""`jobtail init`: write a first configuration."""

import os
from pathlib import Path

import click

from jobtail.config.starter import starter_config, user_unit
from jobtail.locations import SYSTEM_CONFIG, user_config
from jobtail.model.errors import JobtailError


@click.command()
@click.option(
    "--system", is_flag=True, help=f"Write {SYSTEM_CONFIG}, for every user's jobs, and no user unit."
)
@click.option(
    "--config", type=click.Path(path_type=Path), metavar="FILE", help="Write the configuration here."
)
@click.option("--force", is_flag=True, help="Replace files that exist.")
def command(system: bool, config: Path | None, force: bool) -> None:
    """Write a configuration for what this machine has, and a systemd user unit."""
    config = (config or (SYSTEM_CONFIG if system else user_config())).absolute()
    files = {config: starter_config(system)}
    if not system:
        files[user_config().parent.parent / "systemd/user/jobtail.service"] = user_unit(config)
    if not force and (existing := [path for path in files if path.exists()]):
        raise JobtailError(f"{existing[0]} exists. Nothing was written; pass --force to replace it.")
    for path, text in files.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(0o640 if system else 0o600)  # it may come to hold a webhook's secret
            path.write_text(text)
        except OSError as error:
            raise JobtailError(f"cannot write {path}: {error.strerror}") from None
        click.echo(f"Wrote {path}")
    steps = [
        "systemctl --user daemon-reload",
        "systemctl --user enable --now jobtail",
        "loginctl enable-linger",
    ]
    if system:
        steps = [f"chgrp jobtail {os.fspath(config)}", "systemctl enable --now jobtail"]
    click.echo("\nNext:\n" + "\n".join(f"  {step}" for step in (f"jobtail check --config {config}", *steps)))

"""`jobtail init`: write a first configuration."""

from pathlib import Path

import click

from jobtail.api.job_ids import JobIdsRequest
from jobtail.api.remote import RemoteClient
from jobtail.cli.options import daemon_address
from jobtail.cli.starter import cron_line, has_user_systemd, starter_config, user_unit
from jobtail.host.locations import SYSTEM_CONFIG, user_config
from jobtail.model.errors import JobtailError


@click.command()
@click.option(
    "--system", is_flag=True, help=f"Write {SYSTEM_CONFIG}, for every user's jobs, and no user unit."
)
@click.option(
    "--config", type=click.Path(path_type=Path), metavar="FILE", help="Write the configuration here."
)
@click.option("--force", is_flag=True, help="Replace files that exist, and pass over a site's daemon.")
def command(system: bool, config: Path | None, force: bool) -> None:
    """Write a configuration for what this machine has, and say how to start it."""
    if not (system or force) and (address := _site_daemon()):
        click.echo(
            f"This site runs jobtail, at {address}, so you need no daemon of your own. Try `jobtail why`.\n"
            "Nothing was written. To follow your own files or managers as well, pass --force."
        )
        return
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
    click.echo(f"\nNext:\n  jobtail check --config {config}\n{_how_to_start(config, system)}")


def _site_daemon() -> str | None:
    try:
        daemon = RemoteClient(daemon_address(None, None), timeout=10)
        daemon.ask(JobIdsRequest(prefix="0"))
    except JobtailError:
        return None
    return daemon.address


def _how_to_start(config: Path, system: bool) -> str:
    if system:
        return f"  chgrp jobtail {config}\n  systemctl enable --now jobtail"
    if has_user_systemd():
        return (
            "  systemctl --user daemon-reload\n  systemctl --user enable --now jobtail\n"
            "  loginctl enable-linger"
        )
    return (
        "\nThis machine runs no systemd for its users. To collect every five minutes, add this line with\n"
        f"`crontab -e`, or with `scrontab -e` if your site has that in place of cron:\n\n{cron_line(config)}"
    )

"""The command group, and the options that commands share."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from msgspec import structs

from jobtail import __version__
from jobtail.config import Config, find_config, load_config, parse_listen, parse_zone
from jobtail.model.errors import JobtailError
from jobtail.model.text import printable


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        if hasattr(sys.stdout, "reconfigure"):  # a job's name may not fit the terminal's encoding
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except JobtailError as error:
            raise click.ClickException(printable(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="jobtail")
def main() -> None:
    """StallChange Slurm and Work Queue snapshots into events and Prometheus metrics.

    Start with `jobtail demo` to see it work, or `jobtail init` to set it up here.
    """


def _checked(read: Callable[[object], object]) -> Callable[[click.Context, click.Parameter, object], object]:
    def check(_: click.Context, __: click.Parameter, value: object) -> object:
        try:
            return None if value is None else read(value)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return check


config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Default: $JOBTAIL_CONFIG, ~/.config/jobtail/config.toml or /etc/jobtail/config.toml.",
)
state_option = click.option(
    "--state-dir", type=click.Path(path_type=Path), metavar="FOLDER", help="Where events and state are kept."
)
listen_option = click.option(
    "--listen", metavar="HOST:PORT", callback=_checked(parse_listen), help="Default: 127.0.0.1:19341."
)
timezone_option = click.option(
    "--timezone",
    metavar="ZONE",
    callback=_checked(parse_zone),
    help="The zone of Slurm's times, as Europe/Paris. Default: the date line's, else this machine's.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, one object a line.")


def settings(path: Path | None, **overrides: object) -> Config:
    """The configuration, with the options that were given laid over it."""
    given = {key: value for key, value in overrides.items() if value is not None}
    return structs.replace(load_config(path or find_config()), **given)

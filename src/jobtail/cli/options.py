"""The options that several commands share."""

import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING

import click

from jobtail.host.locations import SITE_SOCKET, default_state_dir, find_config

if TYPE_CHECKING:
    from jobtail.config import Config


def _read_setting(_: click.Context, option: click.Parameter, value: str | None) -> object:
    if value is None:
        return None
    from jobtail.config import parse_listen, parse_zone

    try:
        return parse_listen(value) if option.name == "listen" else parse_zone(value)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Default: $JOBTAIL_CONFIG, ~/.config/jobtail/config.toml or /etc/jobtail/config.toml.",
)
state_option = click.option(
    "--state-dir", type=click.Path(path_type=Path), metavar="FOLDER", help="Where events and state are kept."
)
cluster_option = click.option("--cluster", metavar="NAME", help="Only this cluster.")
listen_option = click.option(
    "--listen", metavar="HOST:PORT", callback=_read_setting, help="Default: 127.0.0.1:19341."
)
timezone_option = click.option(
    "--timezone",
    metavar="ZONE",
    callback=_read_setting,
    help="The zone of Slurm's times, as Europe/Paris. Default: the date line's, else this machine's.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, one object a line.")
server_option = click.option(
    "--server", metavar="SOCKET|URL", help="Ask this daemon. Default: $JOBTAIL_SERVER, or the site's."
)


def json_or_csv_option(command: Callable[..., None]) -> Callable[..., None]:
    @json_option
    @click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with a header.")
    @wraps(command)
    def checked(as_json: bool, as_csv: bool, **options: object) -> None:
        if as_json and as_csv:
            raise click.UsageError("use --json or --csv, not both")
        command(as_json=as_json, as_csv=as_csv, **options)

    return checked


def settings(path: Path | None, **overrides: object) -> "Config":
    """The whole configuration, with the options that were given laid over it."""
    from msgspec import structs

    from jobtail.config import load_config

    given = {key: value for key, value in overrides.items() if value is not None}
    return structs.replace(load_config(path or find_config()), **given)


def configured_state_dir(config: Path | None) -> Path:
    """The state folder that `jobtail run` would use with this configuration, or with the usual one."""
    return _configured_path(config, "state_dir") or default_state_dir()


def named_server(server: str | None) -> str | None:
    return server or os.environ.get("JOBTAIL_SERVER")


def daemon_address(server: str | None, config: Path | None) -> str:
    """The server that is named, or else the configuration's socket, or else the site's."""
    return named_server(server) or str(_configured_path(config, "socket") or SITE_SOCKET)


def _configured_path(config: Path | None, key: str) -> Path | None:
    """Reads one key without the full loader, which is slow to import."""
    config = config or find_config()
    if config is None:
        return None
    import tomllib

    try:
        named = tomllib.loads(config.read_text("utf-8-sig")).get(key)
    except (OSError, ValueError):
        named = ""
    if named is None or (named is False and key == "socket"):
        return None
    if isinstance(named, str) and named.strip() and named.isprintable():
        return config.absolute().parent / os.path.expanduser(named)
    # Something is wrong with the file, and the full loader can say what.
    from jobtail.config import load_config

    path: Path | None = getattr(load_config(config), key)
    return path

"""Where the configuration, the state folder and the socket are.

The commands that ask questions need two keys of the configuration, `state_dir` and `socket`. They find them
here, without loading the settings of every collector, so that they start quickly.
"""

import os
from pathlib import Path

SYSTEM_CONFIG = Path("/etc/jobtail/config.toml")
SITE_SOCKET = Path("/run/jobtail/jobtail.sock")


def user_config() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "jobtail/config.toml"


def find_config() -> Path | None:
    if named := os.environ.get("JOBTAIL_CONFIG"):
        return Path(named)
    return next((path for path in (user_config(), SYSTEM_CONFIG) if os.access(path, os.R_OK)), None)


def default_state_dir() -> Path:
    if from_systemd := os.environ.get("STATE_DIRECTORY"):
        return Path(from_systemd.split(":")[0])
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "jobtail"


def configured_state_dir(config: Path | None) -> Path:
    """The state folder that `jobtail run` would use with this configuration, or with the usual one."""
    return _configured_path(config, "state_dir") or default_state_dir()


def configured_socket(config: Path | None) -> Path:
    """A person's configuration has no socket of its own, and then it is the site's."""
    return _configured_path(config, "socket") or SITE_SOCKET


def _configured_path(config: Path | None, key: str) -> Path | None:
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

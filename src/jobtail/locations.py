"""Where the configuration and the state folder are.

The commands that only read the store need one key of the configuration, `state_dir`. They find it here,
without loading the settings of every collector, so that they start quickly.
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
    config = config or find_config()
    if config is None:
        return default_state_dir()
    import tomllib

    try:
        named = tomllib.loads(config.read_text("utf-8-sig")).get("state_dir")
    except (OSError, ValueError):
        named = ""
    if named is None:
        return default_state_dir()
    if isinstance(named, str) and named.strip() and named.isprintable():
        return config.absolute().parent / os.path.expanduser(named)
    # Something is wrong with the file, and the full loader can say what.
    from jobtail.config import load_config

    return load_config(config).state_dir

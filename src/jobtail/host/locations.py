"""Where the configuration, the state folder and the socket are."""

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

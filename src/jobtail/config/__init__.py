"""The configuration file."""

from jobtail.config.loading import load_config
from jobtail.config.notify_rule import NotifyRule
from jobtail.config.readers import parse_listen, parse_zone
from jobtail.config.settings import (
    Config,
    FileSettings,
    ManagerSettings,
    SlurmSettings,
    SourceSettings,
    WebSettings,
)

__all__ = [
    "Config",
    "FileSettings",
    "ManagerSettings",
    "NotifyRule",
    "SlurmSettings",
    "SourceSettings",
    "WebSettings",
    "load_config",
    "parse_listen",
    "parse_zone",
]

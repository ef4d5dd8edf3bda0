"""The configuration file."""

from jobtail.config.loading import find_config, load_config, parse_listen, parse_zone
from jobtail.config.settings import (
    Config,
    FileSettings,
    ManagerSettings,
    NotifyRule,
    SlurmSettings,
    SourceSettings,
    WebSettings,
)
from jobtail.model.policy import MetricSettings

__all__ = [
    "Config",
    "FileSettings",
    "ManagerSettings",
    "MetricSettings",
    "NotifyRule",
    "SlurmSettings",
    "SourceSettings",
    "WebSettings",
    "find_config",
    "load_config",
    "parse_listen",
    "parse_zone",
]

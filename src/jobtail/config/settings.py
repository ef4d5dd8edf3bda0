"""The settings, once checked. Durations are seconds. docs/configuration.md describes each key."""

import os
from pathlib import Path
from typing import TypeAlias

from msgspec import Struct, field

from jobtail.model.limits import MIB
from jobtail.model.policy import MetricSettings, Origin, StallLimits
from jobtail.model.times import DAY


def default_state_dir() -> Path:
    if from_systemd := os.environ.get("STATE_DIRECTORY"):
        return Path(from_systemd.split(":")[0])
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "jobtail"


class FileSettings(Struct, frozen=True):
    origin: Origin
    path: str
    timezone: str | None = None
    interval: float = 0.8
    timeout: float = 30


class SlurmSettings(Struct, frozen=True):
    origin: Origin
    kind: str
    interval: float = 30
    timeout: float = 60
    command_prefix: tuple[str, ...] = ()
    environment: tuple[tuple[str, str], ...] = ()
    nodes: bool = True
    accounting: bool = True
    node_interval: float | None = None
    accounting_interval: float | None = None
    progress_interval: float | None = None
    progress_jobs: int = 200


class ManagerSettings(Struct, frozen=True):
    origin: Origin
    kind: str
    catalog: str | None = None
    manager: tuple[str, int] | None = None
    ssl: bool = False
    interval: float = 30
    timeout: float = 20
    command_prefix: tuple[str, ...] = ()
    environment: tuple[tuple[str, str], ...] = ()


SourceSettings: TypeAlias = FileSettings | SlurmSettings | ManagerSettings


class TlsSettings(Struct, frozen=True):
    cert_file: Path
    key_file: Path
    client_ca_file: Path | None = None
    client_auth_type: str = "NoClientCert"
    min_version: str = "TLS12"


class WebSettings(Struct, frozen=True):
    tls: TlsSettings | None = None
    users: tuple[tuple[str, str], ...] = ()  # names and bcrypt hashes


class NotifyRule(Struct, frozen=True):
    name: str
    webhook: str | None = None
    apprise: str | None = None
    kinds: frozenset[str] = frozenset()
    states: frozenset[str] = frozenset()
    users: frozenset[str] = frozenset()
    reasons: frozenset[str] = frozenset()
    fold: float = 5
    max_age: float = DAY

    def __repr__(self) -> str:
        return f"NotifyRule({self.name!r})"  # its address may hold a secret


class Config(Struct, frozen=True):
    listen: tuple[str, int] = ("127.0.0.1", 19341)
    state_dir: Path = field(default_factory=default_state_dir)
    sources: tuple[SourceSettings, ...] = ()
    stall: StallLimits = StallLimits()
    metrics: MetricSettings = MetricSettings()
    web: WebSettings = WebSettings()
    notify: tuple[NotifyRule, ...] = ()
    max_age: float = 90 * DAY
    max_size: int = 1024 * MIB

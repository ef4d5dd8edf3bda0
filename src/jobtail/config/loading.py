"""Loads a TOML file into checked settings. The structs in settings.py declare the keys."""

from pathlib import Path
from typing import Annotated, TypeVar

from msgspec import Struct

from jobtail.config import readers
from jobtail.config.notify_rule import NotifyRule
from jobtail.config.settings import (
    Config,
    FileSettings,
    ManagerSettings,
    SlurmSettings,
    SourceSettings,
    TlsSettings,
    WebSettings,
    Zone,
)
from jobtail.config.table import Table, keys_of
from jobtail.config.types import Example, Name, Names, one_of
from jobtail.model.errors import ConfigError
from jobtail.model.policy import MetricSettings, Origin, Scope, StallLimits
from jobtail.model.privacy import AccessSettings

S = TypeVar("S", bound=Struct)

_TOP_KEYS, _RETENTION_KEYS = ("listen", "socket", "url", "state_dir"), ("max_age", "max_size")


class _Naming(Struct):
    name: Name | None = None


class _Identity(Struct):
    kind: Annotated[str, lambda value: one_of(value, _SOURCE_KINDS), Example('"file"')]
    cluster: Name | None = None


class _JobScope(Struct):
    users: Annotated[frozenset[str], readers.user_names] = frozenset()
    accounts: Names = frozenset()
    partitions: Names = frozenset()


class _ManagerScope(Struct):
    owners: Names = frozenset()
    projects: Names = frozenset()


class _UnusedZone(Struct):
    """Ignored, as a live source asks for Unix times. A file source may have been edited into a live one."""

    timezone: Zone | None = None


_SOURCE_KINDS: dict[str, tuple[type[SourceSettings], list[type[Struct]]]] = {
    "file": (FileSettings, [_JobScope, _ManagerScope]),
    "scontrol": (SlurmSettings, [_JobScope]),
    "squeue": (SlurmSettings, [_JobScope]),
    "work_queue": (ManagerSettings, [_ManagerScope]),
    "taskvine": (ManagerSettings, [_ManagerScope]),
}


def load_config(path: Path | None) -> Config:
    if path is None:
        return Config()
    import tomllib

    try:
        return _config(Table(tomllib.loads(path.read_text("utf-8-sig")), "", path.absolute().parent))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f'{path} is not valid TOML: {error}. Text goes in straight quotes: "30s"') from None
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def every_key() -> dict[str, list[str]]:
    """The keys that a file may set, by the name of their table. The top of the file is ""."""
    source_structs: list[type[Struct]] = [_Naming, _Identity]
    for settings, scopes in _SOURCE_KINDS.values():
        source_structs += [settings, *scopes]
    return {
        "": list(_TOP_KEYS),
        "source": list(dict.fromkeys(key for struct in source_structs for key in keys_of(struct))),
        "stall": keys_of(StallLimits),
        "metrics": keys_of(MetricSettings),
        "retention": list(_RETENTION_KEYS),
        "notify": keys_of(NotifyRule),
        "access": keys_of(AccessSettings),
        "web": ["basic_auth_users", "tls_server_config"],
        "web.tls_server_config": keys_of(TlsSettings),
    }


def _config(top: Table) -> Config:
    retention = top.table("retention")
    config = Config(
        **top.values(Config, _TOP_KEYS),
        **retention.values(Config, _RETENTION_KEYS),
        sources=tuple(_source(table) for table in top.tables("source")),
        stall=_whole(top.table("stall"), StallLimits),
        metrics=_whole(top.table("metrics"), MetricSettings),
        access=_whole(top.table("access"), AccessSettings),
        web=_web(top.table("web")),
        notify=tuple(_rule(table, number) for number, table in enumerate(top.tables("notify"), 1)),
    )
    top.refuse_unknown_keys()
    retention.refuse_unknown_keys()
    for key, used in (
        ("source", [source.origin.name for source in config.sources]),
        ("notify", [rule.name for rule in config.notify]),
    ):
        if twice := [name for name in used if used.count(name) > 1]:
            raise top.error(key, f"the name {twice[0]!r} is used twice; give each its own name")
    return config


def _whole(table: Table, struct: type[S], **given: object) -> S:
    settings = table.read(struct, **given)
    table.refuse_unknown_keys()
    return settings


def _source(table: Table) -> SourceSettings:
    if name := table.read(_Naming).name:
        table.place = f'source "{name}": '
    identity = table.read(_Identity)
    kind = identity.kind
    struct, scopes = _SOURCE_KINDS[kind]
    filters = {key: value for one in scopes for key, value in table.values(one, keys_of(one)).items()}
    if struct is SlurmSettings:
        table.read(_UnusedZone)
    settings: SourceSettings = _whole(
        table,
        struct,
        origin=Origin(name or kind, identity.cluster or "default", Scope(**filters), live=kind != "file"),
        names_cluster=identity.cluster is not None,
    )
    if isinstance(settings, FileSettings):
        return settings
    if settings.command_prefix and not all(readers.is_plain_value(item) for _, item in settings.environment):
        raise table.error("environment", "with a command_prefix, values cannot hold spaces or quotes")
    if isinstance(settings, ManagerSettings) and bool(settings.catalog) == bool(settings.manager):
        raise table.error(
            "catalog",
            'set either catalog = "host:9097" or manager = "host:9123"; there is no default catalog',
        )
    if isinstance(settings, ManagerSettings) and settings.version and not settings.manager:
        raise table.error("version", "this is only for a source with `manager`")
    return settings


def _web(table: Table) -> WebSettings:
    tls_table, users = table.table("tls_server_config"), table.table("basic_auth_users")
    table.refuse_unknown_keys()
    tls = _whole(tls_table, TlsSettings) if tls_table.content else None
    if tls and (tls.client_auth_type != "NoClientCert") != bool(tls.client_ca_file):
        raise tls_table.error("client_ca_file", "it and client_auth_type go together; set both or neither")
    hashes = []
    for user, value in users.content.items():
        try:
            hashes.append((user, readers.password_hash(value)))
        except ValueError as error:
            raise users.error(user, str(error)) from None
    return WebSettings(tls, tuple(hashes))


def _rule(table: Table, number: int) -> NotifyRule:
    name = table.read(_Naming).name
    rule = _whole(table, NotifyRule, name=name or f"notify-{number}", is_named=name is not None)
    try:
        rule.check()
    except ValueError as error:
        raise ConfigError(f"{table.place}{error}") from None
    return rule

"""From a TOML file to checked settings."""

import os
import re
import shlex
import tomllib
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from zoneinfo import ZoneInfoNotFoundError

from jobtail.config import section as read
from jobtail.config.section import Section
from jobtail.config.settings import (
    Config,
    FileSettings,
    ManagerSettings,
    NotifyRule,
    SlurmSettings,
    SourceSettings,
    TlsSettings,
    WebSettings,
)
from jobtail.formats.zones import named_zone
from jobtail.model.errors import ConfigError
from jobtail.model.events import KINDS
from jobtail.model.policy import MetricSettings, Origin, Scope, StallLimits

SYSTEM_CONFIG = Path("/etc/jobtail/config.toml")

_HOST_PORT = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9_][\w.-]*)|):(\d{1,5})", re.ASCII)
_NAME = re.compile(r"\w[\w .:@+-]{0,63}")
# With a command prefix these reach a remote shell, where they must stay one plain word.
_PLAIN_WORD = re.compile(r"[\w.@][\w.@-]*", re.ASCII)
_PLAIN_VALUE = re.compile(r"[\w.@%+=:,/-]*", re.ASCII)
_SIZE = re.compile(r"(\d{1,9}(?:\.\d+)?) ?([KMGT])i?B?", re.IGNORECASE)
_BCRYPT = re.compile(r"\$2[aby]\$\d\d\$[./A-Za-z0-9]{53}")


def user_config() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "jobtail/config.toml"


def find_config() -> Path | None:
    if named := os.environ.get("JOBTAIL_CONFIG"):
        return Path(named)
    return next((path for path in (user_config(), SYSTEM_CONFIG) if os.access(path, os.R_OK)), None)


def load_config(path: Path | None) -> Config:
    if path is None:
        return Config()
    try:
        return _config(Section(tomllib.loads(path.read_text("utf-8-sig")), ""), path.absolute().parent)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f'{path} is not valid TOML: {error}. Text goes in straight quotes: "30s"') from None
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def parse_listen(value: object) -> tuple[str, int]:
    match = _HOST_PORT.fullmatch(value) if isinstance(value, str) else None
    if not match or int(match[3]) > 65535:
        raise ValueError(f'{value!r} is not HOST:PORT; write one like "127.0.0.1:19341"')
    return match[1] or match[2] or "", int(match[3])


def parse_zone(value: object) -> str:
    try:
        if not read.text(value)[0].isalpha():
            raise ValueError
        return named_zone(str(value)).name
    except (ValueError, OSError, ZoneInfoNotFoundError):
        raise ValueError(f'{value!r} is not a time zone; write one like "Europe/Paris" or "UTC"') from None


def _config(top: Section, folder: Path) -> Config:
    def path(value: object) -> Path:
        return folder / os.path.expanduser(read.text(value))

    stall, metrics, retention = (top.section(key) for key in ("stall", "metrics", "retention"))
    caps = dict.fromkeys(("max_users", "max_accounts", "max_managers"), read.positive_count)
    config = Config(
        **top.given(listen=parse_listen, state_dir=path),
        **retention.given(max_age=read.duration, max_size=_size),
        sources=tuple(_source(section, path) for section in top.sections("source")),
        stall=StallLimits(**stall.given(**dict.fromkeys(StallLimits.__struct_fields__, _threshold))),
        metrics=MetricSettings(**metrics.given(by_user=read.flag, by_account=read.flag, **caps)),
        web=_web(top.section("web"), path),
        notify=tuple(_rule(section, number) for number, section in enumerate(top.sections("notify"), 1)),
    )
    for section in (top, stall, metrics, retention):
        section.finish()
    for key, used in (
        ("source", [source.origin.name for source in config.sources]),
        ("notify", [rule.name for rule in config.notify]),
    ):
        if twice := [name for name in used if used.count(name) > 1]:
            raise top.fail(key, f"the name {twice[0]!r} is used twice; give each its own name")
    return config


def _source(section: Section, path: Callable[[object], Path]) -> SourceSettings:
    name = section.get("name", _name)
    section.place = f'source "{name}": ' if name else section.place
    kind = section.need("kind", read.choice("file", "scontrol", "squeue", "work_queue", "taskvine"), '"file"')
    filters: dict[str, Callable[[Any], Any]] = {}
    if kind in ("file", "scontrol", "squeue"):
        filters |= {"users": _users, "accounts": read.names, "partitions": read.names}
    if kind in ("file", "work_queue", "taskvine"):
        filters |= {"owners": read.names, "projects": read.names}
    cluster = section.get("cluster", _name) or "default"
    origin = Origin(name or kind, cluster, Scope(**section.given(**filters)), live=kind != "file")
    common = section.given(interval=read.duration, timeout=read.duration)
    settings: SourceSettings
    if kind == "file":
        where = section.need("path", path, '"/data/captures/*.txt"')
        settings = FileSettings(origin, str(where), section.get("timezone", parse_zone), **common)
    else:
        common |= section.given(command_prefix=_prefix, environment=_environment)
        if common.get("command_prefix") and not all(
            _PLAIN_VALUE.fullmatch(value) for _, value in common.get("environment", ())
        ):
            raise section.fail("environment", "with a command_prefix, values cannot hold spaces or quotes")
        build = _slurm_source if kind in ("scontrol", "squeue") else _manager_source
        settings = build(section, origin, kind, common)
    section.finish()
    return settings


def _slurm_source(section: Section, origin: Origin, kind: str, common: dict[str, Any]) -> SourceSettings:
    # Accepted, as every source may name its zone; a live one asks Slurm for Unix times.
    section.get("timezone", parse_zone)
    own = section.given(
        nodes=read.flag,
        accounting=read.flag,
        node_interval=read.duration,
        accounting_interval=read.duration,
        progress_interval=read.duration,
        progress_jobs=read.positive_count,
    )
    return SlurmSettings(origin, kind, **common, **own)


def _manager_source(section: Section, origin: Origin, kind: str, common: dict[str, Any]) -> SourceSettings:
    own = section.given(catalog=_catalog, manager=_address, ssl=read.flag)
    section.finish()
    if ("catalog" in own) == ("manager" in own):
        raise section.fail(
            "catalog",
            'set either catalog = "host:9097" or manager = "host:9123"; there is no default catalog',
        )
    return ManagerSettings(origin, kind, **common, **own)


def _web(section: Section, path: Callable[[object], Path]) -> WebSettings:
    tls_section, users = section.section("tls_server_config"), section.section("basic_auth_users")
    tls = None
    if tls_section.table:
        tls = TlsSettings(
            tls_section.need("cert_file", path, '"server.crt"'),
            tls_section.need("key_file", path, '"server.key"'),
            **tls_section.given(
                client_ca_file=path,
                client_auth_type=read.choice(
                    "NoClientCert", "VerifyClientCertIfGiven", "RequireAndVerifyClientCert"
                ),
                min_version=read.choice("TLS12", "TLS13"),
            ),
        )
        if (tls.client_auth_type != "NoClientCert") != bool(tls.client_ca_file):
            raise tls_section.fail(
                "client_ca_file", "it and client_auth_type go together; set both or neither"
            )
    hashes = tuple((name, users.need(name, _password_hash, "")) for name in users.table)
    tls_section.finish()
    section.finish()
    return WebSettings(tls, hashes)


def _rule(section: Section, number: int) -> NotifyRule:
    rule = NotifyRule(
        section.get("name", _name) or f"notify-{number}",
        **section.given(
            webhook=_web_address,
            apprise=read.text,
            kinds=read.choices(*KINDS),
            states=lambda value: frozenset(state.upper() for state in read.names(value)),
            users=read.names,
            reasons=read.names,
            fold=read.duration_or_zero,
            max_age=read.duration,
        ),
    )
    section.finish()
    if bool(rule.webhook) == bool(rule.apprise):
        raise section.fail("webhook", 'set either webhook = "https://..." or apprise = "mailto://..."')
    return rule


def _name(value: object) -> str:
    name = unicodedata.normalize("NFC", read.text(value))
    if not _NAME.fullmatch(name):
        raise ValueError(f"{value!r} will not do; use up to 64 letters, digits, spaces and . : @ + - _")
    return name


def _users(value: object) -> frozenset[str]:
    users = read.names(value)
    for user in users:
        if not _PLAIN_WORD.fullmatch(user):
            raise ValueError(f'{user!r} is not a user name; list each in its own quotes: ["alice", "bob"]')
    return users


def _threshold(value: object) -> float | None:
    if value is True:
        raise ValueError('must be a duration such as "30m", or false to turn it off')
    return None if value is False else read.duration_or_zero(value)


def _size(value: object) -> int:
    match = _SIZE.fullmatch(value) if isinstance(value, str) else None
    if not match or not float(match[1]):
        raise ValueError('must be a size in quotes, such as "500MB" or "2GB"')
    return int(float(match[1]) * (1 << 10 * ("KMGT".index(match[2].upper()) + 1)))


def _prefix(value: object) -> tuple[str, ...]:
    return tuple(map(read.text, value) if isinstance(value, list) else shlex.split(read.text(value)))


def _environment(value: object) -> tuple[tuple[str, str], ...]:
    if not isinstance(value, dict) or not all(key.isidentifier() for key in value):
        raise ValueError('must be a table, such as { SLURM_CONF = "/etc/slurm/other.conf" }')
    return tuple((key, read.text(item)) for key, item in value.items())


def _address(value: object) -> tuple[str, int]:
    host, port = parse_listen(value)
    if not host or not port:
        raise ValueError(f'{value!r} needs a host and a port, such as "login1:9123"')
    return host, port


def _catalog(value: object) -> str:
    catalog = read.text(value).strip()
    if "://" in catalog:
        return _web_address(catalog)
    if not all(match and (match[1] or match[2]) for match in map(_HOST_PORT.fullmatch, catalog.split(","))):
        raise ValueError(f'{catalog!r} is not a catalog; write "host:9097" or "http://host:9097"')
    return catalog


def _web_address(value: object) -> str:
    """The complaint leaves the address out, as it may hold a secret."""
    address = read.text(value)
    try:
        parts = urlsplit(address)
        is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_usable = False
    if not is_usable:
        raise ValueError("must be an address that starts with http:// or https://")
    return address


def _password_hash(value: object) -> str:
    if not _BCRYPT.fullmatch(read.text(value)):
        raise ValueError("must be a bcrypt hash, not the password; make one with `jobtail hash-password`")
    return str(value)

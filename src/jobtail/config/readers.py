"""Reads the values that have a notation of their own: addresses, zones, commands and hashes."""

import re
import shlex
from urllib.parse import urlsplit

from jobtail.config.types import names, one_of, text
from jobtail.formats.zones import named_zone
from jobtail.model.job_use import QUERY_NAMES

_HOST_PORT = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9_][\w.-]*)|):(\d{1,5})", re.ASCII)
# With a command prefix these reach a remote shell, where they must stay one plain word.
_PLAIN_WORD = re.compile(r"[\w.@][\w.@-]*", re.ASCII)
_PLAIN_VALUE = re.compile(r"[\w.@%+=:,/-]*", re.ASCII)
_BCRYPT = re.compile(r"\$2[aby]\$\d\d\$[./A-Za-z0-9]{53}")


def parse_listen(value: object) -> tuple[str, int]:
    match = _HOST_PORT.fullmatch(value) if isinstance(value, str) else None
    if not match or int(match[3]) > 65535:
        raise ValueError(f'{value!r} is not HOST:PORT; write one like "127.0.0.1:19341"')
    return match[1] or match[2] or "", int(match[3])


def parse_zone(value: object) -> str:
    try:
        if not text(value)[0].isalpha():
            raise ValueError
        return named_zone(str(value)).name
    except (ValueError, OSError, KeyError):
        raise ValueError(f'{value!r} is not a time zone; write one like "Europe/Paris" or "UTC"') from None


def user_names(value: object) -> frozenset[str]:
    users = names(value)
    for user in users:
        if not _PLAIN_WORD.fullmatch(user):
            raise ValueError(f'{user!r} is not a user name; list each in its own quotes: ["alice", "bob"]')
    return users


def is_plain_value(value: str) -> bool:
    return bool(_PLAIN_VALUE.fullmatch(value))


def command_words(value: object) -> tuple[str, ...]:
    return tuple(map(text, value) if isinstance(value, list) else shlex.split(text(value)))


def environment(value: object) -> tuple[tuple[str, str], ...]:
    if not isinstance(value, dict) or not all(key.isidentifier() for key in value):
        raise ValueError('must be a table, such as { SLURM_CONF = "/etc/slurm/other.conf" }')
    return tuple((key, text(item)) for key, item in value.items())


def host_and_port(value: object) -> tuple[str, int]:
    host, port = parse_listen(value)
    if not host or not port:
        raise ValueError(f'{value!r} needs a host and a port, such as "login1:9123"')
    return host, port


def cctools_version(value: object) -> str:
    version = str(value).strip().removesuffix(" FINAL")
    if not re.fullmatch(r"[0-9]+\.[0-9]+\.[0-9]+", version):
        raise ValueError(f'{value!r} is not a version of CCTools with three numbers, such as "7.17.1"')
    return version


def catalog(value: object) -> str:
    named = text(value).strip()
    if "://" in named:
        return web_address(named)
    if not all(match and (match[1] or match[2]) for match in map(_HOST_PORT.fullmatch, named.split(","))):
        raise ValueError(f'{named!r} is not a catalog; write "host:9097" or "http://host:9097"')
    return named


def web_address(value: object) -> str:
    """The complaint leaves the address out, as it may hold a secret."""
    address = text(value).strip()
    try:
        parts = urlsplit(address)
        is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_usable = False
    if not is_usable:
        raise ValueError("must be an address that starts with http:// or https://")
    return address


def pages_address(value: object) -> str:
    """Links add a page's path to it. It must hold no secret, because every message shows it."""
    address = web_address(value).rstrip("/")
    if re.search(r"[\s?#@]", address):
        raise ValueError(
            'must be a host and a path with no password or query, such as "https://hpc.example.org/jobs"'
        )
    return address


def password_hash(value: object) -> str:
    if not _BCRYPT.fullmatch(text(value)):
        raise ValueError("must be a bcrypt hash, not the password; make one with `jobtail hash-password`")
    return str(value)


def listed_names(value: object) -> frozenset[str]:
    """For names that cannot hold a comma, where "a, b" must be a mistake for ["a", "b"]."""
    for name in names(value):
        if "," in name:
            raise ValueError(f'{name!r} is not one name; list each in its own quotes: ["a", "b"]')
    return names(value)


def labels(value: object) -> tuple[tuple[str, str], ...]:
    if not isinstance(value, dict) or not all(key.isidentifier() and key.isascii() for key in value):
        raise ValueError('must be a table of labels, such as { cluster = "east" }')
    return tuple((key, text(item)) for key, item in value.items())


def usage_queries(value: object) -> tuple[tuple[str, str], ...]:
    if not isinstance(value, dict):
        raise ValueError(f"must be a table of PromQL, with any of the keys {', '.join(QUERY_NAMES)}")
    return tuple((one_of(key, QUERY_NAMES), text(item)) for key, item in value.items())

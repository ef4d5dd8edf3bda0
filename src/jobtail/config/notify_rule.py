"""One `[[notify]]` rule. Addresses and headers may hold secrets, so no complaint repeats them."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Final, Literal
from urllib.parse import unquote

from msgspec import Struct

from jobtail.config import notify_filters, readers, types
from jobtail.config.types import NOT_A_KEY, Duration, DurationOrZero, FromFolder, Name, Names
from jobtail.model.times import DAY

USER: Final = "{user}"

_BETWEEN_ADDRESSES = re.compile(r"[\s,;]+(?=[A-Za-z0-9]+://)")
_USER_IN_HOST = re.compile(r"^\w+://(?:[^/?#]*@)?[^/?#@]*\{user\}[^/?#@]*(?:[/?#]|$)")
_USER_IN_MAIL_HOST = re.compile(
    r"[?&](?:smtp|host|port)=[^&]*\{user\}|[?&/][^@]*@[\w.-]*\{user\}", re.IGNORECASE
)
_PLACEHOLDER = re.compile(r"\{\s*(?:user|owner)\w*\s*\}", re.IGNORECASE)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_BYTES = 8192
_MOST_LOG_LINES = 100


class Header(Struct, frozen=True):
    name: str
    text: str  # the value, or what goes before the file's
    file: Path | None = None

    def __repr__(self) -> str:
        return f"Header({self.name!r})"

    def read(self) -> str:
        """Raises ValueError with the mend."""
        if self.file is None:
            return self.text
        try:
            with self.file.open(encoding="utf-8-sig") as file:
                content = file.read(_HEADER_BYTES + 1)
        except OSError as error:
            raise ValueError(f"{self.name}: cannot read {self.file}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise ValueError(f"{self.name}: {self.file} is not UTF-8; save it as UTF-8") from None
        if not (secret := content.strip()) or not secret.isprintable() or len(content) > _HEADER_BYTES:
            raise ValueError(
                f"{self.name}: {self.file} must hold one line, of up to {_HEADER_BYTES} characters"
            )
        return self.text + secret


def _headers(value: object, folder: Path) -> tuple[Header, ...]:
    if not isinstance(value, dict) or not all(map(_HEADER_NAME.fullmatch, value)):
        raise ValueError('must be a table of names and values, such as { Authorization = "Bearer ..." }')
    return tuple(_header(name, item, folder) for name, item in value.items())


def _header(name: str, value: object, folder: Path) -> Header:
    text, file = value, None
    if isinstance(value, dict) and "file" in value and value.keys() <= {"file", "prefix"}:
        text, file = value.get("prefix", ""), types.path(value["file"], folder)
    if not isinstance(text, str) or not text.isprintable():
        raise ValueError(f'{name}: must be one line of text, or {{ file = "token.txt", prefix = "Bearer " }}')
    return Header(name, text, file)


def _command(value: object, folder: Path) -> tuple[str, ...]:
    words = shlex.split(value) if isinstance(value, str) else value
    if (
        not isinstance(words, list)
        or not words
        or not all(isinstance(w, str) and "\0" not in w for w in words)
    ):
        raise ValueError(
            'must be a program and its arguments, such as ["/usr/local/bin/page", "--team", "hpc"]'
        )
    if any(USER in word for word in words):
        raise ValueError("{user} is not filled in here; each event in the command's input names its user")
    program = types.text(words[0])
    return (str(types.path(program, folder)) if "/" in program else program, *words[1:])


def _apprise(value: object) -> str:
    return " ".join(map(types.text, value) if isinstance(value, list) else [types.text(value)]).strip()


def _log_lines(value: object) -> int:
    if isinstance(value, bool):
        return 10 * value
    if not isinstance(value, int) or not 0 <= value <= _MOST_LOG_LINES:
        raise ValueError(f"must be a number of lines, up to {_MOST_LOG_LINES}, with no quotes")
    return value


class NotifyRule(Struct, frozen=True):
    name: Name
    webhook: Annotated[str, readers.web_address] | None = None
    apprise: Annotated[str, _apprise] | None = None
    kinds: Annotated[frozenset[str], notify_filters.kinds] = frozenset()
    states: Annotated[frozenset[str], notify_filters.states] = frozenset()
    users: Annotated[frozenset[str], readers.listed_names] = frozenset()
    reasons: Names = frozenset()
    fold: DurationOrZero = 5
    max_age: Duration = DAY
    command: Annotated[tuple[str, ...], FromFolder(_command)] = ()
    headers: Annotated[tuple[Header, ...], FromFolder(_headers)] = ()
    causes: Annotated[frozenset[str], notify_filters.causes] = frozenset()
    except_causes: Annotated[frozenset[str], notify_filters.causes] = frozenset()
    names: Names = frozenset()  # globs
    accounts: Annotated[frozenset[str], readers.listed_names] = frozenset()
    partitions: Annotated[frozenset[str], readers.listed_names] = frozenset()
    arrays: Literal["summary", "tasks"] = "summary"
    every_event: bool = True
    log_lines: Annotated[int, _log_lines] = 0
    is_named: Annotated[bool, NOT_A_KEY] = True  # False if `name` only gives its place in the file

    def __repr__(self) -> str:
        return f"NotifyRule({self.name!r})"

    def addresses(self) -> list[str]:
        """Apprise may be given several. A command's is its words."""
        if self.apprise:
            return list(dict.fromkeys(_BETWEEN_ADDRESSES.split(self.apprise)))
        return [self.webhook or shlex.join(self.command)]

    def check(self) -> None:
        """Raises ValueError if keys that are each right do not go together."""
        if sum(map(bool, (self.webhook, self.apprise, self.command))) != 1:
            raise ValueError(
                'webhook: set either webhook = "https://...", apprise = "mailto://..." or command = ["..."]'
            )
        if self.headers and not self.webhook:
            raise ValueError("headers: only a webhook takes them")
        if self.causes and self.causes <= self.except_causes:
            raise ValueError("except_causes: it leaves none of causes, so the rule would never fire")
        notify_filters.check_reasons(self.reasons, self.kinds, self.states)
        for address in () if self.command else self.addresses():
            _check_placeholder("webhook" if self.webhook else "apprise", address)


def _check_placeholder(key: str, address: str) -> None:
    if any(found != USER for found in _PLACEHOLDER.findall(address)):
        raise ValueError(f"{key}: write the owner's name as {USER}")
    after_scheme = unquote(address.partition("://")[2])
    if _USER_IN_HOST.search(address) or (key == "apprise" and _USER_IN_MAIL_HOST.search(after_scheme)):
        raise ValueError(
            f"{key}: {USER} cannot be in a host's name; put it in the path, or write to={USER}@example.org"
        )

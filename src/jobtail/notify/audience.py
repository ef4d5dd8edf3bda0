"""The owners who get messages: what each has chosen, what each may see, and where their messages go."""

import re
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

from msgspec import Struct

from jobtail.config.notify_rule import USER
from jobtail.model.subscriptions import Level, Subscription
from jobtail.model.viewer import Viewer

# Nothing that means something in an address, a list of addresses or a header.
_SAFE_NAME = re.compile(r"\w[\w.-]{0,63}", re.ASCII)
_LINE = re.compile(r'"?([^\s,;:="]+)"?[\s,;:=]+["<]?([^\s,;"<>]+)[">]?')
# Apprise would drop the start of any other, and mail o'neil's jobs to neil.
_SAFE_ADDRESS = re.compile(r"\w[\w+-]*(?:\.[\w+-]+)*(?:@[\w.-]+)?", re.ASCII)
_WITH_DOMAIN = re.compile(r"\{user\}(?:(?:@|%40)[\w.-]+)?")


class Audience(Struct):
    """What all rules know of those who get their messages. The daemon keeps it up to date."""

    subscriptions: dict[str, Subscription] = {}  # by user
    url: str | None = None  # where they find the pages
    viewer_of: Callable[[str], Viewer] = Viewer  # what the site lets a user see

    def level(self, owner: str | None) -> Level | None:
        return chosen.level if (chosen := self.subscriptions.get(owner or "")) else None

    def own_viewer(self, owner: str) -> Viewer:
        """Mail is forwarded and kept, so it shows only the owner's jobs, even to an operator."""
        allowed = self.viewer_of(owner)
        return Viewer(owner, sees_nodes=allowed.sees_nodes, sees_reservations=allowed.sees_reservations)


class AddressBook:
    """The file is read again when it has changed, so that a new user needs no reload."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._version: object = None
        self._addresses: dict[str, str] = {}

    def read(self) -> dict[str, str]:
        """Raises ValueError with the fix."""
        try:
            status = self._path.stat()
            if (version := (status.st_ino, status.st_size, status.st_mtime_ns)) != self._version:
                self._addresses = self._parse(self._path.read_text("utf-8-sig"))
                self._version = version
        except OSError as error:
            raise ValueError(f"cannot read {self._path}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise ValueError(f"{self._path} is not UTF-8; save it as UTF-8") from None
        return self._addresses

    def _parse(self, text: str) -> dict[str, str]:
        addresses: dict[str, str] = {}
        for number, line in enumerate(text.splitlines(), 1):
            if not (entry := line.partition("#")[0].strip().rstrip(",; \t")):  # spreadsheets pad rows
                continue
            if not (match := _LINE.fullmatch(entry)):
                raise ValueError(
                    f"{self._path}, line {number}: write a user and one address, as in: ann a.lee@example.org"
                )
            if "@" in match[1] and "@" not in match[2]:
                raise ValueError(f"{self._path}, line {number}: write the user first, then a whole address")
            if not _SAFE_ADDRESS.fullmatch(match[2]):
                raise ValueError(
                    f"{self._path}, line {number}: an address can have only ASCII letters, digits "
                    "and . _ + - around its @; use an alias"
                )
            if addresses.setdefault(match[1], match[2]) != match[2]:
                raise ValueError(f"{self._path}, line {number}: {match[1]!r} already has another address")
        return addresses


def with_owner(address: str, owner: str, listed: str | None = None) -> str | None:
    """A listed mail address also replaces the domain after {user}. None if the name is not safe to put in."""
    if listed and "@" in listed:
        return _WITH_DOMAIN.sub(quote(listed, safe=""), address)
    if listed:
        return address.replace(USER, quote(listed, safe=""))
    return address.replace(USER, owner) if _SAFE_NAME.fullmatch(owner) else None

"""HTTP headers, for webhooks and for Prometheus. A value may be secret, so no complaint repeats it."""

import re
from pathlib import Path
from typing import Annotated, TypeAlias

from msgspec import Struct

from jobtail.config import types

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_BYTES = 8192


class Header(Struct, frozen=True):
    name: str
    text: str  # the value, or what goes before the file's
    file: Path | None = None

    def __repr__(self) -> str:
        return f"Header({self.name!r})"

    def read(self) -> str:
        """Raises ValueError with the fix."""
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


Headers: TypeAlias = Annotated[tuple[Header, ...], types.FromFolder(_headers)]

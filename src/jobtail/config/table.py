"""Reads a TOML table into Structs, so that every complaint names the key and the fix.

A Struct's fields are the keys. Each value first goes through the reading function of its field's type, if
it has one (see types.py), and then through `msgspec.convert`, which holds it to the type.
"""

from collections.abc import Collection
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import FieldInfo, fields

from jobtail.config import types
from jobtail.model.errors import ConfigError
from jobtail.model.text import suggest

S = TypeVar("S", bound=Struct)

_FIXES: dict[object, str] = {
    bool: "must be true or false, with no quotes",
    int: "must be a whole number above 0, with no quotes",
}


def keys_of(struct: type[Struct]) -> list[str]:
    return [field.encode_name for field in _key_fields(struct)]


def _key_fields(struct: type[Struct]) -> list[FieldInfo]:
    return [field for field in fields(struct) if types.NOT_A_KEY not in _unwrap(field.type)[1]]


def _unwrap(annotation: Any) -> tuple[list[Any], list[Any]]:
    """The alternatives that a type allows, and all that they are annotated with."""
    if get_origin(annotation) is Annotated:
        inner, *notes = get_args(annotation)
        alternatives, inner_notes = _unwrap(inner)
        return alternatives, notes + inner_notes
    if get_origin(annotation) in (Union, UnionType):
        parts = [_unwrap(part) for part in get_args(annotation)]
        return [one for part in parts for one in part[0]], [note for part in parts for note in part[1]]
    return [annotation], []


class Table:
    def __init__(self, content: object, place: str, folder: Path) -> None:
        """`place` opens each complaint, as in "stall." or "source 2: "."""
        if not isinstance(content, dict):
            raise ConfigError(f"{place.rstrip('.: ')} must be a table of keys and values")
        self.content: dict[str, Any] = content
        self.place = place
        self._folder = folder
        self._known: list[str] = []

    def error(self, key: str, complaint: str) -> ConfigError:
        return ConfigError(f"{self.place}{key}: {complaint}")

    def read(self, struct: type[S], **given: Any) -> S:
        """`given` fills the fields that are not read from the table."""
        values = self.values(struct, [key for key in keys_of(struct) if key not in given])
        try:
            return struct(**given, **values)
        except ValueError as error:  # from `__post_init__`, which checks keys against each other
            raise ConfigError(f"{self.place}{error}") from None

    def values(self, struct: type[Struct], keys: Collection[str]) -> dict[str, Any]:
        """Those of a Struct's keys that are set, as arguments for it."""
        wanted = [field for field in _key_fields(struct) if field.encode_name in keys]
        self._known += [field.encode_name for field in wanted]
        values = {}
        for field in wanted:
            if field.encode_name in self.content:
                try:
                    values[field.name] = self._convert(self.content[field.encode_name], field)
                except ValueError as error:
                    raise self.error(field.encode_name, str(error)) from None
            elif field.required:
                raise self._missing(field)
        return values

    def table(self, key: str) -> "Table":
        self._known.append(key)
        return Table(self.content.get(key, {}), f"{self.place}{key}.", self._folder)

    def tables(self, key: str) -> list["Table"]:
        self._known.append(key)
        contents = self.content.get(key, [])
        if not isinstance(contents, list):
            raise self.error(key, f"write [[{key}]], with two brackets, above each one")
        return [Table(one, f"{key} {number}: ", self._folder) for number, one in enumerate(contents, 1)]

    def refuse_unknown_keys(self) -> None:
        known = dict.fromkeys(self._known)
        for key in self.content:
            if key not in known:
                raise self.error(repr(key)[1:-1], f"unknown key; {suggest(key, known)}")

    def _missing(self, field: FieldInfo) -> ConfigError:
        key, notes = field.encode_name, _unwrap(field.type)[1]
        example = next((note.text for note in notes if isinstance(note, types.Example)), "...")
        import difflib

        typos = difflib.get_close_matches(key, self.content.keys() - set(self._known), n=1)
        in_place = f" (in place of {typos[0]!r})" if typos else ""
        return self.error(key, f"missing; add {key} = {example}{in_place}")

    def _convert(self, value: object, field: FieldInfo) -> object:
        alternatives, notes = _unwrap(field.type)
        first, wanted = alternatives[0], field.type
        reader = next((note for note in notes if callable(note) or isinstance(note, types.FromFolder)), None)
        if value is False and NoneType in alternatives and field.default is not None:
            return None  # turns off what is on by default
        if isinstance(reader, types.FromFolder):
            value = reader.read(value, self._folder)
        elif reader:
            value = reader(value)
        elif first is float and NoneType in alternatives:  # the model's `Threshold`
            value = types.threshold(value)
        elif first is str:
            value = types.text(value)
        elif first == frozenset[str]:
            value = types.names(value)
        elif get_origin(first) is Literal:
            value = types.one_of(value, get_args(first))
        elif first is int and not notes:
            wanted = Annotated[int, Meta(gt=0)]
        try:
            return msgspec.convert(value, wanted)
        except msgspec.ValidationError as error:
            raise ValueError(str(error) if notes else _FIXES.get(first, str(error))) from None

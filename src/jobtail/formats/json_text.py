"""JSON as schedulers write it, decoded within bounds on time and memory."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import accumulate, chain
from typing import Any

import msgspec

from jobtail.model.limits import JOBS_PER_SNAPSHOT, JSON_DEPTH, JSON_VALUES, JSON_VALUES_AT_ONCE

# An open string runs to the end of its line, so that a cut one costs only that line.
_NOT_BRACKETS = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?|[^"\[\]{}]++')
# A search holds the GIL until it ends, so a long text is searched in slices.
_SLICE = re.compile(r'(?:"(?:[^"\\\n]++|\\.)*+"?|[^"]{1,1000}+){1,2000}+')
_STEPS = {"[": 1, "{": 1, "]": -1, "}": -1}
_STRING = re.compile(rb'"(?:[^"\\\n]++|\\.)*+"?')
_ONE_KIND, _NEITHER = bytes.maketrans(b"[{]}", b"(())"), bytes(set(range(256)) - set(b"[{]}"))
_ESCAPE = re.compile(r"\\(.)")
_SPACE = re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder(strict=False)


class _Skipped(msgspec.Struct, gc=False):
    """The cheapest thing that an object can be decoded to."""


def count_values(text: str) -> int:
    """A quick upper bound: each value but the first follows a comma or an opening bracket."""
    return text.count(",") + text.count("{") + text.count("[")


def _check_values(count: int, limit: int) -> None:
    if count > limit:
        raise ValueError(f"the JSON holds over {limit:,} values")


def depth_inside(lines: bytes, depth: int) -> int | None:
    """Like `depth_after`, and quicker. None if these lines may end the document, or nest too deep."""
    unmatched = lines.translate(_ONE_KIND, _NEITHER)
    if unmatched and b'"' in lines:
        unmatched = _STRING.sub(b"", lines).translate(_ONE_KIND, _NEITHER)
    levels = 0
    while b"()" in unmatched and levels <= JSON_DEPTH:
        unmatched, levels = unmatched.replace(b"()", b""), levels + 1
    lowest = depth - unmatched.count(b")")
    last = lowest + unmatched.count(b"(")
    return last if lowest > 0 and max(depth, last) + levels <= JSON_DEPTH else None


def depth_after(text: str, depth: int = 0) -> int:
    """How many brackets are open after `text`, given how many were open before it."""
    _check_values(count_values(text), JSON_VALUES)
    brackets = chain.from_iterable(_NOT_BRACKETS.sub("", piece[0]) for piece in _SLICE.finditer(text))
    for reached in accumulate(map(_STEPS.__getitem__, brackets), initial=depth):
        if reached > JSON_DEPTH:
            raise ValueError(f"the JSON is nested more than {JSON_DEPTH} deep")
    return reached


def decode_all(text: str) -> Iterator[Any]:
    """Each value in the text. CCTools before 7.17 writes an apostrophe as \\', which JSON forbids."""
    _check_values(count_values(text), JSON_VALUES_AT_ONCE)
    if "\\'" in text:
        text = _ESCAPE.sub(lambda escape: "'" if escape[1] == "'" else escape[0], text)
    position = 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        try:
            value, position = _DECODER.raw_decode(text, space.end())
        except RecursionError:
            raise ValueError(f"the JSON is nested more than {JSON_DEPTH} deep") from None
        yield value


def decode_lazily(text: str, long_lists: Collection[str]) -> list[Any]:
    """Like decode_all, but the members of the lists under those keys stay encoded, for `objects`."""
    if text.startswith("{"):
        try:
            fields = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
            rest = (str(value, "utf-8") for key, value in fields.items() if key not in long_lists)
            _check_values(len(fields) + sum(map(count_values, rest)), JSON_VALUES_AT_ONCE)
            return [
                {
                    key: _members(value) if key in long_lists else msgspec.json.decode(value)
                    for key, value in fields.items()
                }
            ]
        except (msgspec.DecodeError, RecursionError):
            pass  # not strict JSON, or several documents
    return list(decode_all(text))


def _members(encoded: msgspec.Raw) -> list[msgspec.Raw]:
    is_long = len(encoded) > JSON_VALUES_AT_ONCE
    if is_long and len(msgspec.json.decode(encoded, type=list[_Skipped | None])) > JOBS_PER_SNAPSHOT:
        raise ValueError(f"the JSON lists over {JOBS_PER_SNAPSHOT:,} records")
    return msgspec.json.decode(encoded, type=list[msgspec.Raw])


def objects(members: Iterable[Any]) -> Iterator[dict[str, Any]]:
    """Decodes each member of a list from decode_lazily. One that is not an object becomes an empty one."""
    for member in members:
        value = next(decode_all(bytes(member).decode())) if isinstance(member, msgspec.Raw) else member
        yield value if isinstance(value, dict) else {}

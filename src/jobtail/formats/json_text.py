"""JSON as schedulers write it."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import accumulate
from typing import Any

import msgspec

from jobtail.model.limits import JSON_DEPTH

# An open string runs to the end of its line, so that a cut one costs only that line.
_NOT_BRACKETS = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?|[^"\[\]{}]++')
# Another thread cannot run during one search or one decoding, so a long text is taken in slices.
_SLICE = re.compile(r'(?:"(?:[^"\\\n]++|\\.)*+"?|[^"]{1,1000}+){1,2000}+')
_ESCAPE = re.compile(r"\\(.)")
_SPACE = re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder(strict=False)


def depth_after(text: str, depth: int = 0) -> int:
    """How many brackets are open after `text`, given how many were open before it."""
    brackets = (bracket for piece in _SLICE.finditer(text) for bracket in _NOT_BRACKETS.sub("", piece[0]))
    steps = (1 if bracket in "[{" else -1 for bracket in brackets)
    for depth in accumulate(steps, initial=depth):  # noqa: B020
        if depth > JSON_DEPTH:
            raise ValueError(f"the JSON is nested more than {JSON_DEPTH} deep")
    return depth


def decode_all(text: str) -> Iterator[Any]:
    """Each value in the text. CCTools before 7.17 writes an apostrophe as \\', which JSON forbids."""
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
            return [
                {
                    key: msgspec.json.decode(value, type=list[msgspec.Raw] if key in long_lists else Any)
                    for key, value in fields.items()
                }
            ]
        except (msgspec.DecodeError, RecursionError):
            pass  # not strict JSON, or several documents
    return list(decode_all(text))


def objects(members: Iterable[Any]) -> Iterator[dict[str, Any]]:
    """Each member of a list from decode_lazily. What is no object comes as an empty one."""
    for member in members:
        value = next(decode_all(bytes(member).decode())) if isinstance(member, msgspec.Raw) else member
        yield value if isinstance(value, dict) else {}

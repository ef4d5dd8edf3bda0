"""JSON as schedulers write it."""

import json
import re
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from jobtail.model.limits import JSON_DEPTH

# An open string runs to the end of its line, so that a cut one costs only that line.
_NOT_BRACKETS = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?|[^"\[\]{}]++')
_ESCAPE = re.compile(r"\\(.)")
_SPACE = re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder(strict=False)


def depth_after(text: str, depth: int = 0) -> int:
    """How many brackets are open after `text`, given how many were open before it."""
    steps = (1 if bracket in "[{" else -1 for bracket in _NOT_BRACKETS.sub("", text))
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

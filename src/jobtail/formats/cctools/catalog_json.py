"""A list of status records as JSON: /query.json, or `work_queue_status -l`."""

from collections.abc import Iterable, Iterator
from typing import Any

from jobtail.formats.cctools.status import status_record
from jobtail.formats.items import Problem
from jobtail.formats.json_text import decode_all, depth_after
from jobtail.model.errors import SourceError
from jobtail.model.records import Factory, Manager

Status = Manager | Factory


def status_records(objects: Iterable[Any], now: int | None) -> Iterator[Status | Problem]:
    for fields in objects:
        try:
            if isinstance(fields, dict) and (record := status_record(fields, now)):
                yield record
        except ValueError as error:
            yield Problem.of(error)


def salvage(text: str, now: int | None) -> Iterator[Status | Problem]:
    """A catalog prints one record a line, so a bad one need cost only itself."""
    for line in text.split("\n"):
        line = line.strip().removeprefix("[").removesuffix("]")
        if line.startswith('{"'):
            try:
                depth_after(line)
                yield from status_records(list(decode_all(line)), now)
            except ValueError as error:
                yield Problem("unreadable", f"a status record is not JSON: {error}")


def parse_reply(reply: bytes, now: int) -> list[Status | Problem]:
    """A live reply, which must be a whole list to count as an answer."""
    text = reply.decode(errors="replace").strip()
    if not (text.startswith("[") and text.endswith("]")):
        raise SourceError("the reply is not a whole JSON list")
    try:
        depth_after(text)
        (objects,) = decode_all(text)
    except ValueError as error:
        found = list(salvage(text, now))
        if all(isinstance(item, Problem) for item in found):
            raise SourceError(f"the reply is not JSON: {error}") from None
        return found if any(isinstance(item, Problem) for item in found) else [*found, Problem.of(error)]
    return list(status_records(objects, now))

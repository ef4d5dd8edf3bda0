"""What the daemon and its page processes say to each other: msgpack, each message after its length."""

import struct
from typing import Final

from msgspec import Struct, msgpack

LENGTH: Final = struct.Struct("!I")


class Question(Struct):
    page: str  # the name of its module
    path: str
    pairs: list[tuple[str, str]]
    subject: str = ""  # the id or name in the path
    csv_file: str | None = None  # a download is written here, so that the daemon need not hold it


class Answer(Struct):
    status: int
    body: bytes
    content_type: str = "text/plain"
    fault: str | None = None  # for the daemon's log


def failure(cause: str) -> Answer:
    return Answer(500, b"the page could not be made; see the daemon's log\n", fault=cause)


def framed(message: Question | Answer) -> bytes:
    data = msgpack.encode(message)
    return LENGTH.pack(len(data)) + data

"""The stored captures, and reading a capture with no tracking."""

import gzip
import json

from jobtail.formats.capture import CaptureReader
from jobtail.formats.items import Problem, Sighting
from jobtail.machine import capture_zones
from jobtail.words.records import describe
from tests.support import CAPTURES

CASES = json.loads((CAPTURES / "cases.json").read_text("utf-8"))


def content(name):
    """A long capture is stored compressed, under its name with .gz."""
    path = CAPTURES / name
    path = path if path.exists() else path.with_name(f"{path.name}.gz")
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def read(text, timezone=None, cut_at=0):
    """What `jobtail parse` would print, and the problems."""
    reader, data = CaptureReader(*capture_zones(timezone)), text.encode() if isinstance(text, str) else text
    items = [*reader.feed(data[:cut_at]), *reader.feed(data[cut_at:]), *reader.finish()]
    records = [row for item in items if isinstance(item, Sighting) for row in describe(item.record)]
    return records, [item for item in items if isinstance(item, Problem)]


def fields(records, *names):
    return [tuple(record[name] for name in names) for record in records]

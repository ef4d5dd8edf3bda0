"""A call that worked against a release still binds."""

import pkgutil
from pathlib import Path

from tests.released.surface import parameters

RELEASED = [line.split() for line in Path(__file__).with_name("surface.txt").read_text().splitlines()]


def faults(name, *before):
    try:
        now = parameters(pkgutil.resolve_name(name))
    except (AttributeError, ImportError):
        yield "is gone"
        return
    by_name = {one.strip("@="): one for one in now}
    for place, one in enumerate(before):
        found = by_name.pop(one.strip("@="), None)
        if found is None:
            yield f"lost {one}"
        elif one.endswith("=") and not found.endswith("="):
            yield f"now needs {one}"
        elif not one.startswith("@") and (found.startswith("@") or now.index(found) != place):
            yield f"moved {one}"
    yield from (f"now needs {one}" for one in by_name.values() if not one.endswith("=") and one[0] != "*")


def test_released_names_keep_their_parameters():
    assert [f"{line[0]} {fault}" for line in RELEASED for fault in faults(*line)] == []

"""How far each notification rule has got. It is committed with the rest, on the tracking thread."""

from collections.abc import Mapping

from jobtail.intake.pipeline import Pipeline
from jobtail.notify.place import Place

_SPACE = "outbox"


def load_places(pipeline: Pipeline) -> dict[str, Place]:
    return dict(pipeline.tracker.work.table(_SPACE, Place).live)


def save_places(pipeline: Pipeline, changes: Mapping[str, Place | None]) -> None:
    """None deletes a rule's place."""
    table = pipeline.tracker.work.table(_SPACE, Place)
    for name, place in changes.items():
        if place is None:
            table.delete(name)
        else:
            table.put(name, place)
    pipeline.commit(ends_collection=False)

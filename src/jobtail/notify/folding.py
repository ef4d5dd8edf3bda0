"""Decides what goes into a recipient's next message."""

from collections.abc import Mapping

from msgspec import Struct, structs

from jobtail.notify.place import Backlog, Batch, HeldArray, Occasion, Span

_FAILURES_FOR_EARLY_WORD = 3


class ArrayProgress(Struct, frozen=True):
    """Numbers of tasks. Cancelled ones are in none."""

    unfinished: int = 0
    completed: int = 0
    failed: int = 0


def occasion_for(held: HeldArray, progress: ArrayProgress, is_overdue: bool) -> Occasion | None:
    """Why to write about an array now, if at all."""
    if not progress.unfinished:
        return "ended"
    if not held.span.count:
        return None
    if not held.had_word and not progress.completed and progress.failed >= _FAILURES_FOR_EARLY_WORD:
        return "failing"
    return "running" if is_overdue else None


def form_batch(backlog: Backlog, occasions: Mapping[str, Occasion], label: str, now: float) -> None:
    """Moves all that is waiting, and the arrays that have an occasion, into the backlog's batch."""
    arrays = [(backlog.arrays.pop(key), occasion) for key, occasion in occasions.items()]
    for key, (held, occasion) in zip(occasions, arrays, strict=True):
        if occasion != "ended":
            backlog.arrays[key] = structs.replace(held, span=Span(held.span.until), had_word=True)
    if arrays or backlog.waiting.count:
        count = backlog.waiting.count + sum(held.span.count for held, _ in arrays)
        backlog.batch = Batch(label, now, backlog.waiting, arrays, count)
        backlog.waiting = Span()

"""When a manager is stuck. Judged on new records only, and timed by the record's own clock."""

from collections.abc import Iterator, Mapping

from jobtail.model.policy import StallLimits
from jobtail.model.times import DAY, HOUR
from jobtail.tracking.managers.run import Run, Spell

Figures = Mapping[str, int | float]

# For each reason, the counters that must stay flat.
_FLAT = {
    "no_workers": ("tasks_done", "tasks_dispatched"),
    "not_dispatching": ("tasks_done", "tasks_dispatched"),
    "churning": ("tasks_done", "tasks_cancelled"),
    "no_completions": ("tasks_done",),
}
_WASTED_DISPATCHES = 10
_TASK_LENGTHS = 4


def review(run: Run, previous: Figures, limits: StallLimits) -> Iterator[tuple[bool, str, Spell]]:
    """Each stall that begins (True) or is recovered from (False) with the run's newest record."""
    figures, now = run.manager.figures, run.record_time
    for reason, counters in _FLAT.items():
        limit = _limit(reason, figures, limits)
        spell = run.spells.get(reason)
        holds = limit is not None and _holds(reason, figures, previous, spell, now, limit)
        if holds is None:
            continue  # a lean record, which cannot tell
        moved = spell and any(figures.get(name) not in (None, spell.figures.get(name)) for name in counters
                              if name in spell.figures)  # fmt: skip
        if spell and (moved or not holds):
            del run.spells[reason]
            if spell.announced and limit is not None and not run.released_all:
                yield False, reason, spell
            spell = None
        if not holds or limit is None:
            continue
        if spell is None:
            kept = {name: figures[name] for name in (*counters, "tasks_dispatched", "tasks_on_workers")
                    if name in figures}  # fmt: skip
            spell = run.spells[reason] = Spell(now, kept, quiet_since=now)
        if figures.get("tasks_dispatched", 0) > previous.get("tasks_dispatched", 0):
            spell.quiet_since = now
        lasted = now - spell.since >= limit and now > spell.since
        if lasted and not spell.announced and (reason != "churning" or _is_wasteful(figures, spell, now)):
            spell.announced = True
            yield True, reason, spell


def _limit(reason: str, figures: Figures, limits: StallLimits) -> float | None:
    limit: float | str | None = getattr(limits, reason)
    if not isinstance(limit, str):
        return limit
    done, spent = figures.get("tasks_done"), figures.get("time_workers_execute_seconds")
    return max(HOUR, _TASK_LENGTHS * spent / done) if done and spent is not None else DAY


def _holds(
    reason: str, figures: Figures, previous: Figures, spell: Spell | None, now: int, limit: float
) -> bool | None:
    waiting, connected = figures.get("tasks_waiting"), figures.get("workers_connected")
    sent = figures.get("tasks_on_workers")
    if reason == "churning":
        if "tasks_dispatched" not in figures or sent is None:
            return None
        rising = figures["tasks_dispatched"] > previous.get("tasks_dispatched", figures["tasks_dispatched"])
        # Losing and resending tasks takes a while each time, so a lull does not end the spell.
        return rising or (spell is not None and now - spell.quiet_since <= limit / 3)
    if reason == "no_workers":
        return None if waiting is None or connected is None else waiting > 0 and connected == 0
    if sent is None or waiting is None or connected is None:
        return None
    return waiting > 0 and sent == 0 and connected > 0 if reason == "not_dispatching" else sent > 0


def _is_wasteful(figures: Figures, spell: Spell, now: int) -> bool:
    """Sending tasks to workers that have just joined is no waste: those tasks are still there."""
    dispatched, kept = (
        figures[name] - spell.figures[name] for name in ("tasks_dispatched", "tasks_on_workers")
    )
    return (
        spell.quiet_since == now
        and dispatched >= _WASTED_DISPATCHES
        and dispatched - kept >= _WASTED_DISPATCHES
    )

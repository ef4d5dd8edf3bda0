"""When a manager is stuck. Judged on new records, by their own clock, and while its process is seen."""

from collections.abc import Iterator, Mapping

from jobtail.model.managers import ManagerStallTimer, Run
from jobtail.model.policy import StallLimits
from jobtail.model.times import DAY, HOUR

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


def review(
    run: Run, figures: Figures, now: int, previous: Figures, limits: StallLimits
) -> Iterator[tuple[bool, str, ManagerStallTimer]]:
    """Each stall that begins (True) or is recovered from (False) with these figures."""
    for reason, counters in _FLAT.items():
        limit = _limit(reason, run, limits)
        timer = run.timers.get(reason)
        holds = limit is not None and _holds(reason, figures, previous, timer, now, limit)
        if holds is None:
            continue  # a lean record, which cannot tell
        moved = timer and any(figures.get(name) not in (None, timer.figures.get(name)) for name in counters
                              if name in timer.figures)  # fmt: skip
        if timer and (moved or not holds):
            del run.timers[reason]
            if timer.announced and limit is not None and not run.released_all:
                yield False, reason, timer
            timer = None
        if not holds or limit is None:
            continue
        if timer is None:
            kept = {name: figures[name] for name in (*counters, "tasks_dispatched", "tasks_on_workers")
                    if name in figures}  # fmt: skip
            timer = run.timers[reason] = ManagerStallTimer(now, kept, quiet_since=now)
        if figures.get("tasks_dispatched", 0) > previous.get("tasks_dispatched", 0):
            timer.quiet_since = now
        lasted = now - timer.since >= limit and now > timer.since
        if lasted and not timer.announced and (reason != "churning" or _is_wasteful(figures, timer, now)):
            timer.announced = True
            yield True, reason, timer


def _limit(reason: str, run: Run, limits: StallLimits) -> float | None:
    limit: float | str | None = getattr(limits, reason)
    if not isinstance(limit, str):
        return limit
    mean = run.mean_task_seconds
    return DAY if mean is None else max(HOUR, _TASK_LENGTHS * mean)


def _holds(
    reason: str, figures: Figures, previous: Figures, timer: ManagerStallTimer | None, now: int, limit: float
) -> bool | None:
    waiting, connected = figures.get("tasks_waiting"), figures.get("workers_connected")
    sent = figures.get("tasks_on_workers")
    if reason == "churning":
        if "tasks_dispatched" not in figures or sent is None:
            return None
        rising = figures["tasks_dispatched"] > previous.get("tasks_dispatched", figures["tasks_dispatched"])
        # Losing and resending tasks takes a while each time, so a lull does not end the timer.
        return rising or (timer is not None and now - timer.quiet_since <= limit / 3)
    if reason == "no_completions":
        return None if sent is None else sent > 0
    if waiting is None or connected is None:
        return False if sent else None
    if reason == "no_workers":
        return waiting > 0 and connected == 0
    return None if sent is None else waiting > 0 and sent == 0 and connected > 0


def _is_wasteful(figures: Figures, timer: ManagerStallTimer, now: int) -> bool:
    """Whether tasks were sent and lost. Those that went to new workers and are still there do not count."""
    dispatched, kept = (
        figures[name] - timer.figures[name] for name in ("tasks_dispatched", "tasks_on_workers")
    )
    return (
        timer.quiet_since == now
        and dispatched >= _WASTED_DISPATCHES
        and dispatched - kept >= _WASTED_DISPATCHES
    )

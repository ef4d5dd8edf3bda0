"""How old each source's data is. A source that answers may still have nothing new to say."""

from typing import Literal, TypeAlias

from msgspec import Struct

from jobtail.api.status import source_row
from jobtail.api.view import View
from jobtail.model.stored import Health
from jobtail.model.times import DAY, MINUTE

# Down: its last poll failed. Late: its next answer is overdue. Quiet: its files hold nothing recent.
Standing: TypeAlias = Literal["up", "down", "late", "quiet"]

_POLLS_BEFORE_LATE = 3
_QUIET_SECONDS = 15 * MINUTE


class SourceAge(Struct):
    name: str
    cluster: str
    standing: Standing
    note: str | None
    answered_at: int | None
    data_at: int | None  # the time that its newest data describes
    misleads: bool  # what it last said could be taken for the present


def source_ages(view: View, now: int, cluster: str | None = None) -> list[SourceAge]:
    sources = {
        name: health
        for name, health in sorted(view.space("source", Health).items())
        if cluster in (None, health.cluster)
    }
    current = [health for health in sources.values() if _standing(health, now) == "up"]
    with_news = {health.cluster for health in current}
    with_queue = {own for own, counts in view.queue_totals().items() if counts}
    ages = []
    for name, health in sources.items():
        standing = _standing(health, now)
        misleads = standing != "up"
        if standing == "quiet" and health.cluster in with_news:
            # Profiles and logs are written seldom, and a new file with old dumps is history being read in.
            misleads = bool(health.last_dump) and _is_old(health.last_data, now)
        elif standing == "quiet":
            misleads = bool(health.last_dump) or health.cluster in with_queue
        note = source_row(view, name, health).note
        ages.append(
            SourceAge(name, health.cluster, standing, note, health.last_success, _data_time(health), misleads)
        )
    return ages


def _is_old(moment: int | None, now: int) -> bool:
    return moment is None or now - moment > _QUIET_SECONDS


def _data_time(health: Health) -> int | None:
    """A dump is dated only once the next begins, so the file's own time is the better one, if they agree."""
    written, dumped = health.last_data, health.last_dump
    return dumped if written and dumped and (health.dump_failed or written - dumped > DAY) else written


def _standing(health: Health, now: int) -> Standing:
    if health.failures or health.frozen:
        return "down"
    if now - (health.last_success or 0) > _POLLS_BEFORE_LATE * max(health.interval, health.duration) + MINUTE:
        return "late"
    return "quiet" if health.files is not None and _is_old(_data_time(health), now) else "up"

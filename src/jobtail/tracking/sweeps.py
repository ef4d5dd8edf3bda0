"""How far each live source has searched accounting's record of time. intake/slurm/sweep.py moves it."""

from msgspec import Struct

from jobtail.model.policy import Scope
from jobtail.tracking.health import Health


class SweepState(Struct, array_like=True):
    """Stored by position: add a field at the end."""

    news_since: int  # what ended before this is history
    history_from: int  # history has been read back to here
    reached: int  # the furthest that a pass has come
    scope: Scope
    cursor: int = 0  # where the next window starts, while a pass is under way
    latest_end: int = 0  # that accounting has shown
    answering_since: int | None = None
    resumed_at: int = 0  # the last poll of the queue that followed an outage or a restart


def sweep_space(cluster: str) -> str:
    return f"sweep/{cluster}"


def seconds_behind(state: SweepState | None, health: Health) -> int | None:
    """The time up to the last poll that has yet to be searched. None where no accounting is asked."""
    if state and health.polled_at and "sacct" in health.queries.keys() - health.turned_off.keys():
        return max(0, health.polled_at - state.reached)
    return None

"""Events of Slurm's nodes."""

from msgspec import field

from jobtail.model.events.base import Event


class NodeEvent(Event):
    name: str
    previous: str | None = field(name="from")
    to: str
    reason: str | None


class SuspectEvent(Event):
    """A node on which attempts fail far more often than the same users' attempts do elsewhere."""

    name: str
    attempts: int
    failures: int
    users: int  # those with a failure there
    attempts_elsewhere: int
    failures_elsewhere: int
    p_value: float

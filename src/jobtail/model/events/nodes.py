"""Events of Slurm's nodes."""

from msgspec import field

from jobtail.model.events.base import Event


class NodeEvent(Event):
    name: str
    previous: str | None = field(name="from")
    to: str
    reason: str | None
    reason_by: str | None = None


class SuspectEvent(Event):
    """A node on which attempts fail far more often than the same users' attempts do elsewhere."""

    name: str
    attempts: int
    failures: int
    users: int  # those with a failure there
    attempts_elsewhere: int
    failures_elsewhere: int
    p_value: float  # at most this chance that a healthy node would do so badly; 1 once it is cleared
    since: str  # the end of the first attempt that is counted
    failed_jobs: tuple[str, ...] = ()  # the latest few
    reason: str | None = None  # of node_cleared: "recovered", or "no_recent_failures"

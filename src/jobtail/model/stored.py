"""What is stored about sources, nodes and profiles, and the name of the space that holds each.

These structs are stored by position: add a field at the end, with a default.
"""

from msgspec import Struct, field

from jobtail.model.events import SuspectEvent
from jobtail.model.policy import Scope
from jobtail.model.records import Node, Profile
from jobtail.model.times import DAY

SOURCE_SPACE = "source"
FAILURES_BEFORE_DOWN = 3
OUTAGES_OF_FLAPPING = 3  # within a day
EVIDENCE_SECONDS = 3 * DAY  # how long an attempt counts for or against its node


class Health(Struct, array_like=True):
    """Whether a source is answering."""

    cluster: str
    failures: int = 0  # in a row
    error: str | None = None
    announced_down: bool = False
    last_success: int | None = None
    last_data: int | None = None
    # In captures: the time of the last good dump, and whether errors have stood in for dumps since.
    last_dump: int | None = None
    dump_failed: bool = False
    accounting_works: bool = False
    accounted_until: int | None = None
    interval: float = 0.0
    duration: float = 0.0
    files: int | None = None
    queries: dict[str, bool] = field(default_factory=dict)
    frozen: bool = False  # it answers, but only with old records
    main_collector: str | None = None
    scope: Scope | None = None  # the filters that its jobs were taken in under
    polled_at: int | None = None  # when the last whole poll of the queue began
    turned_off: dict[str, str] = field(default_factory=dict)  # the queries that the site lacks, and why
    named_clusters: tuple[str, ...] = ()  # the other clusters that its captures have named

    @property
    def is_up(self) -> bool:
        return self.last_success is not None and not self.failures and not self.frozen


class SweepState(Struct, array_like=True):
    """How far a live source has searched the accounting records."""

    news_since: int  # what ended before this is history
    history_from: int  # history has been read back to here
    reached: int  # the latest time that any pass has searched up to
    scope: Scope
    cursor: int = 0  # where the next window starts, while a pass is under way
    latest_end: int = 0  # the latest end that accounting has shown
    answering_since: int | None = None
    resumed_at: int = 0  # the last poll of the queue that followed an outage or a restart
    # The ids of arrays that were under way at `news_since`, until accounting has given their earlier tasks.
    unread_arrays: list[str] | None = None  # None until the queue has been searched for them


def sweep_space(cluster: str) -> str:
    return f"sweep/{cluster}"


def seconds_behind(state: SweepState | None, health: Health) -> int | None:
    """The time up to the last poll that has yet to be searched. None where no accounting is asked."""
    if state and health.polled_at and "sacct" in health.queries.keys() - health.turned_off.keys():
        return max(0, health.polled_at - state.reached)
    return None


class TrackedNode(Struct, array_like=True, gc=False):
    node: Node
    observed_at: int
    source: str
    # Since when it has been unavailable, in whatever way; or else since when it has been in its state.
    since: int | None = None
    outages: tuple[int, ...] = ()  # when each of the latest began
    since_is_known: bool = True  # if False, `since` is only when this was first seen

    def outages_in_day(self, now: float) -> int:
        return sum(start > now - DAY for start in self.outages)


def node_space(cluster: str) -> str:
    return f"node/{cluster}"


class NodeSpan(Struct, array_like=True, frozen=True, gc=False):
    """A node's capacity, from `since` until its next span. A node that was removed has none."""

    since: int
    seen_at: int
    cpus: int = 0
    gpus: int = 0
    partitions: tuple[str, ...] = ()
    is_down: bool = False


def capacity_space(cluster: str) -> str:
    """The space that holds each node's list of spans. Retention never deletes them."""
    return f"capacity/{cluster}"


class Suspect(Struct, array_like=True):
    first_failure: int
    named_at: int
    last_failure: int
    evidence: SuspectEvent  # the event that named it
    cleared_at: int | None = None  # from then on the row only keeps old failures from counting again


def suspect_space(cluster: str) -> str:
    return f"suspect/{cluster}"


class RecordedProfile(Struct, array_like=True):
    profile: Profile
    event_id: int
    change_ratio: float | None


def profile_space(cluster: str) -> str:
    return f"profile/{cluster}"

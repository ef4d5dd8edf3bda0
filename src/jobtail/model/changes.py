"""What tracking hands to the store to commit, and what it reads back from the store."""

from collections.abc import Iterable
from typing import Final, Protocol, TypeAlias

from msgspec import Struct, field

from jobtail.model.attempts import Attempt
from jobtail.model.errors import StoreError
from jobtail.model.events import Event
from jobtail.model.tracked import NEVER, TrackedJob

# Space, key, encoded value, and when it was retired by the clock and by the scheduler (0 while live).
Row: TypeAlias = tuple[str, str, bytearray, int, int]

JOB_SPACE: Final = "job/"  # with a cluster's name, the space whose rows are in the jobs table
EVENT_SPACE: Final = "event/"  # likewise for the events table; it has a horizon and no rows
UNSUMMED_SPACE: Final = "unsummed/"  # its horizon says which jobs were deleted before daily sums were kept
TOTALS_SPACE: Final = "totals"  # by cluster: how many jobs its queue has in each state


class JobChanges(Struct):
    """One cluster's changed jobs."""

    cluster: str
    queued: list[TrackedJob] = field(default_factory=list)
    retired: list[TrackedJob] = field(default_factory=list)
    deleted: list[TrackedJob] = field(default_factory=list)


class Changes(Struct):
    """What one transaction writes."""

    recorded_at: int
    events: list[Event]
    rows: list[Row]
    deleted: list[tuple[str, str]]
    attempts: list[Attempt]
    jobs: list[JobChanges] = field(default_factory=list)
    deleted_attempts: list[Attempt] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(
            self.events or self.rows or self.deleted or self.attempts or self.jobs or self.deleted_attempts
        )


class StoredState(Protocol):
    def last_event_id(self) -> int: ...

    def load(self, space: str) -> Iterable[tuple[str, bytes]]:
        """The live rows."""

    def recall_retired(self, space: str, key: str) -> bytes | None:
        """A retired row."""

    def horizon(self, space: str) -> int:
        """The scheduler time up to which retired rows have been forgotten."""

    def load_jobs(self, cluster: str) -> Iterable[TrackedJob]:
        """The jobs that are in a queue."""

    def recall_job(self, cluster: str, key: str, before: int = NEVER) -> TrackedJob | None:
        """The newest job with that key that has left the queue, among the incarnations below `before`."""

    def recall_attempts(self, cluster: str, key: str, incarnation: int) -> list[Attempt]: ...

    def damaged(self, cause: object) -> StoreError:
        """The error to raise for a row that cannot be decoded."""

"""One snapshot, as tracking sees it."""

from msgspec import Struct, field

from jobtail.model.attempts import Accounting
from jobtail.model.policy import Origin
from jobtail.model.records import Job


class Snapshot(Struct):
    origin: Origin
    lister: str  # a live source, or one series of files within a file source
    time: int
    exact: bool = True  # False: it was taken at `time` or later
    seen: set[str] = field(default_factory=set)  # the keys of the records that were read
    # The lister's jobs as the snapshot began. Each unchanged record strikes out its fingerprint.
    awaited: dict[int, str] | None = None
    awaited_keys: set[str] = field(default_factory=set)  # those with no fingerprint
    arrays: set[str] = field(default_factory=set)  # those whose waiting tasks it has spelt out
    accounting: Accounting | None = None  # None where no accounting is asked
    via: str | None = None  # "sacct" if its records are accounting's rows, and not a queue's

    @property
    def news_since(self) -> int:
        return self.accounting.news_since if self.accounting else 0

    def is_history(self, job: Job) -> bool:
        """Is this accounting's row of an end from before the source's first poll? That gets no event."""
        return self.via is not None and (job.end_time or self.time) < self.news_since


def file_lister(source: str, series: str) -> str:
    return f"{source}/{series}"


def source_of(lister: str) -> str:
    """A source's name holds no slash."""
    return lister.partition("/")[0]

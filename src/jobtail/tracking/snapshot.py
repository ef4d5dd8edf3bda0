"""One snapshot, as tracking sees it."""

from msgspec import Struct, field

from jobtail.model.policy import Origin


class Snapshot(Struct):
    origin: Origin
    lister: str  # who speaks: a live source, or one series of files within a file source
    time: int
    exact: bool = True  # False: it was taken at `time` or later
    seen: set[str] = field(default_factory=set)  # the keys of the records that were read
    # The lister's jobs as the snapshot began. Each unchanged record strikes out its fingerprint.
    awaited: dict[int, str] | None = None
    awaited_keys: set[str] = field(default_factory=set)  # those with no fingerprint
    arrays: set[str] = field(default_factory=set)  # those whose waiting tasks it has spelt out


def file_lister(source: str, series: str) -> str:
    return f"{source}/{series}"


def source_of(lister: str) -> str:
    """A source's name holds no slash."""
    return lister.partition("/")[0]

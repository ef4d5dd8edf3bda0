"""What a reader yields: records with their times, the ends of snapshots, and problems."""

from enum import Enum, auto
from typing import Literal, TypeAlias

from msgspec import Struct

from jobtail.model.attempts import JobRows
from jobtail.model.records import Record

Fault = Literal["unreadable", "forged", "too_large", "doubtful"]


class ForgedError(ValueError):
    """Part of the text seems to be a job's name or comment that imitates the scheduler's output."""


class Sighting(Struct, gc=False):
    record: Record
    time: int | None
    exact: bool = True  # False: the snapshot was taken at `time` or later
    fingerprint: int | None = None
    cluster: str | None = None  # if the file names one that is not the source's own
    # Set if the record is from accounting. Those are tracked in batches: the last sighting of a batch holds
    # the attempts of all its jobs, and the others hold an empty list.
    sacct_rows: list[JobRows] | None = None


class Coverage(Enum):
    """What a finished snapshot lists, which says whether a job that it lacks has left."""

    QUEUE = auto()  # every job
    ONE_JOB = auto()  # one job, which may be the whole queue; the files before it decide
    PAGE = auto()  # only the jobs that it holds
    BROKEN = auto()  # a queue with a part missing
    FAILED = auto()  # an error in place of a dump
    CATALOG = auto()  # every manager


class SnapshotEnd(Struct):
    coverage: Coverage
    time: int | None
    exact: bool = True
    cluster: str | None = None


class Problem(Struct):
    """A record that was left out. A "doubtful" one was read, but may be wrong."""

    fault: Fault
    message: str
    line: int = 0

    @classmethod
    def of(cls, error: ValueError, line: int = 0) -> "Problem":
        return cls("forged" if isinstance(error, ForgedError) else "unreadable", str(error), line)


Item: TypeAlias = Sighting | SnapshotEnd | Problem

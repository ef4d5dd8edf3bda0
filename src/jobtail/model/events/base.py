"""The fields that every event has, and the events of sources and profiles."""

from msgspec import Struct


class Event(Struct, omit_defaults=True, gc=False):
    id: int
    kind: str
    source: str
    cluster: str
    count: int
    time: str
    observed_at: str


class SourceEvent(Event):
    reason: str | None


class ProfileEvent(Event):
    run: str
    command: str | None
    mpi_command: str | None
    nodes: int
    processes: int
    threads: int
    seconds: float
    imbalance: float | None
    process_imbalance: float | None
    header_mismatch: str | None
    previous_seconds: float | None
    change_seconds: float | None
    change_ratio: float | None

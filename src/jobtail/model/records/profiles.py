"""MAQAO's runs. They are stored by position: add a field at the end, with a default."""

from msgspec import Struct


class Process(Struct, array_like=True):
    host: str
    pid: int
    threads: int
    seconds: float
    thread_seconds_min: float
    thread_seconds_max: float
    thread_seconds_mean: float
    captured_at: int | None = None


class Profile(Struct, array_like=True):
    """One MAQAO run."""

    command: str | None
    mpi_command: str | None
    run_directory: str | None
    header_processes: int | None
    header_nodes: int | None
    processes: tuple[Process, ...]
    captured_at: int | None = None

"""Slurm's nodes. They are stored by position: add a field at the end, with a default."""

from msgspec import Struct


class Node(Struct, array_like=True, gc=False):
    name: str
    state: str
    reason: str | None = None
    cpus: int | None = None
    cpus_allocated: int | None = None
    gpus: int | None = None
    gpus_allocated: int | None = None
    memory_bytes: int | None = None
    memory_allocated_bytes: int | None = None
    captured_at: int | None = None

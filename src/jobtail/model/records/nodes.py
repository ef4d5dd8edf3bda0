"""Slurm's nodes. They are stored by position: add a field at the end, with a default."""

from msgspec import Struct


class GpuGroup(Struct, array_like=True, frozen=True, gc=False):
    """A node's GPUs of one type. Each MIG profile, such as "1g.5gb", is a type."""

    type: str | None
    total: int
    allocated: int | None


class Node(Struct, array_like=True, gc=False):
    name: str
    state: str  # as scontrol prints it, with its flags
    reason: str | None = None
    cpus: int | None = None
    cpus_allocated: int | None = None
    gpus: int | None = None
    gpus_allocated: int | None = None
    memory_bytes: int | None = None
    memory_allocated_bytes: int | None = None
    captured_at: int | None = None
    reason_by: str | None = None
    reason_time: int | None = None
    partitions: tuple[str, ...] | None = None
    gpu_groups: tuple[GpuGroup, ...] = ()
    cpus_effective: int | None = None  # those that jobs can have: all but the specialised cores

"""What one snapshot says about one thing. None is unknown, never zero.

Records are stored by position: add a field at the end, with a default.
"""

from typing import Any, TypeAlias

from msgspec import structs

from jobtail.model.records.jobs import ArrayPart, Job, Usage
from jobtail.model.records.managers import MANAGER_FIGURES, Category, Factory, Manager, TaskExit, Transaction
from jobtail.model.records.nodes import GpuGroup, Node
from jobtail.model.records.profiles import Process, Profile
from jobtail.model.records.scheduler import (
    CallLoad,
    License,
    Partition,
    Policies,
    Reservation,
    SchedulerStats,
    Share,
    WaitingJob,
)
from jobtail.model.times import iso

__all__ = [
    "MANAGER_FIGURES",
    "ArrayPart",
    "CallLoad",
    "Category",
    "Factory",
    "GpuGroup",
    "Job",
    "License",
    "Manager",
    "Node",
    "Partition",
    "Policies",
    "Process",
    "Profile",
    "Record",
    "Reservation",
    "SchedulerStats",
    "Share",
    "TaskExit",
    "Transaction",
    "Usage",
    "WaitingJob",
    "describe",
]

Record: TypeAlias = Job | Node | Manager | Factory | TaskExit | Transaction | Profile | SchedulerStats
_TYPE_NAMES: dict[type, str] = {TaskExit: "task_exit", SchedulerStats: "scheduler"}


def describe(record: Record | Process) -> list[dict[str, Any]]:
    """The flat objects that `jobtail parse` prints for a record."""
    if isinstance(record, Transaction):
        return []
    if isinstance(record, Profile):
        return [
            {**describe(process)[0], "captured_at": _text(record.captured_at), "command": record.command}
            for process in record.processes
        ]
    fields = structs.asdict(record)
    if isinstance(record, Job):
        array = fields.pop("array")
        fields |= {"array_job_id": array and array.job_id, "array_tasks": array and array.tasks}
        usage = structs.asdict(fields.pop("usage") or Usage())
        fields |= usage | {"max_rss_bytes": usage["max_rss_bytes"] or record.max_rss_bytes}
    elif isinstance(record, Manager):
        del fields["figures"], fields["own_clock"], fields["start_microseconds"]
        fields |= {name: record.figures.get(name) for name in MANAGER_FIGURES}
        fields["categories"] = [structs.asdict(category) for category in record.categories]
    elif isinstance(record, TaskExit):
        del fields["log_start"]
    elif isinstance(record, Node):
        fields["partitions"] = None if record.partitions is None else list(record.partitions)
        fields["gpu_groups"] = [structs.asdict(group) for group in record.gpu_groups]
    elif isinstance(record, SchedulerStats):
        fields |= fields.pop("figures")
        fields |= {table: [structs.asdict(load) for load in fields[table]] for table in ("calls", "users")}
    times = {key: _text(value) for key, value in fields.items() if key.endswith(("_time", "_at"))}
    kind = _TYPE_NAMES.get(type(record)) or type(record).__name__.lower()
    return [{"type": kind, **fields, **times}]


def _text(seconds: int | None) -> str | None:
    return None if seconds is None else iso(seconds)

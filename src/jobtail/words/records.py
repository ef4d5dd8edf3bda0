"""Records as the flat objects that `jobtail parse` prints."""

from typing import Any

from msgspec import structs

from jobtail.model.records import (
    MANAGER_FIGURES,
    Job,
    Manager,
    Node,
    Process,
    Profile,
    Record,
    SchedulerStats,
    TaskExit,
    Transaction,
    Usage,
)
from jobtail.model.times import iso

_TYPE_NAMES: dict[type, str] = {TaskExit: "task_exit", SchedulerStats: "scheduler"}


def describe(record: Record | Process) -> list[dict[str, Any]]:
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

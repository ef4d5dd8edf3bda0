"""The sums of `jobtail report`, as counters: by user, account and partition at once, and by cause.

Users come and go, so unlike other counters these are dropped once their jobs have not ended for a month. They
cannot all start at 0 either, and docs/metrics.md says how to take their growth.
"""

import json

from msgspec import Struct

from jobtail.model.limits import LARGEST_NUMBER, SERIES_PER_METRIC
from jobtail.model.metrics import OTHER, OVERFLOW, Samples, counter
from jobtail.model.records import Job
from jobtail.model.times import DAY
from jobtail.tracking.jobs.totals import UNKNOWN, home_partition
from jobtail.tracking.unit_of_work import UnitOfWork

KEPT_IDLE_FOR = 31 * DAY

_OWNER = "user account partition"
_END = f"{_OWNER} outcome cause"
BY_END = (
    counter("usage_attempts_total", _END, "Ended attempts; outcome is completed or unsuccessful."),
    counter("usage_cpu_seconds_total", _END, "CPU time that they were allocated."),
    counter("usage_gpu_seconds_total", _END, "GPU time that they were allocated."),
)
BY_OWNER = (
    counter("usage_used_cpu_seconds_total", _OWNER, "CPU time that they used, where accounting knows it."),
    counter("usage_measured_cpu_seconds_total", _OWNER, "CPU time that those attempts were allocated."),
    counter("usage_peak_memory_bytes_total", _OWNER, "The sum of their peak memory, where that is known."),
    counter("usage_measured_memory_bytes_total", _OWNER, "The memory that those attempts were allocated."),
)
# Newcomers lose their user and account when this many series are taken, and then their partition.
_NAMED_SERIES, _PARTITION_SERIES = SERIES_PER_METRIC - 1000, SERIES_PER_METRIC - 100


class _Usage(Struct, array_like=True):
    """Stored by position: add a field at the end."""

    owner: tuple[str, str, str]
    moved_at: int
    ends: dict[str, list[float]]  # by outcome and cause, in the order of BY_END
    use: list[float]  # in the order of BY_OWNER


class UsageCounters:
    def __init__(self, cluster: str, work: UnitOfWork) -> None:
        self._cluster, self._work = cluster, work
        self._table = work.table(f"usage/{cluster}", _Usage)
        self._index()

    def _index(self) -> None:
        self._keys = {usage.owner: key for key, usage in self._table.live.items()}
        self._series = sum(len(usage.ends) for usage in self._table.live.values())
        self._samples = Samples()
        self._unshown = set(self._table.live)  # the keys whose samples are out of date

    def add(self, job: Job, succeeded: bool, cause: str, attempts: int) -> None:
        self._add(job, succeeded, cause, [attempts, *_amounts(job)])

    def correct(self, counted: Job, job: Job, succeeded: bool, cause: str) -> None:
        """Add what accounting knows beyond what was counted. A counter cannot fall."""
        more = [max(0, new - old) for new, old in zip(_amounts(job), _amounts(counted), strict=True)]
        if any(more):
            self._add(job, succeeded, cause, [0, *more])

    def _add(self, job: Job, succeeded: bool, cause: str, amounts: list[float]) -> None:
        end = f"{'completed' if succeeded else 'unsuccessful'} {cause}"
        key, usage = self._place(job, end)
        usage.ends[end] = _plus(usage.ends[end], amounts[: len(BY_END)])
        usage.use = _plus(usage.use, amounts[len(BY_END) :])
        usage.moved_at = int(self._work.now)
        self._table.put(key, usage)
        self._unshown.add(key)

    def _place(self, job: Job, end: str) -> tuple[str, _Usage]:
        partition = home_partition(job.partition)
        for owner, room in (
            ((job.user or UNKNOWN, job.account or UNKNOWN, partition), _NAMED_SERIES),
            ((OTHER, OTHER, partition), _PARTITION_SERIES),
            ((OTHER, OTHER, OTHER), LARGEST_NUMBER),
        ):
            key = self._keys.get(owner)
            if key and end in self._table.live[key].ends:
                return key, self._table.live[key]
            if self._series < room:
                break
            self._work.counters.add(OVERFLOW, (self._cluster, BY_END[0].name))
        key = self._keys.setdefault(owner, json.dumps(owner))
        usage = self._table.live.get(key) or _Usage(owner, 0, {}, [0] * len(BY_OWNER))
        usage.ends[end] = [0] * len(BY_END)
        self._series += 1
        return key, usage

    def expire(self) -> None:
        since = self._work.now - KEPT_IDLE_FOR
        if idle := [key for key, usage in self._table.live.items() if usage.moved_at < since]:
            for key in idle:
                self._table.delete(key)
            self._index()

    def fill(self, page: Samples) -> None:
        while self._unshown:
            self._show(self._table.live[self._unshown.pop()])
        for family, values in self._samples.values.items():
            page.values[family].update(values)

    def _show(self, usage: _Usage) -> None:
        """Most jobs have no GPU, and many sites measure no use, so a sum of 0 has no series."""
        owner, page = (self._cluster, *usage.owner), self._samples
        for end, amounts in usage.ends.items():
            series = (*owner, *end.split())
            for family, amount in zip(BY_END, amounts, strict=True):
                page.set(family, series, amount or None)
        used, measured, peak, memory = usage.use
        pairs = (round(used, 3), measured), (peak, memory)
        for (part, whole), families in zip(pairs, (BY_OWNER[:2], BY_OWNER[2:]), strict=True):
            if whole:
                page.set(families[0], owner, part)
                page.set(families[1], owner, whole)


def _amounts(job: Job) -> list[float]:
    """In the order of BY_END and BY_OWNER, without the number of attempts."""
    seconds = (job.run_time_seconds or 0) * (job.array.count if job.array else 1)
    cpu, gpu = seconds * (job.cpus or 0), seconds * (job.gpus or 0)
    used = (job.cpu_seconds_used, cpu) if cpu and job.cpu_seconds_used is not None else (0, 0)
    peak = (job.max_rss_bytes, job.memory_bytes) if job.max_rss_bytes and job.memory_bytes else (0, 0)
    return [cpu, gpu, *used, *peak]


def _plus(sums: list[float], amounts: list[float]) -> list[float]:
    return [float(total + amount) for total, amount in zip(sums, amounts, strict=True)]

"""The jobs' metrics: counters that each change moves, and gauges of what the queue holds.

Prometheus's increase() cannot see the first step of a series that is born above 0. So the counters of a
partition are all started at 0 when its first job is seen, before that job can end.

Users come and go, so the usage counters are dropped once their jobs have not ended for a month. They cannot
all start at 0 either, and docs/metrics.md says how to take their growth.
"""

import json
from collections import Counter, defaultdict

from msgspec import Struct

from jobtail.model.attempts import CAUSES, Attempt
from jobtail.model.limits import LARGEST_NUMBER, SERIES_PER_METRIC
from jobtail.model.metrics import (
    DURATION_BUCKETS,
    OTHER,
    OVERFLOW,
    Family,
    Labels,
    Samples,
    counter,
    gauge,
    histogram,
)
from jobtail.model.policy import MetricSettings
from jobtail.model.records import Job
from jobtail.model.states import ATTEMPT_ENDS, END_STATES, REJECTED
from jobtail.model.times import DAY
from jobtail.tracking.jobs.index import UNKNOWN, JobIndex, Totals, home_partition
from jobtail.tracking.unit_of_work import UnitOfWork

TRANSITIONS = counter("job_transitions_total", "from to partition", "State changes; from is NONE at first.")
EXITS = counter("job_exits_total", "state exit_code partition", "Job ends by exit code.")
REQUEUES = counter("job_requeues_total", "partition", "Requeues.")
WAIT = histogram("job_wait_seconds", "partition", "Time from eligible to started.", DURATION_BUCKETS)
RUN = histogram("job_run_seconds", "state partition", "Run time of ended jobs.", DURATION_BUCKETS)
CPU_SECONDS = counter("job_cpu_seconds_total", "state partition", "Allocated CPU time by outcome.")
GPU_SECONDS = counter("job_gpu_seconds_total", "state partition", "Allocated GPU time by outcome.")
ATTEMPT_ENDS_TOTAL = counter(
    "job_attempt_ends_total", "cause partition", "Ended attempts by cause; (none) is a clean completion."
)

_CLEAN, _UNKNOWN_CAUSE = "(none)", "(unknown)"
_COMMON_EXITS = {
    "COMPLETED": "0:0",
    "FAILED": "1:0 2:0 126:0 127:0 134:0 137:0 139:0 143:0 255:0 0:9 0:15 0:53",
    "CANCELLED": "0:0 0:9 0:15",
    "TIMEOUT": "0:0 0:15",
    "OUT_OF_MEMORY": "0:125",
    "NODE_FAIL": "0:0 0:1 1:0",
    "PREEMPTED": "0:0 0:15",
}
# Series at 0 must leave most of a metric's cap to those that count something.
_MOST_PARTITIONS_AT_ZERO = SERIES_PER_METRIC // 100


class JobCounters:
    def __init__(self, cluster: str, work: UnitOfWork) -> None:
        self._cluster, self._counters = cluster, work.counters
        self.usage = UsageCounters(cluster, work)
        self._started: set[str] = set()

    def start_at_zero(self, partition: str) -> None:
        if partition in self._started or len(self._started) >= _MOST_PARTITIONS_AT_ZERO:
            return
        self._started.add(partition)
        cluster, counters = self._cluster, self._counters
        counters.add(REQUEUES, (cluster, partition), 0)
        counters.observe(WAIT, (cluster, partition), 0, times=0)
        for state in sorted(ATTEMPT_ENDS):
            counters.add(CPU_SECONDS, (cluster, state, partition), 0)
            counters.add(GPU_SECONDS, (cluster, state, partition), 0)
        for state in sorted(END_STATES):
            counters.observe(RUN, (cluster, state, partition), 0, times=0)
        for cause in sorted({*CAUSES, _CLEAN, _UNKNOWN_CAUSE} - {REJECTED}):
            counters.add(ATTEMPT_ENDS_TOTAL, (cluster, cause, partition), 0)
        for state, codes in _COMMON_EXITS.items():
            for code in codes.split():
                counters.add(EXITS, (cluster, state, code, partition), 0)

    def transition(self, previous: str | None, job: Job, count: int) -> None:
        partition = home_partition(job.partition)
        if partition not in self._started:
            self.start_at_zero(partition)
        self._counters.add(TRANSITIONS, (self._cluster, previous or "NONE", job.state, partition), count)

    def start(self, job: Job, count: int) -> None:
        since = job.eligible_time or job.submit_time
        if job.node_list and job.start_time and since and since <= job.start_time:
            labels = (self._cluster, home_partition(job.partition))
            self._counters.observe(WAIT, labels, job.start_time - since, count)

    def end(self, job: Job, count: int) -> None:
        cluster, partition = self._cluster, home_partition(job.partition)
        self._counters.add(EXITS, (cluster, job.state, job.exit_code or UNKNOWN, partition), count)
        if job.run_time_seconds is not None and job.has_run:
            self._counters.observe(RUN, (cluster, job.state, partition), job.run_time_seconds, count)

    def requeue(self, job: Job, count: int) -> None:
        self._counters.add(REQUEUES, (self._cluster, home_partition(job.partition)), count)

    def attempt_end(self, attempt: Attempt, is_requeued: bool, times: int = 1) -> None:
        job = attempt.job
        cause = _cause_label(job, attempt.succeeded)
        count = times * job.task_count
        self._counters.add(ATTEMPT_ENDS_TOTAL, (self._cluster, cause, home_partition(job.partition)), count)
        outcome = "COMPLETED" if attempt.succeeded else "REQUEUED" if is_requeued else job.state
        self._spend(job, outcome, *_allocated(job))
        self.usage.add(job, attempt.succeeded, cause, count)

    def correct(self, counted: Job, job: Job) -> None:
        """Add what an end turned out to have held beyond what was counted. A counter cannot fall."""
        more = (max(0, new - old) for new, old in zip(_allocated(job), _allocated(counted), strict=True))
        self._spend(job, counted.state, *more)
        succeeded = counted.state == "COMPLETED"
        self.usage.correct(counted, job, succeeded, _cause_label(counted, succeeded))

    def _spend(self, job: Job, outcome: str, cpu_seconds: int, gpu_seconds: int) -> None:
        labels = (self._cluster, outcome, home_partition(job.partition))
        if cpu_seconds:
            self._counters.add(CPU_SECONDS, labels, cpu_seconds)
        if gpu_seconds:
            self._counters.add(GPU_SECONDS, labels, gpu_seconds)


def _cause_label(job: Job, succeeded: bool) -> str:
    return job.cause or (_CLEAN if succeeded else _UNKNOWN_CAUSE)


def _allocated(job: Job) -> tuple[int, int]:
    """CPU seconds and GPU seconds."""
    seconds = (job.run_time_seconds or 0) * job.task_count
    return seconds * (job.cpus or 0), seconds * (job.gpus or 0)


KEPT_IDLE_FOR = 31 * DAY

_OWNER = "user account partition"
_END = f"{_OWNER} outcome cause"
BY_END = (
    counter("usage_attempts_total", _END, "Ended attempts; outcome is completed or unsuccessful."),
    counter("usage_cpu_seconds_total", _END, "CPU time that they were allocated."),
    counter("usage_gpu_seconds_total", _END, "GPU time that they were allocated."),
)
# In pairs: what was used, and what was allocated to the attempts of which that is known.
BY_OWNER = (
    counter("usage_used_cpu_seconds_total", _OWNER, "CPU time that they used, where accounting knows it."),
    counter("usage_measured_cpu_seconds_total", _OWNER, "CPU time that those attempts were allocated."),
    counter("usage_peak_memory_bytes_total", _OWNER, "The sum of their peak memory, where that is known."),
    counter("usage_measured_memory_bytes_total", _OWNER, "The memory that those attempts were allocated."),
    counter("usage_used_memory_byte_seconds_total", _OWNER, "Their peak memory times their run time."),
    counter(
        "usage_measured_memory_byte_seconds_total", _OWNER, "Their allocated memory times their run time."
    ),
    counter("usage_used_gpu_seconds_total", _OWNER, "GPU time that they used, where that was measured."),
    counter("usage_measured_gpu_seconds_total", _OWNER, "GPU time that those attempts were allocated."),
)
# Newcomers lose their user when this many series are taken. The second limit is far above any site's
# accounts and partitions: it is for made-up accounts, which Slurm takes where it enforces no associations.
_USER_SERIES, _ACCOUNT_SERIES = 4000, 100_000


class _Usage(Struct, array_like=True):
    """Stored by position: add a field at the end."""

    owner: tuple[str, str, str]
    moved_at: int
    ends: dict[str, list[float]]  # by outcome and cause, in the order of BY_END
    use: list[float]  # in the order of BY_OWNER


class UsageCounters:
    """The sums of `jobtail report`: by user, account and partition at once, and by cause."""

    def __init__(self, cluster: str, work: UnitOfWork) -> None:
        self._cluster, self._work = cluster, work
        self._table = work.table(f"usage/{cluster}", _Usage)
        self._index()

    def _index(self) -> None:
        self._keys = {usage.owner: key for key, usage in self._table.live.items()}
        self._series = sum(len(usage.ends) for usage in self._table.live.values())
        self._samples: defaultdict[Family, dict[Labels, float]] = defaultdict(dict)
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
        account, partition = job.account or UNKNOWN, home_partition(job.partition)
        for owner, room in (
            ((job.user or UNKNOWN, account, partition), _USER_SERIES),
            ((OTHER, account, partition), _ACCOUNT_SERIES),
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
        for family, values in self._samples.items():
            page.values[family].update(values)

    def _show(self, usage: _Usage) -> None:
        """Update one key's samples. A sum of 0 gets no series, as most jobs have no GPU."""
        owner = (self._cluster, *usage.owner)
        for end, amounts in usage.ends.items():
            series = (*owner, *end.split())
            for family, amount in zip(BY_END, amounts, strict=True):
                if amount:
                    self._samples[family][series] = amount
        for used in range(0, len(usage.use), 2):
            if measured := usage.use[used + 1]:
                self._samples[BY_OWNER[used]][owner] = round(usage.use[used], 3)
                self._samples[BY_OWNER[used + 1]][owner] = measured


def _amounts(job: Job) -> list[float]:
    """In the order of BY_END and BY_OWNER, without the number of attempts."""
    cpu, gpu = _allocated(job)
    used = (job.cpu_seconds_used, cpu) if cpu and job.cpu_seconds_used is not None else (0, 0)
    peak = (job.max_rss_bytes, job.memory_bytes) if job.max_rss_bytes and job.memory_bytes else (0, 0)
    held = (min(peak) * (job.run_time_seconds or 0), peak[1] * (job.run_time_seconds or 0))
    gpu_use = (0, 0) if job.gpu_efficiency is None else (gpu * job.gpu_efficiency, gpu)
    return [cpu, gpu, *used, *peak, *held, *gpu_use]


def _plus(sums: list[float], amounts: list[float]) -> list[float]:
    return [float(total + amount) for total, amount in zip(sums, amounts, strict=True)]


_MOST_PARTITIONS = 500


def _totals_by(prefix: str, label: str) -> tuple[Family, ...]:
    """Jobs, CPUs, GPUs and memory, in that order."""
    labels = f"state {label}"
    return (
        gauge(f"{prefix}jobs", labels, f"Jobs by {label}; an array range counts by task."),
        gauge(f"{prefix}job_cpus", labels, f"CPUs that jobs hold or ask for, by {label}."),
        gauge(f"{prefix}job_gpus", labels, f"GPUs that jobs hold or ask for, by {label}."),
        gauge(f"{prefix}job_memory_bytes", labels, f"Memory that jobs hold or ask for, by {label}."),
    )


BY_PARTITION = _totals_by("", "partition")
BY_USER = _totals_by("user_", "user")
BY_ACCOUNT = _totals_by("account_", "account")
PENDING = gauge("pending_jobs", "reason partition", "Pending jobs by normalised reason.")
USAGE = {
    field: gauge(f"job_{field}", "job_id user", f"{meaning}, from a capture's usage block.")
    for field, meaning in (
        ("max_rss_bytes", "Peak resident memory"),
        ("max_vm_bytes", "Peak virtual memory"),
        ("cpu_frequency_hertz", "Mean CPU frequency"),
        ("disk_read_bytes", "Bytes read so far"),
        ("disk_written_bytes", "Bytes written so far"),
    )
}


def add_queue(page: Samples, cluster: str, index: JobIndex, settings: MetricSettings) -> None:
    by_partition, by_user, by_account = index.totals.by_group()
    _add_totals(page, cluster, BY_PARTITION, by_partition, _MOST_PARTITIONS)
    if settings.by_user:
        _add_totals(page, cluster, BY_USER, by_user, settings.max_users)
    if settings.by_account:
        _add_totals(page, cluster, BY_ACCOUNT, by_account, settings.max_accounts)
    for labels, count in index.totals.pending().items():
        page.set(PENDING, (cluster, *labels), count)
    for entry in index.with_gauges.values():
        job = entry.job
        for field, family in USAGE.items() if job.usage else ():
            page.set(family, (cluster, job.job_id, job.user or UNKNOWN), getattr(job.usage, field))


def _add_totals(page: Samples, cluster: str, families: tuple[Family, ...], totals: Totals, cap: int) -> None:
    """Past the cap, the names with the fewest jobs are summed as one, so that totals stay true."""
    if len(totals) > cap and len(names := {name for _, name in totals}) > cap:
        page.leave_out(cluster, families[0], len(names) - cap)
        totals = _fold(totals, cap)
    series = [(cluster, *labels) for labels in totals]
    for family, amounts in zip(families, zip(*totals.values(), strict=True), strict=False):
        page.values[family].update(zip(series, amounts, strict=True))


def _fold(totals: Totals, cap: int) -> Totals:
    jobs: Counter[str] = Counter()
    for (_, name), amounts in sorted(totals.items()):
        jobs[name] += amounts[0]
    kept = {name for name, _ in jobs.most_common(cap)}
    folded: Totals = {}
    for (state, name), amounts in totals.items():
        key = (state, name if name in kept else OTHER)
        folded[key] = [a + b for a, b in zip(folded.get(key, (0, 0, 0, 0)), amounts, strict=True)]
    return folded

"""What running jobs are using. These structs are stored by position: add a field at the end."""

import re
from collections.abc import Iterator
from typing import Final, NamedTuple, TypeAlias

from msgspec import Struct

from jobtail.model.records import Job
from jobtail.model.times import brief_duration
from jobtail.model.tracked import StallTimer

QUERY_NAMES = ("cpu", "memory", "gpu", "gpu_memory")  # what is asked of Prometheus
IDLE_CPUS = 0.005  # on each node; a process that only waits still wakes now and then
IDLE_GPU = 0.0005  # the profiling counters of an unused GPU are not quite 0
IDLE_LOAD = 0.05
HISTORY_POINTS = 48
MIG_PROFILE = re.compile(r"\dg\.\d+gb")  # in the type of a GPU, as in "1g.5gb"

# The evidence for a stall, by its reason and by the query that saw it.
_EVIDENCE: Final = {
    ("idle_gpus", "usage"): "Prometheus shows no use of {gpus} for {long}",
    ("idle_gpus", "sstat"): "sstat shows that no running step has used {gpus}, watched for {long}",
    ("no_progress", "usage"): "Prometheus shows next to no CPU use for {long}",
    ("no_progress", "sstat"): "sstat shows no CPU time and next to no I/O for {long}",
    ("no_progress", "load"): "the load of {nodes} has been near zero for {long}",
}

_LATE_SECONDS = 5
_UNKNOWN = b"\xff"
_PERCENTS = [bytes([percent]) for percent in range(101)]


class GpuUse(Struct, array_like=True, frozen=True, gc=False):
    host: str
    index: str  # on its host
    use: float  # 1 is full use
    memory_bytes: int | None = None


class Reading(Struct, gc=False):
    """What Prometheus has of one job id. Means are over the last round."""

    cpus: float = 0.0  # the mean number that were busy
    nodes: int | None = 0  # how many nodes that mean covers; None if the site says that it covers all
    memory_bytes: int | None = None
    gpus: tuple[GpuUse, ...] = ()  # the latest samples
    gpu_mean: float | None = None


class Progress(NamedTuple):
    """What sstat has of a job's running steps. Its GPU figures are percentages, where Slurm gathers them."""

    cpu_seconds: int = 0
    bytes_moved: int = 0
    memory_bytes: int = 0
    gpu_use: int | None = None  # at the latest sample
    gpu_peak: int | None = None


class CurrentUse(Struct):
    """What a running job uses at the time of a question. A figure that is old, or missing, is None."""

    cpus: float | None = None  # how many are busy
    cpus_are_rough: bool = False  # good to about one CPU
    cpu_seconds: int | None = None  # of its running steps
    memory_bytes: int | None = None
    includes_cache: bool = False
    gpu: float | None = None  # the mean of its GPUs; 1 is full use
    gpus: tuple[GpuUse, ...] = ()
    sources: list[str] = []  # who measured it and when, in words


class UsePoint(NamedTuple):
    """Each figure is a share of what the job holds, or None if it is not known."""

    time: int
    cpu: float | None
    memory: float | None
    gpu: float | None


class JobUse(Struct, array_like=True, gc=False):
    """One running attempt, as it was last measured. A figure that was not known then is None, or empty."""

    user: str | None
    account: str | None
    start_time: int | None  # with `restarts`, says which attempt this is
    restarts: int | None
    measured_at: int = 0
    cpus: float | None = None  # how many were busy
    memory_bytes: int | None = None
    gpus: tuple[GpuUse, ...] = ()
    step: float = 0.0  # seconds between the points of `history`
    history: bytes = b""  # for each point, the percentages of a UsePoint
    gpu_seconds_used: float = 0.0  # of one GPU, on average
    gpu_seconds_measured: float = 0.0
    has_had_cpu_data: bool = False
    saw_all_nodes: bool = False  # in the last round
    saw_all_gpus: bool = False
    were_gpus_idle: bool | None = None  # when that was last known
    cpu_seconds: int | None = None  # so far, if the figures are sstat's and not Prometheus's

    @property
    def gpu_efficiency(self) -> float | None:
        return (
            round(self.gpu_seconds_used / self.gpu_seconds_measured, 3) if self.gpu_seconds_measured else None
        )

    def is_stale(self, now: int, seen_at: int | None = None) -> bool:
        """Whether two rounds have passed since `seen_at`, which defaults to the last measurement."""
        return now - (seen_at or self.measured_at) > 2 * self.step + _LATE_SECONDS

    def add_point(self, job: Job, now: int, step: float, gpu: float | None) -> None:
        """Put the current figures into the history."""
        point = (
            _percent(self.cpus, job.cpus) + _percent(self.memory_bytes, job.memory_bytes) + _percent(gpu, 1)
        )
        if step != self.step:
            self.history, self.step = b"", step
        elif (steps := (now - self.measured_at) / step) > 1.5:
            self.history += _UNKNOWN * 3 * min(round(steps) - 1, HISTORY_POINTS)
        self.history, self.measured_at = self.history[3 - 3 * HISTORY_POINTS :] + point, now

    def points(self) -> Iterator[UsePoint]:
        """The points of its history, the oldest first."""
        shares = [None if percent > 100 else percent / 100 for percent in self.history]
        for at in range(0, len(shares), 3):
            age = ((len(shares) - at) // 3 - 1) * self.step
            yield UsePoint(round(self.measured_at - age), *shares[at : at + 3])


def _percent(used: float | None, held: int | None) -> bytes:
    if used is None or not held:
        return _UNKNOWN
    return _PERCENTS[int(100 * used / held + 0.5) if used < held else 100]


# Every job changes in each round, and a row for each would be slow to write. So a row holds many, by job id.
UseGroup: TypeAlias = dict[str, JobUse]


def use_space(cluster: str) -> str:
    return f"job_use/{cluster}"


def use_group(job_id: str) -> str:
    """The key of the row that holds a job."""
    return job_id[-2:]


def find_use(group: UseGroup | None, job: Job) -> JobUse | None:
    """The use of the job's current attempt. An earlier attempt's figures are ignored."""
    use = group.get(job.job_id) if group else None
    return use if use and use.start_time == job.start_time and use.restarts == job.restarts else None


def idle_evidence(job: Job, timer: StallTimer, now: int) -> str | None:
    """What shows that the job is idle, in words. None for other kinds of stall."""
    template = _EVIDENCE.get((timer.reason, timer.witness or "sstat"))
    gpus = "its GPU" if job.gpus == 1 else f"its {job.gpus} GPUs"
    return template and template.format(
        gpus=gpus, nodes=job.node_list, long=brief_duration(now - timer.since)
    )

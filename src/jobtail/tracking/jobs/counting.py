"""The counters that jobs move.

Prometheus's increase() cannot see the first step of a series that is born above 0. So the series of a
partition are all started at 0 when its first job is seen, before that job can end.
"""

from jobtail.model.attempts import CAUSES, Attempt
from jobtail.model.limits import SERIES_PER_METRIC
from jobtail.model.metrics import DURATION_BUCKETS, counter, histogram
from jobtail.model.records import Job
from jobtail.model.states import ATTEMPT_ENDS, END_STATES
from jobtail.tracking.jobs.totals import UNKNOWN, home_partition
from jobtail.tracking.jobs.usage import UsageCounters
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
        for cause in (*CAUSES, _CLEAN, _UNKNOWN_CAUSE):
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
        if job.run_time_seconds is not None and (job.run_time_seconds or job.node_list):
            self._counters.observe(RUN, (cluster, job.state, partition), job.run_time_seconds, count)

    def requeue(self, job: Job, count: int) -> None:
        self._counters.add(REQUEUES, (self._cluster, home_partition(job.partition)), count)

    def attempt_end(self, attempt: Attempt, is_requeued: bool, times: int = 1) -> None:
        job = attempt.job
        cause = _cause_label(job, attempt.succeeded)
        count = times * (job.array.count if job.array else 1)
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
    seconds = (job.run_time_seconds or 0) * (job.array.count if job.array else 1)
    return seconds * (job.cpus or 0), seconds * (job.gpus or 0)

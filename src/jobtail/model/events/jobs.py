"""Events of Slurm's jobs."""

from typing import Final

from msgspec import field

from jobtail.model.events.base import Event

JOB_KINDS: Final = (
    "job_state_changed",
    "job_requeued",
    "job_vanished",
    "job_stalled",
    "job_recovered",
    "job_near_limit",
)


class JobEvent(Event):
    job_id: str
    name: str | None
    user: str | None
    account: str | None
    partition: str | None
    previous: str | None = field(name="from")
    to: str | None
    reason: str | None
    exit_code: str | None
    signal: str | None
    run_time_seconds: int | None
    cpus: int | None
    gpus: int | None
    array_job_id: str | None = None
    array_tasks: str | None = None
    het_job_id: str | None = None
    node_list: str | None = None
    restarts: int | None = None
    cancelled_by: str | None = None
    state: str | None = None
    since: str | None = None
    via: str | None = None
    cause: str | None = None
    attempt_state: str | None = None
    time_limit_seconds: int | None = None
    memory_bytes: int | None = None
    max_rss_bytes: int | None = None
    workflow: str | None = None
    workflow_step: str | None = None
    # Of a job that is stalled because it is idle:
    evidence: str | None = None
    gpu_hours: float | None = None  # held since it fell idle
    interactive: bool | None = None  # an end has it too
    waiting_jobs: int | None = None  # of other users, for GPUs where it runs

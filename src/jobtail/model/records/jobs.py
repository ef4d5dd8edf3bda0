"""Slurm's jobs. They are stored by position: add a field at the end, with a default."""

from msgspec import Struct


class ArrayPart(Struct, array_like=True, frozen=True, gc=False):
    """The tasks of a job array that one record stands for."""

    job_id: str
    tasks: str
    count: int = 1
    throttled: bool = False
    cut: bool = False  # Slurm ended the list with "...", so there are more


class Usage(Struct, array_like=True, frozen=True, gc=False):
    max_rss_bytes: int | None = None
    max_vm_bytes: int | None = None
    cpu_frequency_hertz: int | None = None
    disk_read_bytes: int | None = None
    disk_written_bytes: int | None = None


class Job(Struct, array_like=True, gc=False):
    job_id: str
    state: str
    name: str | None = None
    user: str | None = None
    account: str | None = None
    partition: str | None = None
    reason: str | None = None
    exit_code: str | None = None
    restarts: int | None = None
    cpus: int | None = None
    gpus: int | None = None
    memory_bytes: int | None = None
    time_limit_seconds: int | None = None
    run_time_seconds: int | None = None
    submit_time: int | None = None
    eligible_time: int | None = None
    start_time: int | None = None
    end_time: int | None = None
    suspend_time: int | None = None
    node_list: str | None = None
    array: ArrayPart | None = None
    het_job_id: str | None = None
    stdout_path: str | None = None
    captured_at: int | None = None
    usage: Usage | None = None
    cancelled_by: str | None = None
    qos: str | None = None
    dependency: str | None = None  # as Slurm prints it; the last one seen, as accounting keeps none
    licenses: str | None = None
    work_dir: str | None = None
    stderr_path: str | None = None  # like stdout_path, it may be relative, and may hold patterns such as %j
    derived_exit_code: str | None = None  # the worst of its steps'
    is_cron: bool = False
    cpu_seconds_used: float | None = None
    max_rss_bytes: int | None = None  # of the largest step, as seff counts it
    cause: str | None = None  # one of CAUSES; tracking sets it once the job has ended
    evidence: str | None = None  # for the cause, in a few plain words
    canceller_may_be_owner: bool = False  # `cancelled_by` is a uid, and the owner's uid is not known
    comment: str | None = None
    script_path: str | None = None  # from accounting, where the script alone may name the log
    exit_may_be_cut: bool = False  # only sacct's text gave the status, and that takes 128 off a high one
    nodes: int | None = None
    memory_is_per: str | None = None  # "node", "cpu" or "gpu": which of sbatch's options asked for it
    array_throttle: int | None = None  # the number after % in --array
    is_interactive: bool | None = None  # True if it has no batch script; never False
    gpu_efficiency: float | None = None  # this attempt's mean use of its GPUs; 1 is full use

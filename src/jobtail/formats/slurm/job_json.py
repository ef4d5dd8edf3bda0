"""`--json` from scontrol, squeue and slurmrestd, schema v0.0.37 and later."""

from typing import Any

from jobtail.formats.slurm import values
from jobtail.model.records import Job
from jobtail.model.states import END_STATES, stage
from jobtail.model.times import LATEST

# JSON lists a job's flags beside its state. Text prints the first of these in its place.
_SHOWN_FLAGS = (
    "COMPLETING",
    "STAGE_OUT",
    "CONFIGURING",
    "EXPEDITING",
    "RESIZING",
    "REQUEUED",
    "REQUEUE_FED",
    "REQUEUE_HOLD",
    "SPECIAL_EXIT",
    "STOPPED",
    "REVOKED",
    "RESV_DEL_HOLD",
    "SIGNALING",
)


def number(value: object) -> int | None:
    """A plain number, or the {"set", "infinite", "number"} that later schemas wrap it in."""
    if isinstance(value, dict):
        value = None if value.get("infinite") or not value.get("set", True) else value.get("number")
    usable = isinstance(value, int) and 0 <= value <= LATEST and value not in values.NO_VALUES
    return value if usable and isinstance(value, int) else None


def text(value: object) -> str | None:
    return values.optional(user_text(value))


def user_text(value: object) -> str | None:
    """Text in which "N/A" and the like are only what the user wrote."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else None


def members(fields: dict[str, Any], key: str) -> dict[str, Any]:
    """The object under a key, or an empty one."""
    value = fields.get(key)
    return value if isinstance(value, dict) else {}


def shown_state(value: object) -> str | None:
    """The state as text prints it, from one word or from a list of a state and its flags."""
    states = value if isinstance(value, list) else [value]
    if not states or not isinstance(states[0], str):
        return None
    return values.state(next((flag for flag in _SHOWN_FLAGS if flag in states), states[0]))


def path(value: object) -> str | None:
    return values.path(user_text(value))


def job_from_json(fields: dict[str, Any], now: int | None) -> Job:
    get = fields.get
    job_id, state = number(get("job_id")), shown_state(get("job_state"))
    if job_id is None or state is None:
        raise ValueError("a job in the JSON has no readable job_id or job_state")
    cpus, gpus, memory, nodes = values.tres(text(get("tres_alloc_str")))
    wanted_cpus, wanted_gpus, wanted_memory, wanted_nodes = values.tres(text(get("tres_req_str")))
    nodes = nodes or wanted_nodes or number(get("node_count"))
    limit = number(get("time_limit"))
    reason = text(get("state_description")) or text(get("state_reason"))
    flags = get("flags")
    job = Job(
        job_id=str(job_id),
        state=state,
        name=user_text(get("name")),
        user=text(get("user_name")) or _id_text(get("user_id")),
        account=text(get("account")),
        partition=text(get("partition")),
        reason=reason and reason.replace(" ", "_"),
        exit_code=exit_code(get("exit_code")),
        restarts=values.small_count(_id_text(get("restart_cnt"))),
        cpus=number(get("cpus")) or cpus or wanted_cpus,
        gpus=gpus or wanted_gpus or _requested_gpus(fields, nodes),
        memory_bytes=memory or wanted_memory,
        time_limit_seconds=None if limit is None else limit * 60,
        submit_time=number(get("submit_time")) or None,
        eligible_time=number(get("eligible_time")) or None,
        start_time=number(get("start_time")) or None,
        end_time=number(get("end_time")) or None,
        suspend_time=number(get("suspend_time")) or None,
        node_list=text(get("nodes")),
        het_job_id=_id_text(number(get("het_job_id")) or None),
        stdout_path=path(get("stdout_expanded")) or path(get("standard_output")),
        captured_at=now,
        qos=text(get("qos")),
        dependency=text(get("dependency")),
        licenses=text(get("licenses")),
        work_dir=path(get("current_working_directory")),
        stderr_path=path(get("stderr_expanded")) or path(get("standard_error")),
        derived_exit_code=exit_code(get("derived_exit_code")),
        is_cron=bool(text(get("cron"))) or (isinstance(flags, list) and "CRON_JOB" in flags),
    )
    tasks = text(get("array_task_string")) or _id_text(get("array_task_id"))
    if array_id := number(get("array_job_id")):
        job.array = values.array_part(str(array_id), tasks or "N/A", bool(number(get("array_max_tasks"))))
    job.run_time_seconds = _run_time(job, number(get("pre_sus_time")) or 0)
    return job


def _id_text(value: object) -> str | None:
    return None if (found := number(value)) is None else str(found)


def _requested_gpus(fields: dict[str, Any], nodes: int | None) -> int:
    detail = fields.get("gres_detail")
    held = sum(values.gres_gpus(text(node)) for node in detail) if isinstance(detail, list) else 0
    per_job, per_node = text(fields.get("tres_per_job")), text(fields.get("tres_per_node"))
    return held or values.requested_gpus(per_job, per_node, nodes)


def exit_code(value: object) -> str | None:
    if not isinstance(value, dict) or "number" in value:
        return values.exit_code(_id_text(value))
    signal = value.get("signal")
    killed_by = number(signal.get("id", signal.get("signal_id"))) if isinstance(signal, dict) else None
    status = number(value.get("return_code")) or 0
    if killed_by:
        return f"0:{killed_by}"
    return values.exit_code(str(status)) if status > 255 else f"{status}:0"  # v0.0.37 gives the raw status


def _run_time(job: Job, seconds_before_suspension: int) -> int | None:
    if stage(job.state) == 0 or job.start_time is None:
        return 0
    if job.state == "SUSPENDED":
        return seconds_before_suspension
    until = job.end_time if job.state in END_STATES else job.captured_at
    if until is None:
        return None
    return max(
        0,
        until - job.suspend_time + seconds_before_suspension if job.suspend_time else until - job.start_time,
    )

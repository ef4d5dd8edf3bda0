"""The records in the `--json` of Slurm's commands and in slurmrestd's replies, from schema v0.0.37."""

import re
from typing import Any

from jobtail.formats.slurm import values
from jobtail.formats.slurm.attempt_rows import mark_refusal
from jobtail.formats.slurm.node_text import gpu_groups, gpu_totals
from jobtail.formats.zones import Zone
from jobtail.model.attempts import AccountingRow, Step
from jobtail.model.limits import LARGEST_NUMBER
from jobtail.model.records import ArrayPart, CallLoad, Job, Node, SchedulerStats
from jobtail.model.states import END_STATES, stage
from jobtail.model.times import LATEST

Fields = dict[str, Any]

_FRACTION = re.compile(r"(?<=:\d\d)\.\d+")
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
    if isinstance(value, str) and value.isdecimal() and len(value) < 20:
        value = int(value)
    if isinstance(value, float) and value.is_integer():  # as a script that passes it on may write it
        value = int(value)
    usable = isinstance(value, int) and 0 <= value <= LATEST and value not in values.NO_VALUES
    return value if usable and isinstance(value, int) else None


class JsonTimes:
    """Reads times. Slurm writes Unix seconds, but a script that passes them on may have made them text."""

    def __init__(self, zone: Zone, now: int | None) -> None:
        self._zone, self.now = zone, now
        self.unread: str | None = None  # a time that could not be read

    def __call__(self, value: object) -> int | None:
        if not isinstance(value, str):
            return number(value) or None
        found = values.instant(_FRACTION.sub("", value), self._zone, self.now)
        if found is None and values.is_unread_time(value):
            self.unread = value
        return found


def text(value: object) -> str | None:
    return values.optional(user_text(value))


def user_text(value: object) -> str | None:
    """For a field that a user writes, where "N/A" is a real value."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else None


def members(fields: Fields, key: str) -> Fields:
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


# Jobs in the queue, from squeue and scontrol

_MEMORY_KEYS = (("memory_per_tres", "gpu"), ("memory_per_cpu", "cpu"), ("memory_per_node", "node"))


def job_from_json(fields: Fields, times: JsonTimes) -> Job:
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
        submit_time=times(get("submit_time")),
        eligible_time=times(get("eligible_time")),
        start_time=times(get("start_time")),
        end_time=times(get("end_time")),
        suspend_time=times(get("suspend_time")),
        node_list=text(get("nodes")),
        het_job_id=_id_text(number(get("het_job_id")) or None),
        stdout_path=path(get("stdout_expanded")) or path(get("standard_output")),
        captured_at=times.now,
        qos=text(get("qos")),
        dependency=text(get("dependency")),
        licenses=text(get("licenses")),
        work_dir=path(get("current_working_directory")),
        comment=path(get("comment")),
        stderr_path=path(get("stderr_expanded")) or path(get("standard_error")),
        derived_exit_code=exit_code(get("derived_exit_code")),
        is_cron=bool(text(get("cron"))) or (isinstance(flags, list) and "CRON_JOB" in flags),
        nodes=nodes,
        memory_is_per=next((per for key, per in _MEMORY_KEYS if number(get(key)) or text(get(key))), None),
        array_throttle=number(get("array_max_tasks")) or None,
    )
    tasks = text(get("array_task_string")) or _id_text(get("array_task_id"))
    if array_id := number(get("array_job_id")):
        job.array = values.array_part(str(array_id), tasks or "N/A", bool(number(get("array_max_tasks"))))
    job.run_time_seconds = _run_time(job, number(get("pre_sus_time")) or 0)
    return job


def _id_text(value: object) -> str | None:
    return None if (found := number(value)) is None else str(found)


def _requested_gpus(fields: Fields, nodes: int | None) -> int:
    detail = fields.get("gres_detail")
    held = sum(values.gres_gpus(text(node)) for node in detail) if isinstance(detail, list) else 0
    job, node, task, socket = (text(fields.get(f"tres_per_{of}")) for of in ("job", "node", "task", "socket"))
    each, sockets = (
        values.small_count(_id_text(fields.get(f"{of}_per_node"))) for of in ("tasks", "sockets")
    )
    tasks = number(fields.get("tasks")) or (each or 1) * (nodes or 1)
    return held or values.requested_gpus(job, node, nodes, task, tasks, socket, sockets)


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


# Attempts, from sacct

# Waiting tasks may come as accounting stores them, with a bit for each.
_MASK = re.compile(r"0x[0-9A-Fa-f]+")


def is_attempt(fields: Fields) -> bool:
    """The queue's JSON has `job_state` instead."""
    return isinstance(fields.get("state"), dict)


def attempt_from_json(fields: Fields, times: JsonTimes) -> AccountingRow:
    get, clock = fields.get, members(fields, "time")
    job_id, state = number(get("job_id")), shown_state(members(fields, "state").get("current"))
    if job_id is None or state is None:
        raise ValueError("a job in sacct's JSON has no readable job_id or state")
    tres = members(fields, "tres")
    cpus, gpus, memory, nodes = values.tres(
        _tres_text(tres.get("allocated")) or _tres_text(tres.get("requested"))
    )
    minutes, het_id = number(clock.get("limit")), number(members(fields, "het").get("job_id"))
    flags = get("flags")
    job = Job(
        job_id=str(job_id),
        state=state,
        name=user_text(get("name")),
        user=text(get("user")) or text(members(fields, "association").get("user")),
        account=text(get("account")),
        partition=text(get("partition")),
        exit_code=_exit_code(get("exit_code"), state),
        restarts=number(get("restart_cnt")),
        cpus=cpus or number(members(fields, "required").get("CPUs")) or None,
        gpus=gpus or (0 if cpus else None),
        memory_bytes=memory,
        time_limit_seconds=minutes * 60 if minutes else None,
        run_time_seconds=number(clock.get("elapsed")),
        submit_time=times(clock.get("submission")),
        eligible_time=times(clock.get("eligible")),
        start_time=times(clock.get("start")),
        end_time=times(clock.get("end")),
        node_list=text(get("nodes")),
        array=_array(members(fields, "array")),
        het_job_id=str(het_id) if het_id else None,
        stdout_path=path(get("stdout_expanded")) or path(get("stdout")),
        captured_at=times.now,
        cancelled_by=text(get("kill_request_user")) if state == "CANCELLED" else None,
        qos=text(get("qos")),
        licenses=text(get("licenses")),
        work_dir=path(get("working_directory")),
        comment=path(comments.get("job")) if isinstance(comments := get("comment"), dict) else None,
        stderr_path=path(get("stderr_expanded")) or path(get("stderr")),
        derived_exit_code=exit_code(get("derived_exit_code")),
        is_cron=isinstance(flags, list) and "CRON_JOB" in flags,
        nodes=nodes,
        memory_is_per=next(
            (per for key, per in _MEMORY_KEYS if number(members(fields, "required").get(key))), None
        ),
        array_throttle=_throttle(members(fields, "array")),
    )
    if get("nodes") == "None assigned":
        mark_refusal(job)
    steps = filter(None, map(_step, _objects(get("steps"))))
    return AccountingRow(job, list(steps), is_stub=job.partition is None and job.name == "allocation")


def _objects(value: object) -> list[Fields]:
    return [member for member in value if isinstance(member, dict)] if isinstance(value, list) else []


def _exit_code(value: object, state: str) -> str | None:
    """22.05 prints 0 for every exit status, which cannot be that of a failure."""
    code = exit_code(value)
    return None if state == "FAILED" and code == "0:0" else code


def _array(array: Fields) -> ArrayPart | None:
    array_id, task = number(array.get("job_id")), number(array.get("task_id"))
    if not array_id:
        return None
    tasks = str(task) if task is not None else text(array.get("task")) or "N/A"
    if _MASK.fullmatch(tasks):
        tasks = _tasks_in(int(tasks, 16))
    return values.array_part(str(array_id), tasks, bool(_throttle(array)))


def _throttle(array: Fields) -> int | None:
    return number(members(members(members(array, "limits"), "max"), "running").get("tasks")) or None


def _tasks_in(mask: int) -> str:
    runs = re.finditer("1+", f"{mask:b}"[::-1])
    return ",".join(f"{run.start()}-{run.end() - 1}" for run in runs)


def _tres_text(value: object) -> str:
    """A list of resources, spelt as Slurm's tables spell it. Memory is in MiB in both."""
    names = (
        (text(item.get("type")), text(item.get("name")), number(item.get("count")))
        for item in _objects(value)
    )
    return ",".join(f"{kind}{f'/{name}' if name else ''}={count}" for kind, name, count in names if count)


def _step(fields: Fields) -> Step | None:
    if (state := shown_state(fields.get("state"))) is None:
        return None
    about, used = members(fields, "step"), members(members(fields, "time"), "total")
    # The step's id is "7.batch", or before 23.02 "batch" or a number.
    name = (
        str(about["id"]).rpartition(".")[2] if isinstance(about.get("id"), str | int) else about.get("name")
    )
    cpu_seconds = (number(used.get("seconds")) or 0) + (number(used.get("microseconds")) or 0) / 1e6
    peaks = _objects(members(members(fields, "tres"), "requested").get("total"))
    memory = next((peak.get("count") for peak in peaks if peak.get("type") == "mem"), None)
    return Step(
        name=text(name) or "?",
        state=state,
        exit_code=_exit_code(fields.get("exit_code"), state),
        cpu_seconds=cpu_seconds or None,
        memory_bytes=memory if isinstance(memory, int) and 0 < memory <= LARGEST_NUMBER else None,
        tasks=number(members(fields, "tasks").get("count")),
        end_time=number(members(fields, "time").get("end")) or None,
    )


# Nodes, from scontrol and sinfo

_STATE = re.compile(r"[A-Z_]{1,40}(?:\+[A-Z_]{1,40}){0,20}")
_MOST_MEBIBYTES = 2**40


def node_from_json(fields: Fields, times: JsonTimes) -> Node:
    get = fields.get
    name, state = text(get("name")), _state(get("state"), get("state_flags"))
    if not name:
        raise ValueError("a node in the JSON has no name")
    groups = gpu_groups(
        text(get("gres")), text(get("gres_used")), text(get("tres")), text(get("tres_used")) or ""
    )
    gpus, gpus_allocated = gpu_totals(groups) if groups or "gres" in fields else (None, None)
    reason = text(get("reason"))
    return Node(
        name=name,
        state=state,
        reason=reason,
        cpus=number(get("cpus")),
        cpus_allocated=number(get("alloc_cpus")),
        gpus=gpus,
        gpus_allocated=gpus_allocated,
        memory_bytes=_bytes(get("real_memory")) or None,
        memory_allocated_bytes=_bytes(get("alloc_memory")),
        captured_at=times.now,
        reason_by=text(get("reason_set_by_user")) if reason else None,
        reason_time=times(get("reason_changed_at")) if reason else None,
        partitions=tuple(_words(get("partitions"))) if "partitions" in fields else None,
        gpu_groups=groups,
        cpus_effective=number(get("effective_cpus")),
    )


def nodes_from_sinfo(fields: Fields, times: JsonTimes) -> list[Node]:
    """From 23.02, sinfo's JSON has an entry for each group of like nodes, with sums over the group."""
    state, reason = _state(members(fields, "node").get("state")), members(fields, "reason")
    names, gres = _words(members(fields, "nodes").get("nodes")), members(fields, "gres")
    cpus, memory = members(fields, "cpus"), members(fields, "memory")
    is_single, description = len(names) == 1, text(reason.get("description"))
    groups = gpu_groups(text(gres.get("total")), text(gres.get("used")) if is_single else None)
    gpus, gpus_allocated = gpu_totals(groups) if gres else (None, None)
    return [
        Node(
            name=name,
            state=state,
            reason=description,
            cpus=number(_if_uniform(cpus)),
            cpus_allocated=number(cpus.get("allocated")) if is_single else None,
            gpus=gpus,
            gpus_allocated=gpus_allocated,
            memory_bytes=_bytes(_if_uniform(memory)) or None,
            memory_allocated_bytes=_bytes(memory.get("allocated")) if is_single else None,
            captured_at=times.now,
            reason_by=text(reason.get("user")) if description else None,
            reason_time=times(reason.get("time")) if description else None,
            gpu_groups=groups,
        )
        for name in names
    ]


def _if_uniform(figure: Fields) -> object:
    return figure.get("minimum") if figure.get("minimum") == figure.get("maximum") else None


def _state(base: object, flags: object = None) -> str:
    state = "+".join(dict.fromkeys(word.upper() for word in (*_words(base), *_words(flags))))
    if not _STATE.fullmatch(state):
        raise ValueError("a node in the JSON has no readable state")
    return state


def _words(value: object) -> list[str]:
    return list(filter(None, map(text, value if isinstance(value, list) else [value])))


def _bytes(value: object) -> int | None:
    mebibytes = number(value)
    return None if mebibytes is None or mebibytes > _MOST_MEBIBYTES else mebibytes << 20


# The scheduler, from sdiag

# sdiag's keys, and the names that sdiag.py gives the same figures.
_SCHEDULER_FIGURES = {
    "server_thread_count": "threads",
    "agent_queue_size": "agent_queue_size",
    "agent_count": "agents",
    "agent_thread_count": "agent_threads",
    "dbd_agent_queue_size": "accounting_queue_size",
    **{f"jobs_{verb}": f"jobs_{verb}" for verb in ("submitted", "started", "completed", "canceled")},
    **{f"schedule_cycle_{which}": f"main_{which}_cycle_microseconds" for which in ("last", "max", "mean")},
    "schedule_cycle_total": "main_cycles",
    "schedule_cycle_mean_depth": "main_mean_depth",
    "schedule_queue_length": "main_queue_length",
    **{f"bf_cycle_{which}": f"backfill_{which}_cycle_microseconds" for which in ("last", "max", "mean")},
    "bf_cycle_counter": "backfill_cycles",
    "bf_depth_mean": "backfill_mean_depth",
    "bf_last_depth": "backfill_last_depth",
    "bf_queue_len": "backfill_queue_length",
    "bf_when_last_cycle": "backfill_last_cycle_seconds",
    "bf_backfilled_jobs": "backfilled_jobs",
}


def scheduler_from_json(fields: Fields, times: JsonTimes) -> SchedulerStats:
    """The `statistics` of `sdiag --json`."""
    get = fields.get
    found = ((name, number(get(key))) for key, name in _SCHEDULER_FIGURES.items())
    figures = {name: figure for name, figure in found if figure is not None}
    if "threads" not in figures:
        raise ValueError("sdiag's JSON has no server thread count")
    return SchedulerStats(
        times(get("req_time")) or times.now,
        times(get("req_time_start")),
        figures,
        calls=_call_loads(get("rpcs_by_message_type"), "message_type", "type_id"),
        users=_call_loads(get("rpcs_by_user"), "user", "user_id"),
    )


def _call_loads(rows: object, name_key: str, id_key: str) -> tuple[CallLoad, ...]:
    loads = []
    for row in _objects(rows):
        name, microseconds = text(row.get(name_key)), row.get("total_time")
        load_id, count = number(row.get(id_key)), number(row.get("count"))
        is_time = isinstance(microseconds, int) and 0 <= microseconds <= LARGEST_NUMBER
        if name and load_id is not None and count is not None and is_time:
            loads.append(CallLoad(name, load_id, count, row["total_time"]))
    return tuple(loads)

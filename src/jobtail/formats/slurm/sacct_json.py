"""An attempt in `sacct --json` and in slurmrestd's accounting replies, schema v0.0.37 and later."""

import re
from typing import Any

from jobtail.formats.slurm import values
from jobtail.formats.slurm.job_json import exit_code, members, number, path, shown_state, text, user_text
from jobtail.model.attempts import AccountingRow, Step
from jobtail.model.limits import LARGEST_NUMBER
from jobtail.model.records import ArrayPart, Job

Fields = dict[str, Any]

# Waiting tasks may come as accounting stores them, with a bit for each.
_MASK = re.compile(r"0x[0-9A-Fa-f]+")


def is_attempt(fields: Fields) -> bool:
    """The queue's JSON has `job_state` instead."""
    return isinstance(fields.get("state"), dict)


def attempt_from_json(fields: Fields, now: int | None) -> AccountingRow:
    get, times = fields.get, members(fields, "time")
    job_id, state = number(get("job_id")), shown_state(members(fields, "state").get("current"))
    if job_id is None or state is None:
        raise ValueError("a job in sacct's JSON has no readable job_id or state")
    tres = members(fields, "tres")
    cpus, gpus, memory, _ = values.tres(
        _tres_text(tres.get("allocated")) or _tres_text(tres.get("requested"))
    )
    minutes, het_id = number(times.get("limit")), number(members(fields, "het").get("job_id"))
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
        run_time_seconds=number(times.get("elapsed")),
        submit_time=number(times.get("submission")) or None,
        eligible_time=number(times.get("eligible")) or None,
        start_time=number(times.get("start")) or None,
        end_time=number(times.get("end")) or None,
        node_list=text(get("nodes")),
        array=_array(members(fields, "array")),
        het_job_id=str(het_id) if het_id else None,
        stdout_path=path(get("stdout_expanded")) or path(get("stdout")),
        captured_at=now,
        cancelled_by=text(get("kill_request_user")) if state == "CANCELLED" else None,
        qos=text(get("qos")),
        licenses=text(get("licenses")),
        work_dir=path(get("working_directory")),
        stderr_path=path(get("stderr_expanded")) or path(get("stderr")),
        derived_exit_code=exit_code(get("derived_exit_code")),
        is_cron=isinstance(flags, list) and "CRON_JOB" in flags,
    )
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
    throttle = members(members(members(array, "limits"), "max"), "running").get("tasks")
    return values.array_part(str(array_id), tasks, bool(number(throttle)))


def _tasks_in(mask: int) -> str:
    runs = re.finditer("1+", f"{mask:b}"[::-1])
    return ",".join(f"{run.start()}-{run.end() - 1}" for run in runs)


def _tres_text(value: object) -> str:
    """As the tables print it. Memory is in MiB in both."""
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
    peaks = _objects(members(members(fields, "tres"), "requested").get("total"))
    memory = next((peak.get("count") for peak in peaks if peak.get("type") == "mem"), None)
    return Step(
        name=text(name) or "?",
        state=state,
        exit_code=_exit_code(fields.get("exit_code"), state),
        cpu_seconds=(number(used.get("seconds")) or 0) + (number(used.get("microseconds")) or 0) / 1e6
        or None,
        memory_bytes=memory if isinstance(memory, int) and 0 < memory <= LARGEST_NUMBER else None,
    )

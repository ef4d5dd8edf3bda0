"""The rows of a captured sacct table: an attempt at a job, followed by its steps."""

import re
from functools import lru_cache

from jobtail.formats.slurm import values
from jobtail.formats.slurm.attempt_rows import mark_refusal
from jobtail.formats.slurm.sbatch_options import read_submit_line
from jobtail.formats.slurm.table_values import (
    DURATION,
    HOSTS,
    JOB_ID,
    NUMBER,
    RESOURCES,
    TIME,
    Row,
    TableJobId,
    Times,
    completed,
    read_table_id,
)
from jobtail.formats.tables import TEXT, Field, pattern
from jobtail.model.attempts import AccountingRow, Step
from jobtail.model.limits import LARGEST_NUMBER
from jobtail.model.records import Job
from jobtail.model.states import END_STATES, SLURM_STATES

_STATE = re.compile(r"([A-Z_]{2,20})(?: by? ?([^\s|,+]*)| )?\+?")
_NAME_OR_NONE = pattern(r"[^\s|,;]*")
_EXIT_CODE = pattern(r"(?:\d+:?\d*\+?)?")
_CANCELLED_BY = "CANCELLED by "


@lru_cache(maxsize=256)
def _is_state(cell: str) -> bool:
    match = _STATE.fullmatch(cell)
    return match is not None and any(state.startswith(match[1]) for state in SLURM_STATES)


def _is_time_or_none(cell: str) -> bool:
    return not cell or bool(TIME(cell))


_FREE_TEXT = "ADMINCOMMENT SYSTEMCOMMENT CONTAINER EXTRA STDIN CONSTRAINTS WCKEY MCSLABEL"
FIELDS = {
    "JOBID": Field("id", JOB_ID),
    "JOBIDRAW": Field("raw_id", JOB_ID),
    "STATE": Field("state", _is_state),
    "JOBNAME": Field("name", TEXT),
    "USER": Field("user", _NAME_OR_NONE),
    "UID": Field("uid", NUMBER),
    "ACCOUNT": Field("account", _NAME_OR_NONE),
    "CLUSTER": Field("cluster", _NAME_OR_NONE),
    "PARTITION": Field("partition"),
    "QOS": Field("qos", _NAME_OR_NONE),
    "EXITCODE": Field("exit_code", _EXIT_CODE),
    "DERIVEDEXITCODE": Field("derived_exit_code", _EXIT_CODE),
    "SUBMIT": Field("submit", _is_time_or_none),
    "ELIGIBLE": Field("eligible", _is_time_or_none),
    "START": Field("start", _is_time_or_none),
    "END": Field("end", _is_time_or_none),
    "ELAPSED": Field("elapsed", DURATION),
    "ELAPSEDRAW": Field("elapsed_seconds", NUMBER),
    "TIMELIMIT": Field("limit", DURATION),
    "TIMELIMITRAW": Field("limit_minutes", DURATION),
    "TOTALCPU": Field("cpu_time", DURATION),
    "ALLOCCPUS": Field("cpus", NUMBER),
    "NCPUS": Field("cpus", NUMBER),
    "REQCPUS": Field("wanted_cpus", NUMBER),
    "NNODES": Field("nodes", NUMBER),
    "ALLOCNODES": Field("nodes", NUMBER),
    "NTASKS": Field("task_count", NUMBER),
    "NODELIST": Field("node_list", HOSTS),
    "REQMEM": Field("wanted_memory", pattern(r"(?:\d[\d.]*[KMGTP?]?[cn]?\+?)?")),
    "MAXRSS": Field("max_rss", NUMBER),
    "TRESUSAGEINTOT": Field("usage", RESOURCES),
    "ALLOCTRES": Field("tres", RESOURCES),
    "REQTRES": Field("wanted_tres", RESOURCES),
    "ALLOCGRES": Field("gres"),
    "RESTARTS": Field("restarts", NUMBER),
    "LICENSES": Field("licenses"),
    "COMMENT": Field("comment", TEXT),
    "SUBMITLINE": Field("submit_line", TEXT),
    "WORKDIR": Field("work_dir", TEXT),
    "STDOUT": Field("stdout", TEXT),
    "STDERR": Field("stderr", TEXT),
    "REASON": Field(None, pattern(r"[^|\n]*")),
    **dict.fromkeys(_FREE_TEXT.split(), Field(None, TEXT)),
}
NEVER_CUT = frozenset({"state"})  # it is read as far as it goes


def spelt_id(row: Row) -> str:
    """The id as users know it, or as much of it as there is."""
    return next(cells[name] for name in ("id", "raw_id") for cells in (row.whole, row.cut) if name in cells)


def is_step(row: Row) -> bool:
    """If the id is cut before its dot, a step shows by its name, or by having no owner or partition."""
    get = row.whole.get
    if "." in spelt_id(row).partition("[")[0] or "." in get("raw_id", ""):
        return True
    is_cut = "id" in row.cut or "raw_id" in row.cut
    return is_cut and (get("name") in ("batch", "extern") or "" in (get("user"), get("partition")))


def step_from_row(row: Row, times: Times) -> Step:
    get = row.whole.get
    spelt = get("id") or get("raw_id") or ""
    peak = values.amount(get("max_rss"))
    memory = values.amount(f",{get('usage')}".partition(",mem=")[2])
    return Step(
        name=values.shared(spelt.partition(".")[2] or get("name") or "?"),
        state=_state(row.whole["state"])[0],
        exit_code=values.exit_code(get("exit_code")),
        cpu_seconds=_cpu_seconds(get("cpu_time")),
        memory_bytes=memory
        or (peak and min(peak * (values.count(get("task_count")) or 1), LARGEST_NUMBER))
        or None,
        tasks=values.count(get("task_count")),
        end_time=times("end"),
    )


def attempt_from_row(row: Row, times: Times, now: int | None) -> AccountingRow:
    get = row.whole.get
    state, canceller = _state(row.whole["state"])
    name, user = _name(row, state), values.optional(get("user"))
    cpus, gpus, memory, nodes = values.tres(get("tres") or get("wanted_tres"))
    cpus = values.count(get("cpus")) or cpus or values.count(get("wanted_cpus"))
    nodes = nodes or values.count(get("nodes"))
    elapsed, minutes = values.duration(get("elapsed")), values.count(get("limit_minutes"))
    if gpus is None and (memory or "gres" in row.whole):
        gpus = values.gres_gpus(get("gres"))
    asked = read_submit_line(get("submit_line", ""))
    job = Job(
        job_id=name.job_id,
        state=state,
        name=values.shared(row.whole["name"]) if "name" in row.whole else None,
        user=user,
        account=values.optional(get("account")),
        partition=values.optional(get("partition")),
        exit_code=values.exit_code(get("exit_code")),
        restarts=values.small_count(get("restarts")),
        cpus=cpus,
        gpus=gpus,
        memory_bytes=memory or _wanted_memory(get("wanted_memory", ""), cpus, nodes),
        time_limit_seconds=values.duration(get("limit")) or (minutes * 60 if minutes else None),
        run_time_seconds=values.count(get("elapsed_seconds")) if elapsed is None else elapsed,
        submit_time=times("submit"),
        eligible_time=times("eligible"),
        start_time=times("start"),
        end_time=times("end"),
        node_list=values.optional(get("node_list")),
        array=name.array,
        het_job_id=name.het_job_id,
        stdout_path=values.path(get("stdout") or asked.output),
        captured_at=now,
        cancelled_by=user if user and canceller and canceller == get("uid") else canceller,
        qos=values.optional(get("qos")),
        licenses=values.optional(get("licenses")),
        work_dir=values.path(get("work_dir")),
        stderr_path=values.path(get("stderr") or asked.error),
        comment=values.path(get("comment") or asked.comment),
        script_path=values.path(asked.script),
        exit_may_be_cut="exit_code" in row.whole,
        nodes=nodes,
        memory_is_per=asked.memory_is_per or {"c": "cpu", "n": "node"}.get(get("wanted_memory", "")[-1:]),
        array_throttle=values.throttle(spelt_id(row)) or values.throttle(asked.array),
        derived_exit_code=values.exit_code(get("derived_exit_code")),
        cpu_seconds_used=_cpu_seconds(get("cpu_time")),
        canceller_may_be_owner=bool(canceller and canceller != "0" and not get("uid")),
    )
    if get("node_list") == "None assigned":
        mark_refusal(job)
    return AccountingRow(
        job, [], is_stub=get("partition") == "" and get("name", "allocation") == "allocation"
    )


def _name(row: Row, state: str) -> TableJobId:
    """The row's id. A task list that is cut short is accepted only for waiting tasks."""
    spelt, is_cut = spelt_id(row), "id" in row.cut or not ("id" in row.whole or "raw_id" in row.whole)
    if is_cut and ("[" not in spelt or state in END_STATES):
        raise ValueError(f"the id {spelt[:40]!r} is cut; use `sacct -P`, or widen it with `-o JobID%30`")
    raw_id = row.whole.get("raw_id", "")
    return read_table_id(spelt.removesuffix("+"), is_cut, raw_id if raw_id.isdecimal() else None)


@lru_cache(maxsize=256)
def _state(cell: str) -> tuple[str, str | None]:
    """The state, and the uid that cancelled the job unless that is cut."""
    match = _STATE.fullmatch(cell)
    assert match is not None
    is_whole = cell.startswith(_CANCELLED_BY) and not cell.endswith("+")
    return completed(match[1], SLURM_STATES), (match[2] or None) if is_whole else None


def _cpu_seconds(text: str | None) -> float | None:
    """Zero means not measured."""
    return values.exact_duration(text or "") or None


def _wanted_memory(text: str, cpus: int | None, nodes: int | None) -> int | None:
    """Before 21.08, ReqMem is for each CPU ("4Gc") or for each node ("4Gn")."""
    each, times = values.size(text), {"c": cpus, "n": nodes}.get(text[-1:], 1)
    return min(each * times, LARGEST_NUMBER) if each and times else None

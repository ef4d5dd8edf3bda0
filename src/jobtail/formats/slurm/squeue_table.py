"""The rows of squeue's own table, in any layout that has the job's id and its state."""

import re

from jobtail.formats.slurm import values
from jobtail.formats.slurm.table_values import (
    DURATION,
    HOSTS,
    JOB_ID,
    NAME,
    NUMBER,
    RESOURCES,
    TIME,
    Row,
    TableJobId,
    Times,
    completed,
    cut_tasks,
    read_table_id,
)
from jobtail.formats.tables import TEXT, WORD, Field, pattern
from jobtail.model.records import Job
from jobtail.model.states import SLURM_STATES, STATE_CODES

_STATE_CELLS = frozenset({*STATE_CODES, *(state[:end] for state in SLURM_STATES for end in range(2, 14))})
_PLACE = pattern(r"\(.*|[\w.][\w.,\[\]-]*(?:\(.*\))?|")  # "%N(%r)" has the same title as "%R"
_CLOCK = r"(?:\d+-)?(?:\d+:)?\d+:\d\d|\d+-[\d:]*|\d+:\d\d:\d?"  # the last two are cut
# A time that fills its column is whole if it goes on to the seconds.
_WHOLE_TIME = re.compile(r"\d:\d\d:\d\d$|^\d{10}$")
_TIMES = ("run_time", "limit", "submit", "eligible", "start", "end")
_TASKS = pattern(r"[\d,:%.-]+|N/A")

FIELDS = {
    "JOBID": Field("id", JOB_ID),
    "ST": Field("state", _STATE_CELLS.__contains__),
    "STATE": Field("state", _STATE_CELLS.__contains__),
    "NAME": Field("name", TEXT),
    "USER": Field("user", NAME),
    "ACCOUNT": Field("account", NAME),
    "PARTITION": Field("partition", pattern(r"[^\s|]+")),
    "QOS": Field("qos", NAME),
    "TIME": Field("run_time", pattern(f"{_CLOCK}|INVALID")),
    "TIME_LIMIT": Field("limit", pattern(rf"{_CLOCK}|[A-Z][A-Za-z_]+")),
    "TIME_LEFT": Field("time_left", DURATION),
    "SUBMIT_TIME": Field("submit", TIME),
    "ELIGIBLE_TIME": Field("eligible", TIME),
    "START_TIME": Field("start", TIME),
    "END_TIME": Field("end", TIME),
    "NODES": Field("nodes", pattern(r"\d[\d.-]*[KM]?")),
    "CPUS": Field("cpus", NUMBER),
    "NODELIST": Field("node_list", HOSTS),
    "NODELIST(REASON)": Field("place", _PLACE),
    "SCHEDNODES": Field("planned_nodes", HOSTS),
    "REASON": Field("reason", pattern(r"[A-Za-z].*")),
    "(REASON)": Field("bracketed_reason", pattern(r"\(.*\)")),
    "DEPENDENCY": Field("dependency"),
    "LICENSES": Field("licenses"),
    "EXIT_CODE": Field("exit_code"),
    "DERIVED_EC": Field("derived_exit_code"),
    "RESTART_COUNT": Field("restarts", NUMBER),
    "ARRAY_JOB_ID": Field("array_id", NUMBER),
    "ARRAY_TASK_ID": Field("tasks", _TASKS),
    "HET_JOB_ID": Field("het_id", NUMBER),
    "TRES_ALLOC": Field("tres", RESOURCES),
    "TRES_PER_JOB": Field("per_job", RESOURCES),
    "TRES_PER_NODE": Field("per_node", RESOURCES),
    "GRES": Field("per_node", RESOURCES),
    "COMMENT": Field("comment", TEXT),
    "WORK_DIR": Field("work_dir", TEXT),
    "STDOUT": Field("stdout", TEXT),
    "STDERR": Field("stderr", TEXT),
    "CRON_JOB": Field("cron"),
    **dict.fromkeys(("COMMAND", "ADMIN_COMMENT", "SYSTEM_COMMENT", "STDIN"), Field(None, TEXT)),
    "FEATURES": Field(None, pattern(r"\S*")),
    "DEADLINE": Field(None, TIME),
    **dict.fromkeys(("MIN_MEMORY", "MIN_CPUS", "PRIORITY", "TIME_MIN", "TASKS", "GROUP"), Field(None, WORD)),
}
# Their values are used as far as they go, or are never cut.
NEVER_CUT = frozenset({"state", "time_left", "nodes", "bracketed_reason"})


def job_from_row(row: Row, times: Times, now: int | None) -> Job:
    get = row.whole.get
    name, state = _name(row), row.whole["state"]
    row.whole.update({key: row.cut[key] for key in _TIMES if _WHOLE_TIME.search(row.cut.get(key, ""))})
    node_list, reason = _place(row)
    cpus, gpus, memory, nodes = values.tres(get("tres"))
    if gpus is None:
        nodes = nodes or values.count(get("nodes"))
        gpus = values.gres_gpus(get("per_job")) or values.gres_gpus(get("per_node")) * (nodes or 0) or None
    return Job(
        job_id=name.job_id,
        state=STATE_CODES.get(state) or completed(state, SLURM_STATES),
        name=values.shared(row.whole["name"]) if "name" in row.whole else None,
        user=values.optional(get("user")),
        account=values.optional(get("account")),
        partition=values.optional(get("partition")),
        reason=values.optional(reason),
        exit_code=values.exit_code(get("exit_code")),
        restarts=values.small_count(get("restarts")),
        cpus=values.count(get("cpus")) or cpus,
        gpus=gpus,
        memory_bytes=memory,
        time_limit_seconds=values.duration(get("limit")),
        run_time_seconds=values.duration(get("run_time")),
        submit_time=times("submit"),
        eligible_time=times("eligible"),
        start_time=times("start"),
        end_time=times("end"),
        node_list=values.optional(node_list),
        array=name.array,
        het_job_id=name.het_job_id or values.optional(get("het_id")),
        stdout_path=values.path(get("stdout")),
        captured_at=now,
        qos=values.optional(get("qos")),
        dependency=values.optional(get("dependency")),
        licenses=values.optional(get("licenses")),
        work_dir=values.path(get("work_dir")),
        comment=values.path(get("comment")),
        stderr_path=values.path(get("stderr")),
        derived_exit_code=values.exit_code(get("derived_exit_code")),
        is_cron=get("cron") == "Yes",
    )


def _place(row: Row) -> tuple[str | None, str | None]:
    """The job's nodes, and its reason."""
    get = row.whole.get
    hosts, _, why = (get("place") or get("bracketed_reason") or row.cut.get("place", "")).partition("(")
    hosts = get("node_list") or ("" if "place" in row.cut else hosts)
    # A bracket that is left open shows a cut that the header does not.
    return (
        hosts if hosts.count("[") == hosts.count("]") else None,
        why[:-1] if why.count(")") > why.count("(") and why.endswith(")") else get("reason"),
    )


def _name(row: Row) -> TableJobId:
    """`-O JobID` prints a task's own number, so its array comes from other columns, if they are there."""
    is_cut = "id" in row.cut
    name = read_table_id(row.cut["id"] if is_cut else row.whole["id"], is_cut)
    tasks = cut_tasks(row.cut["tasks"]) if "tasks" in row.cut else row.whole.get("tasks", "N/A")
    if name.array is None and tasks != "N/A" and "array_id" in row.whole:
        return TableJobId(name.job_id, values.array_part(row.whole["array_id"], tasks))
    return name

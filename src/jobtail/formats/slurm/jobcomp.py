"""A line of the log that Slurm's `jobcomp/filetxt` plugin writes as each attempt ends."""

import re

from jobtail.formats.items import ForgedError
from jobtail.formats.slurm import values
from jobtail.formats.slurm.table_values import Row, Times
from jobtail.model.records import Job

FIRST_LINE = re.compile(r"JobId=\d{1,12} UserId=\S++ GroupId=[^()]{0,200}+\(\d++\) Name=", re.ASCII)

_MIDDLE = re.compile(
    r"\w++ Partition=\S*+ TimeLimit=\S*+ StartTime=\S*+ EndTime=\S*+ NodeList=\S*+ NodeCnt=\d++ ProcCnt=\d++"
)
LAST_FIELD = re.compile(r" ExitCode=\d+:\d+ *$")
_NO_VALUES = frozenset({"", "unknown"})
_TIMES = ("SubmitTime", "EligibleTime", "StartTime", "EndTime")


def read_fields(text: str) -> Row:
    """Name and WorkDir are a user's own text, so each is found by the fixed fields around it."""
    head = FIRST_LINE.match(text)
    assert head is not None
    job_id = text.split(None, 1)[0].removeprefix("JobId=")
    name, *middles = text[head.end() :].split(" JobState=")
    middle, _, rest = "".join(middles).partition(" WorkDir=")
    work_dir, *tails = rest.split(" ReservationName=")
    if len(middles) > 1 or len(tails) > 1:
        raise ForgedError(f"the name or the folder of job {job_id} holds a field of the completion log")
    if not _MIDDLE.fullmatch(middle.rstrip()) or (tails and not LAST_FIELD.search(tails[0])):
        raise ValueError(f"the completion log's record of job {job_id} is cut short")
    words = f"{head[0]} JobState={middle} {''.join(tails)}".split()
    fields = {key: value for key, _, value in (word.partition("=") for word in words)}
    fields["WorkDir"] = work_dir if tails else work_dir.rstrip()
    return Row({key: value for key, value in fields.items() if value not in _NO_VALUES} | {"Name": name}, {})


def job_from_row(row: Row, times: Times, now: int | None) -> Job:
    get = row.whole.get
    state, minutes = values.state(row.whole["JobState"]), values.count(get("TimeLimit"))
    wanted_cpus, gpus, memory, wanted_nodes = values.tres(get("Tres"))
    nodes = values.count(get("NodeCnt")) or wanted_nodes
    submitted, eligible, start, end = map(times, _TIMES)
    node_list, array = values.optional(get("NodeList")), None
    if "ArrayJobId" in row.whole and "ArrayTaskId" in row.whole:
        array = values.array_part(row.whole["ArrayJobId"], row.whole["ArrayTaskId"])
    return Job(
        job_id=row.whole["JobId"],
        state="REQUEUED" if state == "PENDING" else state,  # the log has the state that a requeue leads to
        name=values.shared(row.whole["Name"]),
        user=values.optional(get("UserId", "").partition("(")[0]),
        account=values.optional(get("Account")),
        partition=values.optional(get("Partition")),
        exit_code=values.exit_code(get("ExitCode")),
        cpus=values.count(get("ProcCnt")) or wanted_cpus,
        gpus=gpus or _old_gpus(get("Gres", ""), nodes),
        memory_bytes=memory,
        time_limit_seconds=minutes * 60 if minutes else None,
        run_time_seconds=max(end - start, 0) if start and end else None,
        submit_time=submitted,
        eligible_time=eligible,
        start_time=start if node_list else None,
        end_time=end,
        node_list=node_list,
        array=array,
        het_job_id=get("HetJobId") or get("PackJobId"),
        captured_at=now,
        qos=values.optional(get("QOS")),
        work_dir=values.path(get("WorkDir")),
        derived_exit_code=values.exit_code(get("DerivedExitCode")),
        nodes=nodes,
    )


def _old_gpus(gres: str, nodes: int | None) -> int | None:
    """Before 20.11 the log has "gpu:2", for each node, or from 18.08 "PER_JOB:gpu:4,PER_NODE:gpu:2"."""
    first, *rest = re.split(r"PER_([A-Z]+):", gres)
    asked = dict(zip(rest[::2], rest[1::2], strict=True))
    return values.requested_gpus(asked.get("JOB"), asked.get("NODE", first), nodes) or None

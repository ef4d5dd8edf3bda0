"""The fast way through scontrol text: records exactly as Slurm 17.11 to 26.05 prints them.

Whatever this module reads, job_text reads the same. It is also the stricter of the two: each line up
to SubmitTime must be in its place, so a name that imitates those lines does not match.
"""

import re
from functools import lru_cache
from sys import intern

from jobtail.formats.slurm.job_text import own_clock, tidy_name
from jobtail.formats.slurm.values import (
    array_part,
    count,
    duration,
    gres_gpus,
    instant,
    optional,
    requested_gpus,
    shared,
    state,
    tres,
)
from jobtail.formats.zones import Zone
from jobtail.model.records import Job

# Both functions take a record without this beginning, which is what splitting a dump on it leaves.
RECORD_START = b"\nJobId="

_STOCK = re.compile(
    r"(\d{1,12}+)(?: ArrayJobId=(\d++) ArrayTaskId=([-\d,:%.]++)( ArrayTaskThrottle=\d++)?"
    r"| HetJobId=(\d++) HetJobOffset=\d++)? JobName=(.*+)\n"
    r"(?:   (?:SLUID|HetJobIdSet)=.*+\n)*+"
    r"   UserId=(.*+)\n"
    r"   Priority=\d++ (.*+)\n"
    r"   JobState=(.*+\n   Requeue=.*+)\n"
    r"(?:   DerivedExitCode=.*+\n)?+"
    r"   RunTime=([^ ]++) TimeLimit=([^ ]++) TimeMin=.*+\n"
    r"   SubmitTime=([^ ]++) EligibleTime=(.++)\n"
    r"(?:   (?:Accrue|Resize)Time=.*+\n)*+"
    r"   StartTime=([^ ]++) EndTime=([^ ]++) Deadline=.*+\n"
    r"(?:   (?:Cron|PreemptEligible).*+\n)*+"
    r"   (?:PreemptTime=[^ ]++ )?+SuspendTime=([^ ]++) SecsPreSuspend=(\d{1,9}+).*+\n"
    r"(?:   LastSchedEval=.*+\n)?+"
    r"   Partition=([!-~]++) AllocNode.*+\n"
    r"   ReqNodeList=.*+\n"
    r"   NodeList=([!-~]*+).*+\n"
    r"(?:   (?:Batch|StepMgr|Fed).*+\n)*+"
    r"   NumNodes=(.*+\n(?:   ReqTRES=.*+\n   Alloc|   )TRES=.*+)\n"
    r"   Socks/Node=.*+\n"
    r"(?:   JOB_GRES=(.*+)\n)?+(?:     Nodes=.*+\n)*+"
    r"   MinCPUsNode=.*+\n   Features=.*+\n(?:   (?:Cluster|Prefer|Reservation).*+\n)*+"
    r"   OverSubscribe=.*+\n"
    r"   Command=.*+\n(?:   SubmitLine=.*+\n)?+   WorkDir=.*+\n",
    re.ASCII,
)
# The lines that many jobs share are taken whole above, and read once for all of them below.
_USER = re.compile(r"([-\w.@$]++)\([^()=]*+\) GroupId=[^=]*+(?:=[!-<>-~]*+)?")
_ACCOUNT = re.compile(r"Nice=-?\d++ Account=([!-<>-~]*+) QOS=[!-~]*+(?: WCKey=[!-~]*+)?")
_STANDING = re.compile(
    r"(\w++) Reason=([!-~]++) (?:FailedNode=[!-~]++ )?Dependency=[!-~]*+\n"
    r"   Requeue=\d Restarts=(\d{1,9}) BatchFlag=\d++ Reboot=\d ExitCode=(\d{1,3}:\d{1,3})",
    re.ASCII,
)
_RESOURCES = re.compile(
    r"([!-~]++) NumCPUs=([!-~]++) NumTasks=([!-~]++) CPUs/Task=[!-~]++ ReqB:S:C:T=[!-~]++\n"
    r"(?:   ReqTRES=(\S*+)\n   Alloc|   )TRES=(\S*+)"
)
_GPU_REQUEST = re.compile(r"   TresPer(Job|Node|Task)=([!-~]*+)")


@lru_cache(maxsize=4096)
def _owner(user_line: str, account_line: str) -> tuple[str, str | None] | None:
    user, account = _USER.fullmatch(user_line), _ACCOUNT.fullmatch(account_line)
    return (intern(user[1]), optional(account[1])) if user and account else None


@lru_cache(maxsize=1024)
def _standing(lines: str) -> tuple[str, str | None, int, str] | None:
    match = _STANDING.fullmatch(lines)
    return (state(match[1]), optional(match[2]), int(match[3]), intern(match[4])) if match else None


@lru_cache(maxsize=4096)
def _resources(lines: str) -> tuple[int | None, int | None, int, int | None, int] | None:
    """CPUs, GPUs if TRES has them, memory, nodes and tasks."""
    match = _RESOURCES.fullmatch(lines)
    if match is None:
        return None
    (_, wanted_gpus, wanted_memory, _), (_, gpus, memory, _) = tres(match[4]), tres(match[5])
    if not (memory := memory or wanted_memory):
        return None
    return (
        count(match[2]),
        wanted_gpus if gpus is None else gpus,
        memory,
        count(match[1]),
        count(match[3]) or 1,
    )


def parse_stock(text: str, zone: Zone, now: int | None) -> tuple[Job, int] | None:
    """The job, and where its last lines (comments, paths, mail) begin; or None if the layout differs."""
    match = _STOCK.match(text)
    if match is None:
        return None
    (
        job_id, array_id, tasks, throttle, het_id, name, user_line, account_line, state_lines, run_time,
        limit, submitted, eligible, started, ended, suspended, before_suspension, partition, node_list,
        resource_lines, job_gres,
    ) = match.groups()  # fmt: skip
    owner, standing = _owner(user_line, account_line), _standing(state_lines)
    resources, tail = _resources(resource_lines), match.end()
    if owner is None or standing is None or resources is None:
        return None
    job_state, reason, restarts, code = standing
    cpus, gpus, memory, nodes, task_count = resources
    if gpus is None:
        gpus = gres_gpus(job_gres)
        if not gpus and text.find("TresPer", tail) > 0:
            per = dict(reversed(_GPU_REQUEST.findall(text, tail)))
            gpus = requested_gpus(per.get("Job"), per.get("Node"), nodes)
            gpus = gpus or gres_gpus(per.get("Task")) * task_count
    submit_time = instant(submitted, zone, now)
    job = Job(
        job_id,
        job_state,
        shared(tidy_name(name)),
        owner[0],
        owner[1],
        optional(partition),
        reason,
        code,
        restarts,
        cpus,
        gpus,
        memory,
        duration(limit),
        duration(run_time),
        submit_time,
        submit_time if eligible == submitted else instant(eligible, zone, now),
        None if started == "Unknown" else instant(started, zone, now),
        None if ended == "Unknown" else instant(ended, zone, now),
        None if suspended == "None" else instant(suspended, zone, now),
        optional(node_list),
        array_part(array_id, tasks, throttle is not None) if array_id else None,
        het_id,
        None,
        now,
    )
    if now is None:
        job.captured_at = own_clock(job, int(before_suspension))
    return job, tail


def stdout_path(text: str, tail: int) -> str | None:
    _, found, rest = text[tail - 1 :].rpartition("\n   StdOut=")
    return (rest.partition("\n")[0].rstrip() or None) if found else None


def fingerprint(record: bytes) -> int:
    """Equal for two printings that differ only in Priority, RunTime and LastSchedEval.

    Python keys its hash afresh in each process, so nobody can aim at a collision.
    """
    head, _, rest = record.partition(b" Priority=")
    second, _, rest = rest.lstrip(b"0123456789").partition(b" RunTime=")
    third, _, rest = rest.lstrip(b"0123456789:-").partition(b" LastSchedEval=")
    return hash((head, second, third, rest.lstrip(b"0123456789:-T")))

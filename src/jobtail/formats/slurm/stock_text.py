"""The fast path for scontrol text: records exactly as Slurm 17.11 to 26.05 prints them.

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
    exit_code,
    gres_gpus,
    instant,
    optional,
    path,
    requested_gpus,
    shared,
    small_count,
    state,
    throttle,
    tres,
)
from jobtail.formats.zones import Zone
from jobtail.model.records import Job

# The functions here take a record without this beginning, which is what splitting a dump on it leaves.
RECORD_START = b"\nJobId="

_STOCK = re.compile(
    r"(\d{1,12}+)(?: ArrayJobId=(\d++) ArrayTaskId=([-\d,:%.]++)(?: ArrayTaskThrottle=(\d++))?"
    r"| HetJobId=(\d++) HetJobOffset=\d++)? JobName=(.*+)\n"
    r"(?:   (?:SLUID|HetJobIdSet)=.*+\n)*+"
    r"   UserId=(.*+)\n"
    r"   Priority=\d++ (.*+)\n"
    r"   JobState=(.*+\n   Requeue=.*+)\n"
    r"(?:   DerivedExitCode=([!-~]*+).*+\n)?+"
    r"   RunTime=([^ ]++) TimeLimit=([^ ]++) TimeMin=.*+\n"
    r"   SubmitTime=([^ ]++) EligibleTime=(.++)\n"
    r"(?:   (?:Accrue|Resize)Time=.*+\n)*+"
    r"   StartTime=([^ ]++) EndTime=([^ ]++) Deadline=.*+\n"
    r"(   CronJob=Yes.*+\n)?+(?:   (?:Cron|PreemptEligible).*+\n)*+"
    r"   (?:PreemptTime=[^ ]++ )?+SuspendTime=([^ ]++) SecsPreSuspend=(\d{1,9}+).*+\n"
    r"(?:   LastSchedEval=.*+\n)?+"
    r"   Partition=([!-~]++) AllocNode.*+\n"
    r"   ReqNodeList=.*+\n"
    r"   NodeList=([!-~]*+).*+\n"
    r"(?:   (?:Batch|StepMgr|Fed).*+\n)*+"
    r"   NumNodes=(.*+\n(?:   ReqTRES=.*+\n   Alloc|   )TRES=.*+)\n"
    r"   Socks/Node=.*+\n"
    r"(?:   JOB_GRES=(.*+)\n)?+(?:     Nodes=.*+\n)*+"
    r"   MinCPUsNode=[!-~]*+ (?:MinMemory(CPU|Node)=)?+.*+\n"
    r"   Features=.*+\n(?:   (?:Cluster|Prefer|Reservation).*+\n)*+"
    r"   OverSubscribe=(.*+)\n"
    r"   Command=.*+\n(?:   SubmitLine=.*+\n(?:(?!   WorkDir=).*+\n)*+)?+   WorkDir=(.*+)\n",
    re.ASCII,
)
# The lines that many jobs share are taken whole above, and read once for all of them below.
_USER = re.compile(r"([-\w.@$]++)\([^()=]*+\) GroupId=[^=]*+(?:=[!-<>-~]*+)?")
_ACCOUNT = re.compile(r"Nice=-?\d++ Account=([!-<>-~]*+) QOS=([!-~]*+)(?: WCKey=[!-~]*+)?")
_STANDING = re.compile(
    r"(\w++) Reason=([!-~]++) (?:FailedNode=[!-~]++ )?Dependency=([!-~]*+)\n"
    r"   Requeue=\d Restarts=(\d{1,9}) BatchFlag=\d++ Reboot=\d ExitCode=(\d{1,3}:\d{1,3})",
    re.ASCII,
)
_RESOURCES = re.compile(
    r"([!-~]++) NumCPUs=([!-~]++) NumTasks=([!-~]++) CPUs/Task=[!-~]++ ReqB:S:C:T=[!-~]++\n"
    r"(?:   ReqTRES=(\S*+)\n   Alloc|   )TRES=(\S*+)"
)
_MEMORY_IS_PER = {"CPU": "cpu", "Node": "node"}
_LICENSES = re.compile(r" Licenses=(\S*+)")
_GPU_REQUEST = re.compile(r"   TresPer(Job|Node|Task|Socket)=([!-~]*+)")


@lru_cache(maxsize=4096)
def _owner(user_line: str, account_line: str) -> tuple[str, str | None, str | None] | None:
    user, account = _USER.fullmatch(user_line), _ACCOUNT.fullmatch(account_line)
    return (intern(user[1]), optional(account[1]), optional(account[2])) if user and account else None


@lru_cache(maxsize=1024)
def _standing(lines: str) -> tuple[str, str | None, str | None, int | None, str | None] | None:
    """State, reason, dependency, restarts and exit code."""
    if not (match := _STANDING.fullmatch(lines)):
        return None
    return state(match[1]), optional(match[2]), optional(match[3]), small_count(match[4]), exit_code(match[5])


@lru_cache(maxsize=256)
def _licenses(line: str) -> str | None:
    match = _LICENSES.search(line)
    return optional(match[1]) if match else None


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
        job_id, array_id, tasks, limit_of_tasks, het_id, name, user_line, account_line, state_lines,
        derived_code, run_time, limit, submitted, eligible, started, ended, cron, suspended,
        before_suspension, partition, node_list, resource_lines, job_gres, per, sharing_line, work_dir,
    ) = match.groups()  # fmt: skip
    owner, standing = _owner(user_line, account_line), _standing(state_lines)
    resources, tail = _resources(resource_lines), match.end()
    if owner is None or standing is None or resources is None:
        return None
    user, account, qos = owner
    job_state, reason, dependency, restarts, code = standing
    cpus, gpus, memory, nodes, task_count = resources
    if gpus is None:
        gpus = gres_gpus(job_gres)
        if not gpus and text.find("TresPer", tail) > 0:
            asked = dict(reversed(_GPU_REQUEST.findall(text, tail)))
            if "Socket" in asked:
                return None
            gpus = requested_gpus(asked.get("Job"), asked.get("Node"), nodes, asked.get("Task"), task_count)
    submit_time, (stdout, stderr) = instant(submitted, zone, now), _output_paths(text, tail)
    job = Job(
        job_id=job_id,
        state=job_state,
        name=shared(tidy_name(name)),
        user=user,
        account=account,
        partition=optional(partition),
        reason=reason,
        exit_code=code,
        restarts=restarts,
        cpus=cpus,
        gpus=gpus,
        memory_bytes=memory,
        time_limit_seconds=duration(limit),
        run_time_seconds=duration(run_time),
        submit_time=submit_time,
        eligible_time=submit_time if eligible == submitted else instant(eligible, zone, now),
        start_time=None if started == "Unknown" else instant(started, zone, now),
        end_time=None if ended == "Unknown" else instant(ended, zone, now),
        suspend_time=None if suspended == "None" else instant(suspended, zone, now),
        node_list=optional(node_list),
        array=array_part(array_id, tasks, limit_of_tasks is not None) if array_id else None,
        het_job_id=het_id,
        stdout_path=stdout,
        captured_at=now,
        qos=qos,
        dependency=dependency,
        licenses=_licenses(sharing_line),
        work_dir=path(work_dir.rstrip()),
        stderr_path=stderr,
        derived_exit_code=derived_code and exit_code(derived_code),
        is_cron=cron is not None,
        nodes=nodes,
        memory_is_per="gpu" if text.find("\n   MemPerTres=", tail - 1) > 0 else _MEMORY_IS_PER.get(per),
        array_throttle=(count(limit_of_tasks) or throttle(tasks)) if array_id else None,
        is_interactive=" BatchFlag=0 " in state_lines or None,
        comment=_comment(text, tail),
    )
    if now is None:
        job.captured_at = own_clock(job, int(before_suspension))
    return job, tail


def _comment(text: str, tail: int) -> str | None:
    """Its first line."""
    start = text.rfind("\n   Comment=", tail - 1)
    return None if start < 0 else path(text[start + 1 :].partition("\n")[0].partition("=")[2].rstrip())


def _output_paths(text: str, tail: int) -> tuple[str | None, str | None]:
    """StdOut and StdErr. A comment comes before them and can imitate them, so the last ones count."""
    before, has_stdout, rest = text[tail - 1 :].rpartition("\n   StdOut=")
    if not has_stdout:
        return None, None
    stdout = rest.partition("\n")[0].rstrip()
    _, has_stderr, rest = before.rpartition("\n   StdErr=")
    stderr = rest.partition("\n")[0].rstrip() if has_stderr else ""
    return stdout or None, (stdout if stderr == stdout else stderr) or None


def fingerprint(record: bytes) -> int:
    """Equal for two printings that differ only in Priority, RunTime and LastSchedEval.

    Python keys its hash afresh in each process, so nobody can aim at a collision.
    """
    head, _, rest = record.partition(b" Priority=")
    second, _, rest = rest.lstrip(b"0123456789").partition(b" RunTime=")
    third, _, rest = rest.lstrip(b"0123456789:-").partition(b" LastSchedEval=")
    return hash((head, second, third, rest.lstrip(b"0123456789:-T")))

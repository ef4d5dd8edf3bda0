"""The fast way through scontrol text: records exactly as Slurm 17.11 to 26.05 prints them.

Whatever this module reads, job_text reads the same. It is also the stricter of the two: each line up
to SubmitTime must be in its place, so a name that imitates those lines does not match.
"""

import re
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
    r"(?:   SLUID=.*+\n)?(?:   HetJobIdSet=.*+\n)?"
    r"   UserId=([-\w.@$]++)\(.*+\n"
    r"   Priority=\d++ Nice=-?\d++ Account=([!-<>-~]*+) QOS=.*+\n"
    r"   JobState=(\w++) Reason=([!-~]++) (?:FailedNode=[!-~]++ )?Dependency=.*+\n"
    r"   Requeue=\d Restarts=(\d{1,9}+) BatchFlag=\d++ Reboot=\d ExitCode=(\d{1,3}+:\d{1,3}+)\n"
    r"(?:   DerivedExitCode=.*+\n)?"
    r"   RunTime=([!-~]++) TimeLimit=([!-~]++) TimeMin=.*+\n"
    r"   SubmitTime=([^ ]++) EligibleTime=(.++)\n"
    r"(?:   AccrueTime=.*+\n)?(?:   ResizeTime=.*+\n)?"
    r"   StartTime=([^ ]++) EndTime=([^ ]++) Deadline=.*+\n"
    r"(?:   Cron.*+\n)?(?:   Preempt.*+\n)?"
    r"   (?:PreemptTime=[^ ]++ )?SuspendTime=([^ ]++) SecsPreSuspend=(\d{1,9}+).*+\n"
    r"(?:   LastSchedEval=.*+\n)?"
    r"   Partition=([!-~]++) AllocNode.*+\n"
    r"   ReqNodeList=.*+\n"
    r"   NodeList=([!-~]*+).*+\n"
    r"(?:   (?:Batch|StepMgr|Fed).*+\n)*+"
    r"   NumNodes=([!-~]++) NumCPUs=([!-~]++) NumTasks=([!-~]++) .*+\n"
    r"(?:   ReqTRES=(.*+)\n   Alloc|   )TRES=(.*+)\n"
    r"   Socks/Node=.*+\n"
    r"(?:   JOB_GRES=(.*+)\n)?(?:     Nodes=.*+\n)*+"
    r"   MinCPUsNode=.*+\n   Features=.*+\n(?:   (?:Cluster|Prefer|Reservation).*+\n)*+"
    r"   OverSubscribe=.*+\n"
    r"   Command=.*+\n(?:   SubmitLine=.*+\n)?   WorkDir=.*+\n",
    re.ASCII,
)
_GPU_REQUEST = re.compile(r"   TresPer(Job|Node|Task)=([!-~]*+)")


def parse_stock(text: str, zone: Zone, now: int | None) -> tuple[Job, int] | None:
    """The job, and where its last lines (comments, paths, mail) begin; or None if the layout differs."""
    match = _STOCK.match(text)
    if match is None:
        return None
    (
        job_id, array_id, tasks, throttle, het_id, name, user, account, job_state, reason, restarts, code,
        run_time, limit, submitted, eligible, started, ended, suspended, before_suspension, partition,
        node_list, nodes, cpus, task_count, wanted, allocated, job_gres,
    ) = match.groups()  # fmt: skip
    _, gpus, memory, _ = tres(allocated)
    if gpus is None or memory is None:
        _, wanted_gpus, wanted_memory, _ = tres(wanted)
        gpus, memory = wanted_gpus if gpus is None else gpus, memory or wanted_memory
    tail = match.end()
    if gpus is None:
        gpus = gres_gpus(job_gres)
        if not gpus and "TresPer" in text[tail:]:
            per = dict(reversed(_GPU_REQUEST.findall(text, tail)))
            gpus = requested_gpus(per.get("Job"), per.get("Node"), count(nodes))
            gpus = gpus or gres_gpus(per.get("Task")) * (count(task_count) or 1)
    if memory is None:
        return None
    job = Job(
        job_id,
        state(job_state),
        intern(tidy_name(name)),
        intern(user),
        optional(account),
        optional(partition),
        optional(reason),
        intern(code),
        int(restarts),
        count(cpus),
        gpus,
        memory,
        duration(limit),
        duration(run_time),
        instant(submitted, zone, now),
        instant(eligible, zone, now),
        instant(started, zone, now),
        instant(ended, zone, now),
        instant(suspended, zone, now),
        optional(node_list),
        array_part(array_id, tasks, throttle is not None) if array_id else None,
        het_id,
    )
    job.captured_at = now or own_clock(job, int(before_suspension))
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

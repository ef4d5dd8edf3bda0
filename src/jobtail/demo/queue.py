"""The last hour of a made-up cluster, as `date; scontrol show job` would have printed it."""

from msgspec import Struct

from jobtail.model.times import MINUTE, iso


class _Job(Struct):
    """Times are minutes into the hour."""

    head: str
    name: str
    user: str
    submitted: int
    started: int = 99
    ended: int = 99
    outcome: str = "COMPLETED 0:0"
    reason: str = "Resources"
    gpus: int = 0


_JOBS = (
    _Job("7101", "assemble-genome", "alice", 0, 4, 47),
    _Job("7102", "train-resnet", "bob", 0, 18, gpus=4),
    _Job("7103", "preprocess", "carol", 2, 8, 26, "FAILED 1:0"),
    _Job("7104", "plot-results", "carol", 2, reason="DependencyNeverSatisfied"),
    _Job("7106 ArrayJobId=7105 ArrayTaskId=1", "sweep", "alice", 9, 21, 41),
    _Job("7107 ArrayJobId=7105 ArrayTaskId=2", "sweep", "alice", 9, 33, 55, "OUT_OF_MEMORY 0:125"),
    _Job("7105 ArrayJobId=7105 ArrayTaskId=3-40", "sweep", "alice", 9),
)
_RECORD = """\
JobId={job.head} JobName={job.name}
   UserId={job.user}(1000) GroupId=research(100) MCS_label=N/A
   Priority=1000 Nice=0 Account=research QOS=normal
   JobState={state} Reason={reason} Dependency=(null)
   Requeue=1 Restarts=0 BatchFlag=1 Reboot=0 ExitCode={exit_code}
   RunTime=00:{ran:02}:00 TimeLimit=12:00:00 TimeMin=N/A
   SubmitTime={submitted} EligibleTime={submitted}
   StartTime={started} EndTime={ended} Deadline=N/A
   Partition={partition} AllocNode:Sid=login1:1
   NodeList={nodes}
   NumNodes=1 NumCPUs=8 NumTasks=1 CPUs/Task=8 ReqB:S:C:T=0:0:*:*
   TRES=cpu=8,mem=32G,node=1,gres/gpu={job.gpus}
   OverSubscribe=OK Contiguous=0 Licenses=(null) Network=(null)
   Command=/home/{job.user}/{job.name}.sh
   WorkDir=/home/{job.user}

"""


def queue_dumps(now: int) -> list[str]:
    start = now - 60 * MINUTE
    return [
        f"{iso(start + minute * MINUTE)}\n"
        + "".join(_record(job, start, minute) for job in _JOBS if job.submitted <= minute)
        for minute in (3, 10, 22, 35, 48, 60)
    ]


def _record(job: _Job, start: int, minute: int) -> str:
    def moment(at: int) -> str:
        return iso(start + at * MINUTE)[:-1] if at <= minute else "Unknown"

    state, exit_code = "RUNNING" if job.started <= minute else "PENDING", "0:0"
    if job.ended <= minute:
        state, exit_code = job.outcome.split()
    reason = job.reason if state == "PENDING" else "None"
    return _RECORD.format(
        job=job,
        state=state,
        exit_code=exit_code,
        reason="Dependency" if reason.startswith("Dependency") and minute < 26 else reason,
        ran=max(0, min(minute, job.ended) - job.started),
        submitted=moment(job.submitted),
        started=moment(job.started),
        ended=moment(job.ended),
        partition="gpu" if job.gpus else "batch",
        nodes="" if state == "PENDING" else "node01",
    )

"""The last hour of a made-up cluster, as `date; scontrol show job` and `sacct -P` would have printed it."""

from pathlib import Path

from msgspec import Struct

from jobtail.model.times import MINUTE, iso

_DUMP_MINUTES = (3, 10, 22, 35, 48, 60)
_UIDS = {"root": 0, "alice": 1001, "bob": 1002, "carol": 1003}
_RECORD = """\
JobId={job.id}{array} JobName={job.name}
   UserId={job.user}({uid}) GroupId=research(100) MCS_label=N/A
   Priority=1000 Nice=0 Account=research QOS=normal
   JobState={state} Reason={reason} Dependency={dependency}
   Requeue=1 Restarts={restarts} BatchFlag=1 Reboot=0 ExitCode={exit_code}
   DerivedExitCode={step_exit}:0
   RunTime={ran} TimeLimit={limit} TimeMin=N/A
   SubmitTime={submitted} EligibleTime={submitted}
   StartTime={started} EndTime={ended} Deadline=N/A
   Partition={partition} AllocNode:Sid=login1:1
   NodeList={node}
   NumNodes=1 NumCPUs=8 NumTasks=1 CPUs/Task=8 ReqB:S:C:T=0:0:*:*
   TRES=cpu=8,mem=32G,node=1,gres/gpu={job.gpus}
   OverSubscribe=OK Contiguous=0 Licenses=(null) Network=(null)
   Command=/home/{job.user}/{job.name}.sh
   WorkDir={folder}
   StdErr={folder}/{log}
   StdOut={folder}/{log}

"""
_ACCOUNTING_HEADER = (
    "JobID|JobName|User|UID|State|ExitCode|NodeList|"
    "Submit|Eligible|Start|End|Elapsed|AllocCPUS|TotalCPU|MaxRSS\n"
)
NEVER = 99  # a minute that the hour does not reach
ARRAY_ID = 7105
_TRACEBACK = """\
Reading 3 samples
Traceback (most recent call last):
  File "preprocess.py", line 41, in <module>
    table = pandas.read_csv(path)
FileNotFoundError: [Errno 2] No such file or directory: 'data/sample-3.csv'
"""
_KILLED = "Loading the reads\nslurmstepd: error: Detected 1 oom-kill event(s)\n"
_LATE = "Step 9,100 of 10,000\nslurmstepd: error: *** JOB CANCELLED DUE TO TIME LIMIT ***\n"


class DemoJob(Struct, frozen=True):
    """Times are minutes into the hour that the demo shows."""

    id: int
    name: str
    user: str
    submitted: int
    started: int = NEVER
    ended: int = NEVER
    outcome: str = "COMPLETED 0:0"
    node: str | None = None  # by default, one that few of the others use
    limit: int = 120
    gpus: int = 0
    used_gb: float = 11.5  # of 32
    tasks: str | None = None  # of the array ARRAY_ID
    needs: int | None = None  # the job that must complete first
    cancelled_by: str | None = None
    step_exit: int = 0
    requeued: int = NEVER  # when its first attempt ended; it then waits for the rest of the hour
    log: str = "Working\n"


# One job for each cause, and some that wait.
JOBS = (
    DemoJob(7101, "assemble-genome", "alice", 0, 4, 47),
    DemoJob(7102, "train-resnet", "bob", 0, 18, gpus=4, node="gpu01"),
    DemoJob(7103, "preprocess", "carol", 2, 8, 26, "FAILED 1:0", log=_TRACEBACK),
    DemoJob(7104, "plot-results", "carol", 2, needs=7103),
    DemoJob(7106, "sweep", "alice", 9, 21, 41, tasks="1"),
    DemoJob(7107, "sweep", "alice", 9, 33, 55, "OUT_OF_MEMORY 0:125", used_gb=31.8, tasks="2", log=_KILLED),
    DemoJob(ARRAY_ID, "sweep", "alice", 9, tasks="3-40"),
    DemoJob(7108, "write-report", "carol", 9, needs=7104),
    DemoJob(7110, "simulate", "bob", 9, 10, 27, limit=20),
    DemoJob(7111, "simulate", "bob", 9, 10, 29, limit=20),
    DemoJob(7112, "simulate", "bob", 30, 31, 51, "TIMEOUT 0:15", limit=20, log=_LATE),
    DemoJob(7113, "align", "alice", 30, 31, 44, "OUT_OF_MEMORY 0:125", used_gb=31.9, log=_KILLED),
    DemoJob(7114, "blast", "carol", 30, 31, 32, "FAILED 127:0", log="line 7: blastn: command not found\n"),
    DemoJob(7115, "fit", "bob", 30, 31, 32, "FAILED 126:0", log="line 4: ./fit: Permission denied\n"),
    DemoJob(7116, "solver", "alice", 30, 31, 40, "FAILED 139:0", log="line 9: Segmentation fault ./solver\n"),
    DemoJob(7117, "mesh", "bob", 30, 31, 31, "FAILED 0:53", used_gb=0),
    DemoJob(7118, "pipeline", "carol", 30, 31, 45, step_exit=3, log="srun: error: task 0: Exited with 3\n"),
    DemoJob(7119, "climate", "alice", 30, 31, 50, "NODE_FAIL 0:0", node="node07"),
    DemoJob(7120, "render", "bob", 30, 33, 50, "NODE_FAIL 0:0", node="node07"),
    DemoJob(7121, "scavenge", "carol", 30, 31, 46, "PREEMPTED 0:0"),
    DemoJob(7122, "forecast", "bob", 30, NEVER, 45, "DEADLINE 1:0"),
    DemoJob(7123, "summarise", "carol", 30, NEVER, 32, "CANCELLED 0:0", needs=7114),
    DemoJob(7124, "wrong-input", "alice", 30, 31, 38, "CANCELLED 0:15", cancelled_by="alice"),
    DemoJob(7125, "disk-hog", "bob", 30, 31, 42, "CANCELLED 0:15", cancelled_by="root"),
    DemoJob(7126, "notebook", "carol", 30, 31, 57, "CANCELLED 0:15"),
    DemoJob(7127, "checkpointed", "alice", 30, 31, requeued=52),
)


def _clock(minutes: int) -> str:
    return f"{minutes // 60:02}:{minutes % 60:02}:00"


def _has_failed(job_id: int, minute: int) -> bool:
    return any(j.id == job_id and j.ended <= minute and j.outcome != "COMPLETED 0:0" for j in JOBS)


def _node(job: DemoJob) -> str:
    return job.node or f"node{10 + job.id % 30}"


def log_name(job: DemoJob) -> str:
    return f"no-such-folder/{job.id}.out" if job.outcome == "FAILED 0:53" else f"slurm-{job.id}.out"


class MadeUpHour:
    def __init__(self, now: int, work_dir: Path) -> None:
        self._start, self._work_dir = now - 60 * MINUTE, work_dir

    def _moment(self, at: int, minute: int = 60) -> str:
        return iso(self._start + at * MINUTE)[:-1] if at <= minute else "Unknown"

    def queue_dumps(self) -> list[str]:
        return [
            f"{self._moment(minute)}Z\n"
            + "".join(self._record(j, minute) for j in JOBS if j.submitted <= minute)
            for minute in _DUMP_MINUTES
        ]

    def _record(self, job: DemoJob, minute: int) -> str:
        is_requeued, has_ended = job.requeued <= minute, job.ended <= minute
        started = NEVER if is_requeued else job.started
        state, exit_code = "RUNNING" if started <= minute else "PENDING", "0:0"
        if has_ended:
            state, exit_code = job.outcome.split()
        reason, dependency = "Resources" if state == "PENDING" else "None", "(null)"
        if job.needs and _has_failed(job.needs, minute):
            reason, dependency = "DependencyNeverSatisfied", f"afterok:{job.needs}(failed)"
        elif job.needs:
            reason, dependency = "Dependency", f"afterok:{job.needs}(unfulfilled)"
        return _RECORD.format(
            job=job,
            uid=_UIDS[job.user],
            array=f" ArrayJobId={ARRAY_ID} ArrayTaskId={job.tasks}" if job.tasks else "",
            state=state,
            reason=reason,
            dependency=dependency,
            restarts=int(is_requeued),
            exit_code=exit_code,
            step_exit=job.step_exit if has_ended else 0,
            ran=_clock(max(0, min(minute, job.ended) - started)),
            limit=_clock(job.limit),
            submitted=self._moment(job.requeued if is_requeued else job.submitted),
            started=self._moment(started, minute),
            ended=self._moment(job.ended, minute),
            partition="gpu" if job.gpus else "batch",
            node=_node(job) if started <= minute else "",
            folder=self._work_dir,
            log=log_name(job),
        )

    def accounting(self) -> str:
        """Only accounting knows who cancelled a job, what it used, and why an attempt was requeued."""
        ran = (job for job in JOBS if min(job.ended, job.requeued) != NEVER != job.started)
        return f"{self._moment(60)}Z\n{_ACCOUNTING_HEADER}{''.join(map(self._accounting_rows, ran))}\n"

    def _accounting_rows(self, job: DemoJob) -> str:
        state, exit_code = job.outcome.split() if job.requeued == NEVER else ("REQUEUED", "0:0")
        ended = min(job.ended, job.requeued)
        job_id = f"{ARRAY_ID}_{job.tasks}" if job.tasks else job.id
        run = "|".join((_node(job), *map(self._moment, (job.submitted, job.submitted, job.started, ended))))
        figures = f"{run}|{_clock(ended - job.started)}|8|{_clock((ended - job.started) * 7)}"
        by = f" by {_UIDS[job.cancelled_by]}" if job.cancelled_by else ""
        memory = f"{int(job.used_gb * 1024)}M"
        step_state = state if state in ("COMPLETED", "FAILED", "OUT_OF_MEMORY") else "CANCELLED"
        rows = [
            f"{job_id}|{job.name}|{job.user}|{_UIDS[job.user]}|{state}{by}|{exit_code}|{figures}|",
            f"{job_id}.batch|batch|||{step_state}|{exit_code}|{figures}|{memory}",
        ]
        if job.step_exit:
            rows.append(
                f"{job_id}.0|{job.name}|||FAILED|{job.step_exit}:0|{run}|00:00:00|8|00:00:00|{memory}"
            )
        return "".join(f"{row}\n" for row in rows)

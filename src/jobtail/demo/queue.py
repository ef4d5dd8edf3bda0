"""The last hour of a made-up cluster, as `date; scontrol show job` and `sacct -P` would have printed it."""

from pathlib import Path

from jobtail.demo.jobs import ARRAY_ID, JOBS, NEVER, DemoJob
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

"""Reads live replies from sacct and sstat.

sacct escapes nothing. So each query has it print a secret after every time, and puts a time at the start of
each row and between the fields that users write. No such field can then pose as a row or as another field.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC
from typing import NamedTuple

from jobtail.formats.items import Problem
from jobtail.formats.slurm import values
from jobtail.formats.slurm.attempt_rows import add_usage, as_attempts, mark_refusal
from jobtail.formats.slurm.json_records import JsonTimes, attempt_from_json
from jobtail.formats.slurm.sbatch_options import read_submit_line
from jobtail.formats.slurm.values import MARK
from jobtail.formats.zones import Zone
from jobtail.model.attempts import AccountingRow, JobRows, Step
from jobtail.model.causes import complete_exit_code
from jobtail.model.errors import SourceError
from jobtail.model.job_use import MIG_PROFILE, Progress
from jobtail.model.limits import LARGEST_NUMBER
from jobtail.model.records import Job
from jobtail.model.states import ATTEMPT_ENDS
from jobtail.model.times import MINUTE

# Without a width, 22.05 cuts times at 19 characters even in parsable output.
_FIXED_FIELDS = (
    "Submit%40,Eligible%40,Start%40,End%40,JobIDRaw,JobID,State,ExitCode,DerivedExitCode,ElapsedRaw,Timelimit,"
    "UID,User,Partition,QOS,Reason,AllocTRES,ReqTRES,NodeList,TotalCPU,MaxRSS,NTasks,TRESUsageInTot"
)
SACCT_FIELDS = f"{_FIXED_FIELDS},Account,Submit%40,WorkDir,Submit%40,JobName"
# What Slurm 24.05, 21.08 and any older release can add. Each is tried in turn, until sacct knows its fields.
SACCT_LAYOUTS = [
    ",Submit%40,".join((SACCT_FIELDS, *("Comment", "SubmitLine", "StdOut", "StdErr")[:count]))
    for count in (4, 2, 1)
]
SSTAT_FIELDS = "JobID,TRESUsageInTot,TRESUsageOutTot,TRESUsageInMax"

_FIXED_COUNT = _FIXED_FIELDS.count(",") + 1
_ROW_START = re.compile(rf"\n(?=\d+{MARK}\|)")
_BETWEEN_TEXTS = re.compile(rf"\|\d+{MARK}\|")
_GPU_USE = re.compile(r"gres/gpuutil=(\d{1,9})")
_MEMORY = re.compile(r"(?:^|,)mem=([^,]*)")


class SacctReply(NamedTuple):
    jobs: dict[str, JobRows]  # by raw id; the earlier jobs of a reused id are under "7/1", "7/2" and so on
    problems: list[Problem]


def parse_sacct(reply: bytes, secret: str, names: dict[str, str]) -> SacctReply:
    """`names` holds users' names by uid. It learns those in the reply, and names who cancelled a job.

    A job with a row that cannot be read is left out whole, as an earlier attempt would pass for its last.
    """
    text = reply.decode(errors="replace").replace(f"@{secret}", MARK).removesuffix("\n")
    if "|" in text and MARK not in text:
        raise SourceError("sacct ignores SLURM_TIME_FORMAT; put Slurm's own on PATH, ahead of any wrapper")
    rows: defaultdict[str, list[AccountingRow]] = defaultdict(list)
    problems, unreadable = [], set()
    for line in _ROW_START.split(f"\n{text}")[1:]:
        fields = line.split("|", _FIXED_COUNT)
        job_id, is_step, step = "".join(fields[4:5]).partition(".")
        try:
            if len(fields) <= _FIXED_COUNT or not job_id.isdecimal():
                raise ValueError("it is cut short, or has no job id")
            if not is_step:
                attempt = _attempt(fields, names)  # first, so that an unreadable row leaves no empty list
                rows[job_id].append(attempt)
            elif job_id in rows:  # steps follow their attempt's row
                rows[job_id][-1].steps.append(_step(step, fields))
        except ValueError as error:
            problems.append(Problem.of(ValueError(f"a row of job {job_id[:20]!r}: {error}")))
            if not is_step:
                unreadable.add(job_id)
    _mark_first_attempts_of_tasks([row.job for own in rows.values() for row in own if row.job.array])
    jobs = {}
    for job_id, own in rows.items():
        if job_id not in unreadable:
            *earlier, jobs[job_id] = as_attempts(own, has_all_columns=True)
            for number, attempts in enumerate(earlier, 1):
                jobs[f"{job_id}/{number}"] = attempts
    for own in jobs.values():
        is_cron = _is_scrontab_job(own)
        for row in own:
            add_usage(row)
            row.job.is_cron = is_cron
            steps = {step.name for step in row.steps} - {"extern"}
            # Of a heterogeneous job, only the first component has the batch step.
            row.job.is_interactive = (bool(steps) and "batch" not in steps and not row.job.het_job_id) or None
            if uid := row.job.cancelled_by:
                row.job.cancelled_by = names.get(uid, uid)
                row.job.canceller_may_be_owner = row.is_stub and uid not in names
    return SacctReply(jobs, problems)


def take_whole_exit_codes(reply: bytes, jobs: list[Job]) -> None:
    """Complete these attempts' exit statuses from the reply of `sacct --json`."""
    document = json.loads(reply.decode(errors="replace"), strict=False)
    if not isinstance(document, dict):
        raise ValueError("sacct's JSON is not an object")
    rows = (
        attempt_from_json(fields, JsonTimes(Zone(UTC), None)).job for fields in document.get("jobs") or ()
    )
    whole = {(row.job_id, row.submit_time): row for row in rows}
    for job in jobs:
        if row := whole.get((job.job_id, job.submit_time)):
            complete_exit_code(job, row.exit_code)
            job.memory_is_per = job.memory_is_per or row.memory_is_per
            job.array_throttle = job.array_throttle or row.array_throttle


def _mark_first_attempts_of_tasks(tasks: list[Job]) -> None:
    """The first attempts of an array's tasks share a submit time, so one that is known marks the rest."""
    submissions = {(job.array.job_id, job.submit_time) for job in tasks if job.array and job.restarts == 0}
    for job in tasks:
        if job.array and (job.array.job_id, job.submit_time) in submissions:
            job.restarts = 0


def _is_scrontab_job(rows: JobRows) -> bool:
    """Whether it is a scrontab job. sacct does not say, but only those are always eligible on the minute."""
    return (
        len(rows) > 1
        and all(row.job.eligible_time and row.job.eligible_time % MINUTE == 0 for row in rows)
        and all(row.job.eligible_time != row.job.submit_time for row in rows)
        and any(step.name == "batch" and step.state != "CANCELLED" for step in rows[0].steps)
    )


def _attempt(fields: list[str], names: dict[str, str]) -> AccountingRow:
    (
        submitted, eligible, started, ended, job_id, spelt_id, state, code, derived_code, elapsed, limit,
        uid, user, partition, qos, reason, allocated, wanted, node_list, _, _, _, _, texts,
    ) = fields  # fmt: skip
    account, work_dir, name, *submission = _BETWEEN_TEXTS.split(texts)
    array_id, is_task, tasks = spelt_id.partition("_")
    het_id, is_component, _ = spelt_id.partition("+")
    state, _, canceller = state.partition(" by ")
    cpus, gpus, memory, nodes = values.tres(allocated or wanted)
    job = Job(
        job_id=job_id,
        state=values.state(state),
        exit_code=values.exit_code(code),
        derived_exit_code=values.exit_code(derived_code),
        cpus=cpus,
        gpus=gpus,
        memory_bytes=memory,
        run_time_seconds=values.count(elapsed),
        submit_time=_time(submitted),
        eligible_time=_time(eligible),
        start_time=_time(started),
        end_time=_time(ended),
        node_list=values.optional(node_list),
        cancelled_by=canceller if canceller.isdecimal() and int(canceller) not in values.NO_VALUES else None,
        nodes=nodes,
        exit_may_be_cut=True,
    )
    if job.state in ATTEMPT_ENDS and job.end_time is None:
        # A start that reaches accounting late carries the job's final state, before its end has arrived.
        job.state = "RUNNING" if job.node_list else "PENDING"
    if not partition:
        return AccountingRow(job, is_stub=True)
    if user:
        job.user = names[uid] = values.shared(user)
    job.name, job.account, job.work_dir = name.rstrip(), values.optional(account), values.path(work_dir)
    _add_submission(job, *submission[:4])
    job.partition, job.qos = values.optional(partition), values.optional(qos)
    job.time_limit_seconds = values.duration(limit)
    job.array = values.array_part(array_id, tasks.strip("[]")) if is_task else None
    job.array_throttle = values.throttle(tasks) or job.array_throttle
    job.het_job_id = het_id if is_component else None
    # A requeued job waits for its old credential to expire, with the reason BeginTime. This one did not.
    was_eligible_at_once = job.eligible_time == job.submit_time and reason != "BeginTime"
    if was_eligible_at_once or (job.node_list and reason in ("None", "Dependency")):
        job.restarts = 0
    # Reason is the last one for waiting. It says why a job ended only if Slurm gave up on a dependency.
    was_dropped = state == "CANCELLED" and not canceller and job.node_list is None
    if was_dropped and reason.startswith("Dependency"):
        job.reason = "DependencyNeverSatisfied"
    if job.node_list is None:
        mark_refusal(job)
    return AccountingRow(job)


def _add_submission(job: Job, comment: str = "", line: str = "", stdout: str = "", stderr: str = "") -> None:
    """The command line itself is not kept, as it may hold secrets."""
    asked = read_submit_line(line)
    job.comment = values.path(comment or asked.comment)
    job.stdout_path, job.stderr_path = values.path(stdout or asked.output), values.path(stderr or asked.error)
    job.memory_is_per, job.array_throttle = asked.memory_is_per, values.throttle(asked.array)
    job.script_path = None if stdout and not job.array else values.path(asked.script)


def _step(name: str, fields: list[str]) -> Step:
    state, code = fields[6:8]
    cpu, largest_task, tasks, usage = fields[19:23]
    state = values.state(state.partition(" ")[0])
    cpu_seconds = values.exact_duration(cpu)
    if total := _MEMORY.search(usage):
        memory = values.amount(total[1])
    else:
        memory = (values.amount(largest_task) or 0) * (values.count(tasks) or 1)
    # A step whose node failed was never measured, and shows no CPU time.
    is_measured = state in ATTEMPT_ENDS and bool(cpu_seconds or memory)
    # Slurm gives 0 as the use of a MIG instance.
    gpu_peak = None if MIG_PROFILE.search(fields[16]) else _gpu_use(usage)
    used = cpu_seconds if is_measured else None, memory or None
    return Step(name, state, values.exit_code(code), *used, values.count(tasks), _time(fields[3]), gpu_peak)


def _time(text: str) -> int | None:
    return values.epoch(text[:-1]) if text.endswith(MARK) else None


def _gpu_use(usage: str) -> int | None:
    found = _GPU_USE.search(usage)
    return int(found[1]) if found else None


def _sum_of_known(amounts: Iterable[int | None]) -> int | None:
    known = [amount for amount in amounts if amount is not None]
    return min(sum(known), LARGEST_NUMBER) if known else None


def parse_sstat(reply: bytes) -> dict[str, Progress]:
    """Sums over each job's running steps. A job with no measurement is absent."""
    steps: defaultdict[str, list[Progress]] = defaultdict(list)
    for row in reply.decode(errors="replace").splitlines():
        step, taken, given, peaks, *_ = f"{row}|||".split("|")
        amounts = [item.partition("=") for item in f"{taken},{given}".split(",")]
        cpu = sum(values.duration(amount) or 0 for key, _, amount in amounts if key == "cpu")
        moved = sum(values.amount(amount) or 0 for key, _, amount in amounts if key == "fs/disk")
        memory = sum(values.amount(amount) or 0 for key, _, amount in amounts if key == "mem")
        if cpu or moved or memory:
            steps[step.partition(".")[0]].append(
                Progress(cpu, moved, memory, _gpu_use(taken), _gpu_use(peaks))
            )
    return {
        job_id: Progress._make(map(_sum_of_known, zip(*own, strict=True))) for job_id, own in steps.items()
    }

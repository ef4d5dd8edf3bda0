"""Finds a job's logs, checks that they are still its own, and takes the decisive line from them."""

import posixpath
import re
from collections.abc import Callable, Iterator
from functools import cache

from msgspec import Struct, structs

from jobtail.formats.job_log.classifier import classify, classify_streams
from jobtail.formats.slurm.sbatch_options import SbatchOptions, read_directives
from jobtail.formats.slurm.values import throttle
from jobtail.job_logs.files import Log, line_number, read_log
from jobtail.model.findings import SLURM_ENDINGS, DecisiveLine
from jobtail.model.log_paths import SLACK_SECONDS, default_pattern, is_named_for, log_paths
from jobtail.model.records import Job
from jobtail.model.states import END_STATES

_SCRIPT_BYTES = 64 * 1024
_OVERWRITTEN = "has been written by another job too, so it is no evidence; put %j in its name"
_CHANGED = "has changed since the job ended, so it is no evidence; put %j in its name"
_TOO_OLD = "was last written before the job started, so it is no evidence"
# Snakemake keeps the output of a rule's command in the rule's own log, and only names that in Slurm's.
_STEP_LOGS = re.compile(r" {4}log: (.{1,1000}?) \(check log file")
_MOST_STEP_LOGS = 3


class JobLog(Struct):
    """The log that has the decisive line, or else the one that is most worth showing."""

    job: Job | None  # None for a file that was named alone
    log: Log | None = None  # None if its path is not known
    found: DecisiveLine | None = None
    line_number: int | None = None
    latest: Log | None = None  # of a running job's logs, the one that it wrote to last


def examine_file(path: str) -> JobLog:
    log = read_log(path)
    found = classify(log.lines)
    return JobLog(None, log, found, line_number(log, found.index) if found else None)


def examine_jobs(
    jobs: list[Job], later_jobs: list[Job], owner: int | None, most_bytes: int
) -> Iterator[JobLog]:
    """`owner` and `most_bytes` are as for `read_log`. No line is numbered, as that can take long."""

    @cache  # an array's tasks share one script
    def directives(script: str) -> SbatchOptions:
        return read_directives(read_log(script, owner, _SCRIPT_BYTES).lines)

    writers: dict[str, list[Job]] = {}
    for job in later_jobs:
        for path in log_paths(_with_directives(job, directives)):
            writers.setdefault(path, []).append(job)
    for job in jobs:
        yield _examine_job(job, _with_directives(job, directives), writers, owner, most_bytes)


def _examine_job(
    job: Job, whole: Job, writers: dict[str, list[Job]], owner: int | None, most_bytes: int
) -> JobLog:
    """`whole` is the job with what its script says."""

    def read(path: str) -> Log:
        return _as_evidence(read_log(path, owner, most_bytes), job, writers.get(path, []))

    job = structs.replace(job, array_throttle=whole.array_throttle)
    logs = list(map(read, log_paths(whole)))
    if not (job.stdout_path or job.stderr_path):
        # The path was only a guess, so a missing file is not reported.
        logs = [log for log in logs if log.modified_at]
    if not logs:
        return JobLog(job)
    examined = _decide(job, logs)
    if (said := examined.found) and said.finding == "program_error":
        for step_log in map(read, _step_logs(job, logs)):
            if found := classify(step_log.lines, has_failed=True):
                return JobLog(job, step_log, found)
            if step_log.lines and said.is_echo:
                examined = JobLog(job, step_log)
    return examined


def _with_directives(job: Job, directives: Callable[[str], SbatchOptions]) -> Job:
    """Accounting keeps sbatch's command line, but the script may name the files and an array's throttle."""
    if job.script_path and job.work_dir and (job.array or not (job.stdout_path and job.stderr_path)):
        named = directives(posixpath.join(job.work_dir, job.script_path))
        job = structs.replace(
            job,
            stdout_path=job.stdout_path or named.output,
            stderr_path=job.stderr_path or named.error,
            array_throttle=job.array_throttle or throttle(named.array),
        )
    return structs.replace(job, stdout_path=job.stdout_path or default_pattern(job))


def _as_evidence(log: Log, job: Job, others: list[Job]) -> Log:
    """The log, or a problem in its place if what it holds may not be this job's."""
    if log.problem:
        return log
    problem = None
    if job.start_time and job.state != "PENDING" and log.modified_at < job.start_time - SLACK_SECONDS:
        problem = _TOO_OLD
    elif is_named_for(log.path, job):
        return log
    elif any(_wrote_later(other, job) for other in others):
        problem = _OVERWRITTEN
    elif job.state in END_STATES and job.end_time and log.modified_at > job.end_time + SLACK_SECONDS:
        problem = _CHANGED
    return Log(log.path, problem=problem, modified_at=log.modified_at) if problem else log


def _wrote_later(other: Job, job: Job) -> bool:
    if other.job_id == job.job_id or (job.het_job_id and other.het_job_id == job.het_job_id):
        return False
    if other.state not in END_STATES:
        return True
    # Times are whole seconds, so of two jobs within one second, the higher id counts as the later.
    return (other.end_time or 0, int(other.job_id)) > (job.start_time or 0, int(job.job_id))


def _decide(job: Job, logs: list[Log]) -> JobLog:
    written = [log for log in logs if log.lines]
    if not written:
        return JobLog(job, next((log for log in logs if log.problem), logs[0]))
    has_failed = job.state == "FAILED" or job.cause == "step_failed"
    if len(written) == 1:
        log, found = written[0], classify(written[0].lines, has_failed)
    else:
        stream, found = classify_streams(written[0].lines, written[1].lines, has_failed)
        log = written[stream]
    if job.state == "RUNNING":
        latest = max(written, key=lambda log: log.modified_at)
        # The job still runs, so an ending in its log is that of a step or of an earlier attempt.
        if found and found.finding not in SLURM_ENDINGS:
            return JobLog(job, log, found, latest=latest)
        return JobLog(job, latest, latest=latest)
    # A step that was still running when the script ended is cancelled, and srun complains of it.
    has_succeeded = job.state == "COMPLETED" and not job.cause
    if found and has_succeeded and (found.is_echo or found.finding in SLURM_ENDINGS):
        found = None
    return JobLog(job, log, found)


def _step_logs(job: Job, logs: list[Log]) -> list[str]:
    lists = (match[1] for log in logs for match in map(_STEP_LOGS.match, log.lines) if match)
    names = next(lists, "").split(", ")[:_MOST_STEP_LOGS]
    return [posixpath.join(job.work_dir, name) for name in names if name and job.work_dir]

"""Finds a job's logs, checks that they are still its own, and takes the decisive line from them."""

import posixpath
import re

from msgspec import Struct, structs

from jobtail.formats.job_log.classifier import classify, classify_streams
from jobtail.formats.slurm.sbatch_options import read_directives
from jobtail.job_logs.files import MOST_BYTES, Log, line_number, read_log
from jobtail.model.findings import SLURM_ENDINGS, DecisiveLine
from jobtail.model.log_paths import default_pattern, is_named_for, log_paths
from jobtail.model.records import Job
from jobtail.model.states import END_STATES

_SLACK_SECONDS = 120  # a file server's clock may differ from Slurm's, and an epilog may add a footer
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


def examine_job(job: Job, is_overwritten: bool, owner: int | None, most_bytes: int = MOST_BYTES) -> JobLog:
    """`owner` and `most_bytes` are as for `read_log`. The line is not numbered, as that can take long."""

    def read(path: str) -> Log:
        return _as_evidence(read_log(path, owner, most_bytes), job, is_overwritten)

    logs = list(map(read, log_paths(_with_paths(job, owner))))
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


def _with_paths(job: Job, owner: int | None) -> Job:
    """Old versions of accounting keep only sbatch's command line, and the script may name the files."""
    if job.script_path and job.work_dir and not (job.stdout_path and job.stderr_path):
        script = read_log(posixpath.join(job.work_dir, job.script_path), owner, _SCRIPT_BYTES)
        named = read_directives(script.lines)
        job = structs.replace(
            job, stdout_path=job.stdout_path or named.output, stderr_path=job.stderr_path or named.error
        )
    return structs.replace(job, stdout_path=job.stdout_path or default_pattern(job))


def _as_evidence(log: Log, job: Job, is_overwritten: bool) -> Log:
    """The log, or a problem in its place if what it holds may not be this job's."""
    if log.problem:
        return log
    problem = None
    if job.start_time and job.state != "PENDING" and log.modified_at < job.start_time - _SLACK_SECONDS:
        problem = _TOO_OLD
    elif is_named_for(log.path, job):
        return log
    elif is_overwritten:
        problem = _OVERWRITTEN
    elif job.state in END_STATES and job.end_time and log.modified_at > job.end_time + _SLACK_SECONDS:
        problem = _CHANGED
    return Log(log.path, problem=problem, modified_at=log.modified_at) if problem else log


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

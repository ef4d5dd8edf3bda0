"""Where a job's logs are: Slurm's file name patterns."""

import posixpath
import re

from jobtail.model.hostlist import hosts
from jobtail.model.records import Job

_PATTERN = re.compile(r"%(\d{0,9})(.)", re.ASCII)
_WIDEST_PADDING = 10  # Slurm pads no further, whatever is asked
SLACK_SECONDS = 120  # a file server's clock may differ from Slurm's, and an epilog may add a footer
_NO_TASK = "4294967294"  # what %a stands for outside an array


def log_paths(job: Job) -> list[str]:
    """The known paths of its standard error and standard output, in that order, with no repeat."""
    patterns = filter(None, (job.stderr_path, job.stdout_path))
    return list(dict.fromkeys(filter(None, (path_of(pattern, job) for pattern in patterns))))


def path_of(pattern: str, job: Job) -> str | None:
    """None for a relative path where the job's folder is not known."""
    path = posixpath.join(job.work_dir or "", _expand(pattern, job))
    return path if posixpath.isabs(path) else None


def default_pattern(job: Job) -> str:
    return "slurm-%A_%a.out" if job.array else "slurm-%j.out"


def may_share_log(job: Job) -> bool:
    """Could another job have written to its log? Old accounting leaves the path to the script."""
    is_in_script = bool(job.script_path and not job.stdout_path)
    return job.has_run and (is_in_script or not all(is_named_for(path, job) for path in log_paths(job)))


def is_named_for(path: str, job: Job) -> bool:
    """Does the path hold the job's id, so that no other job is likely to write there?"""
    numbers = {number.lstrip("0") or "0" for number in re.findall(r"\d+", path)}
    if job.array is None:
        return (job.het_job_id or job.job_id) in numbers
    if job.array.job_id in numbers:
        return job.array.tasks in numbers
    return job.job_id in numbers


def _expand(pattern: str, job: Job) -> str:
    """Fill in a pattern as Slurm does for a batch script's output."""
    if "\\" in pattern:  # sbatch's way to turn patterns off
        return pattern.replace("\\", "")
    task = job.array.tasks if job.array else _NO_TASK
    job_id = job.het_job_id or job.job_id  # only the first component runs the script
    numbers = {"j": job_id, "J": job_id, "A": job.het_job_id or job.public_id, "n": "0", "t": "0"}
    if task.isdecimal():
        numbers |= {"a": task, "b": task[-1]}
    words = {"%": "%", "s": "batch", "x": job.name, "u": job.user}
    words["N"] = next(hosts(job.node_list or ""), None)

    def value(match: re.Match[str]) -> str:
        if match[2] in numbers:
            return numbers[match[2]].zfill(min(int(match[1] or 0), _WIDEST_PADDING))
        return words.get(match[2]) or match[0]

    return _PATTERN.sub(value, pattern)

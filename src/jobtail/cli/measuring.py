"""Measures the caller's own running jobs with sstat, where no daemon has fresh figures.

Slurm refuses sstat to other users, and logs each try on the node, so nobody else's job is tried.
"""

import subprocess
import time
from collections.abc import Collection

from jobtail.api.why.explanation import Explanation, Running
from jobtail.cli import asking
from jobtail.formats.slurm.accounting import SSTAT_FIELDS, parse_sstat
from jobtail.model.hostlist import hosts
from jobtail.model.job_use import CurrentUse, Progress
from jobtail.model.limits import MIB
from jobtail.model.records import Job

_PAUSE = 2  # seconds between two readings; sstat gives only totals, in whole seconds
_TIMEOUT = 5
_MOST_JOBS = 5  # each reading of a job costs the controller up to three requests


def measure(explanations: Collection[Explanation]) -> None:
    """Add what sstat says now to the explanations of running jobs, in place."""
    user = asking.own_name()
    lacking = [one.running for one in explanations if one.running and _lacks_prometheus(one.running.use)]
    own = [running for running in lacking if running.job.user == user][:_MOST_JOBS]
    first, began = _sstat([running.job for running in own]), time.monotonic()
    unused = {job_id: used for job_id, used in first.items() if _has_done_nothing(used)}
    if working := [running.job for running in own if running.job.job_id in first.keys() - unused.keys()]:
        time.sleep(_PAUSE)
    second = unused | _sstat(working)
    for running in lacking:
        if running not in own:
            if running.job.user != user and not running.use.sources:
                running.why_unknown += ", and only its owner may ask sstat"
        elif used := second.get(running.job.job_id):
            _update_use(running, first.get(running.job.job_id, used), used, time.monotonic() - began)
        else:
            running.why_unknown += ", and sstat has nothing on it now"
    for explanation in explanations:
        explanation.say_use()


def _has_done_nothing(used: Progress) -> bool:
    return not used.cpu_seconds and used.bytes_moved < MIB


def _lacks_prometheus(use: CurrentUse) -> bool:
    """True for the daemon's sstat figures too: they are means over minutes, so we measure again."""
    return use.cpus is None or use.cpu_seconds is not None


def _update_use(running: Running, before: Progress, used: Progress, seconds: float) -> None:
    if running.use.cpu_seconds is not None:
        running.use = CurrentUse()
    job, use = running.job, running.use
    gained = used.cpu_seconds - before.cpu_seconds
    if not used.cpu_seconds and used.bytes_moved > before.bytes_moved:  # as in a loop of short commands
        running.why_unknown = "it reads or writes, but sstat may not count the commands that have ended"
    else:
        use.cpu_seconds = used.cpu_seconds
        if gained >= 0:  # the total falls when a step ends
            use.cpus, use.cpus_are_rough = gained / seconds if gained else 0, used.cpu_seconds > 0
    if use.memory_bytes is None:
        use.memory_bytes, use.includes_cache = used.memory_bytes, running.sstat_includes_cache
    # A peak of 0 says nothing: Slurm always gives 0 for a MIG instance.
    if use.gpu is None and job.gpus and used.gpu_peak and used.gpu_use is not None:
        use.gpu = min(used.gpu_use / 100 / job.gpus, 1)
    use.sources.append("sstat just now")


def _sstat(jobs: Collection[Job]) -> dict[str, Progress]:
    if not jobs:
        return {}
    nodes = {job.job_id: set(hosts(job.node_list or "")) for job in jobs}
    options = ["--allsteps", "--noheader", "--parsable2", f"--format={SSTAT_FIELDS},Nodelist"]
    try:
        reply = subprocess.run(
            ["sstat", *options, f"--jobs={','.join(nodes)}"], capture_output=True, timeout=_TIMEOUT
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return {}

    def is_on_its_nodes(row: str) -> bool:
        """The answer may be about another cluster, and sstat only knows this one's job of that id."""
        return nodes.get(row.partition(".")[0], set()).issuperset(hosts(row.rpartition("|")[2]))

    return parse_sstat(
        "\n".join(filter(is_on_its_nodes, reply.decode(errors="replace").splitlines())).encode()
    )

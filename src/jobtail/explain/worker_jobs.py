"""Why a manager has no workers, from the Slurm jobs that were meant to be them.

Slurm does not record which manager a job serves. The jobs are the owner's that are named like workers, and
the words say so.
"""

from collections import defaultdict

from jobtail.api import managers
from jobtail.api.managers import StoredRun
from jobtail.api.view import View
from jobtail.explain.explanation import Explanation
from jobtail.explain.reasons import waiting_meaning
from jobtail.explain.words import amount, label, listed
from jobtail.model.states import END_STATES
from jobtail.store.job_rows import StoredJob

_GROUPS_SHOWN = 4
_ORDER = ("waiting", "running", "failed", "ended")


def explain_no_workers(view: View, stored: StoredRun, told: Explanation) -> None:
    owner = stored.run.manager.owner
    for factory in managers.factories_of(view, stored):
        if (submitted := factory.workers.get("submitted")) is not None:
            told.say(f"Its factory on {factory.host} has submitted {amount(submitted, 'worker')}.")
    jobs = managers.worker_jobs(view, stored)
    groups: dict[tuple[str, str | None], list[StoredJob]] = defaultdict(list)
    for job in jobs:
        if standing := _standing(job):
            groups[standing].append(job)
    if not groups:
        if owner is None:
            told.say("Its logs do not name its owner, so its workers' jobs cannot be looked up in Slurm.")
        else:
            told.say(f"jobtail knows of no Slurm job of {owner} that is named like a worker.")
        told.advise("Start workers for it, or check that its factory runs and names this project.")
        return
    newest = f" (the newest {len(jobs):,})" if len(jobs) == managers.MOST_WORKER_JOBS else ""
    told.say(f"Going by their names, these Slurm jobs of {owner} are its workers{newest}:")
    ordered = sorted(groups, key=lambda key: (_ORDER.index(key[0]), -len(groups[key])))
    for key in ordered[:_GROUPS_SHOWN]:
        _explain_group(key[0], sorted(groups[key], key=lambda job: int(job.entry.public_id)), stored, told)
    if rest := sum(len(groups[key]) for key in ordered[_GROUPS_SHOWN:]):
        told.say(f"`jobtail jobs --user {owner}` lists the other {rest:,}.")


def _standing(stored: StoredJob) -> tuple[str, str | None] | None:
    """None for a job that has left the queue with no known end."""
    job = stored.entry.job
    if job.state == "COMPLETED" or job.state == "CANCELLED":
        return "ended", job.state
    if job.state in END_STATES:
        return "failed", f"{job.state} {job.cause} {job.exit_code}"
    if stored.entry.vanished:
        return None
    return ("waiting", job.reason) if job.state == "PENDING" else ("running", None)


def _explain_group(standing: str, group: list[StoredJob], stored: StoredRun, told: Explanation) -> None:
    job, manager = group[-1].entry.job, stored.run.manager
    is_one = len(group) == 1 and group[0].entry.count == 1
    where = "" if group[-1].cluster == stored.cluster else f" on {group[-1].cluster}"
    jobs = f"Job{'s' * (not is_one)} {listed([label(each.entry.job) for each in group], 6)}{where}"
    if standing == "waiting":
        meaning = waiting_meaning(job)
        example = "" if is_one else f". Job {label(job)}, for one, waits"
        told.say(f"{jobs} wait{'s' * is_one} ({job.reason}){example} because {meaning.because}.")
        told.advise(meaning.advice)
    elif standing == "running":
        told.say(f"{jobs} run{'s' * is_one}, but no worker has connected.")
        told.advise(
            f"Check that compute nodes can reach {manager.host}:{manager.port}, and read a worker's log."
        )
    elif standing == "failed":
        why = job.evidence or (job.exit_code and f"exit code {job.exit_code}")
        told.say(f"{jobs} ended as {job.state}" + (f": {why}." if why else "."))
        told.advise(f"`jobtail why {label(job)}` says more about that worker's end.")
    else:
        told.say(f"{jobs} ended as {job.state}.")
        told.advise(
            "A worker ends after 15 minutes without work. Submit more, or let a factory keep them up."
        )

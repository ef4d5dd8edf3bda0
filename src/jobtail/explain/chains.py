"""A chain of dependencies in words, down to the job at its root."""

from jobtail.api.dependencies import MOST_JOBS_FOLLOWED, Link, follow
from jobtail.explain import causes
from jobtail.explain.asking import Asking
from jobtail.explain.explanation import Explanation
from jobtail.explain.reasons import waiting_meaning
from jobtail.explain.words import amount, command_id, label, listed, when
from jobtail.model.states import END_STATES, WAITING_STATES
from jobtail.store.job_rows import StoredJob

_LINKS_SHOWN = 4
_MUST = {
    "after": "start",
    "afterany": "end",
    "afterburstbuffer": "end",
    "singleton": "end, as they have the same name",
    "afterok": "succeed",
    "aftercorr": "succeed",
    "afternotok": "fail",
}


def say_chain(asking: Asking, told: Explanation, stored: StoredJob) -> None:
    job, chain = stored.entry.job, follow(asking.view, stored)
    if chain is None:
        told.say(
            f"Its dependency is {job.dependency}." if job.dependency else "Which job it needs is not known."
        )
        if stored.state in END_STATES:
            told.advise("Find the job that it waited for in `jobtail jobs --me --failed`. Mend that first.")
        return
    needs = "needed" if stored.state in END_STATES else "needs"
    waiters = ["It", *(f"Job {link.target}" for link in chain.links)]
    steps = [
        f"{waiter} {needs} {_name(link)} to {_MUST.get(link.kind, 'end')}."
        for waiter, link in zip(waiters, chain.links, strict=False)
    ]
    if len(steps) > _LINKS_SHOWN:
        steps[2:-1] = [f"The chain goes on through {amount(len(steps) - 3, 'more job')}."]
    root = chain.links[-1]
    told.say(*steps, _standing(root, asking.now))
    if chain.other_dependencies:
        enough = "; any one is enough" if "?" in (job.dependency or "") else ""
        told.say(f"It also depends on {amount(chain.other_dependencies, 'other job')}{enough}.")
    if chain.is_cut:
        told.say(f"Only the nearest {MOST_JOBS_FOLLOWED:,} jobs that it depends on were looked at.")
    if any(link.failed for link in chain.links) and not chain.has_alternatives:
        _advise_on_broken_chain(told, stored, chain.links)
    elif root.job and root.job.state not in END_STATES:
        told.advise(f"`jobtail why {root.target}` says more about the job at the start of the chain.")


def _advise_on_broken_chain(told: Explanation, stored: StoredJob, links: list[Link]) -> None:
    root, job = links[-1], stored.entry.job
    if job.reason == "Dependency" and stored.state == "PENDING":
        told.say("So it will not start by itself, although Slurm shows only that it waits.")
    told.advice.clear()
    if root.job and root.job.state != "COMPLETED":
        told.advise(f"Start with the job at the root: `jobtail why {label(root.job.entry.job)}`.")
    stuck = [link.target for link in links[:-1] if link.job and link.job.state == "PENDING"]
    if stored.state == "PENDING":
        stuck.insert(0, command_id(job) if stored.entry.count == 1 else stored.entry.public_id)
    if len(stuck) > 20:
        told.advise(f"Cancel the jobs that wait ({listed(stuck)}), and submit the chain again.")
    elif stuck:
        told.advise(f"Cancel what waits with `scancel {' '.join(stuck)}`, and submit the chain again.")
    else:
        told.advise("Then submit the chain again, with the new job ids in --dependency.")


def _name(link: Link) -> str:
    if link.job is None:
        return f"job {link.target}"
    job = link.job.entry.job
    what = "array" if job.array and "_" not in link.target else "job"
    return f"{what} {link.target}" + (f" ({job.name})" if job.name else "")


def _standing(link: Link, now: int) -> str:
    if link.job is None:
        how = "did not end that way, Slurm says, but jobtail" if link.failed else "is one that jobtail"
        return f"Job {link.target} {how} has no record of{' it' if link.failed else ''}."
    job, state = link.job.entry.job, link.job.state
    if state in END_STATES:
        ended = f" {when(job.end_time, now)}" if job.end_time else ""
        return f"Job {label(job)} {causes.own_outcome(job)}{ended}."
    if state == "VANISHED":
        return f"Job {label(job)} left the queue, and how it ended is not known."
    if state in WAITING_STATES:
        return f"Job {label(job)} is waiting, because {waiting_meaning(job).because}."
    if state == "RUNNING" and job.start_time and job.time_limit_seconds:
        limit = when(job.start_time + job.time_limit_seconds, now)
        return f"Job {label(job)} is running, and its time is up {limit}."
    return f"Job {label(job)} is {state.lower()}."

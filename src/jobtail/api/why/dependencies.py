"""A job's dependencies, followed to the job at the root of its wait.

Slurm prints what is still unmet, as in "afterok:4(failed),afterany:7_*(unfulfilled)". A job that is itself
held back by a dependency is a link, and any other is a root. Of several roots, the one that matters is the
worst: a job that ended the wrong way, then one that waits, then one that runs.
"""

import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from jobtail.api.stored_jobs import ONE_JOB, find_named, find_part, find_task
from jobtail.api.view import View
from jobtail.api.why.explanation import Explanation
from jobtail.model.filter import JobId
from jobtail.model.states import END_STATES, VANISHED, WAITING_STATES
from jobtail.store.job_rows import StoredJob
from jobtail.words.causes import outcome
from jobtail.words.labels import command_id, job_label
from jobtail.words.reasons import waiting_reason
from jobtail.words.units import amount, listed, when

_MOST_JOBS_FOLLOWED = 2_000
_CLAUSE = re.compile(r"([a-z]+)((?::\d+(?:_(?:\d+|\*))?(?:\+\d+)?(?:\([a-z]+\))?)*)(?:\([a-z]+\))?", re.ASCII)
_TARGET = re.compile(r":(\d+)(?:_(\d+|\*))?(?:\+\d+)?(?:\(([a-z]+)\))?", re.ASCII)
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


class Link(NamedTuple):
    kind: str  # such as afterok
    target: str  # the id, as Slurm prints it
    failed: bool  # Slurm says that it can never be met
    job: StoredJob | None  # for a whole array, the task that matters most; None if it is not in the store


class Chain(NamedTuple):
    links: list[Link]  # from the job's own dependency to the root
    other_dependencies: int  # of the job itself
    has_alternatives: bool  # somewhere on it, any one of several dependencies is enough
    is_cut: bool  # there were more jobs than _MOST_JOBS_FOLLOWED


def follow_dependencies(view: View, stored: StoredJob) -> Chain | None:
    direct = list(_unmet(view, stored))
    paths: deque[tuple[Link, ...]] = deque((link,) for link in direct)
    seen = {link.target for link in direct}
    roots: list[tuple[Link, ...]] = []
    while paths and len(seen) <= _MOST_JOBS_FOLLOWED:
        path = paths.popleft()
        parent = path[-1].job
        further = list(_unmet(view, parent)) if parent and _is_held_back(parent) else []
        if not further:
            roots.append(path)
        for link in further:
            if link.target not in seen:
                seen.add(link.target)
                paths.append((*path, link))
    worst = min(roots or paths or [tuple(direct[:1])], key=_rank)
    if not worst:
        return None
    waiters = [stored, *(link.job for link in worst[:-1] if link.job)]
    has_alternatives = any("?" in (waiter.entry.job.dependency or "") for waiter in waiters)
    return Chain(list(worst), len(direct) - 1, has_alternatives, bool(paths))


def _is_held_back(stored: StoredJob) -> bool:
    job = stored.entry.job
    is_waiting = stored.state == "PENDING" and (job.reason or "").startswith("Dependency")
    return is_waiting or job.cause == "dependency_failed"


def _rank(path: tuple[Link, ...]) -> int:
    """How well a chain of dependencies stands, from 0 for the worst."""
    if not path or any(link.failed for link in path):
        return 0
    root = path[-1].job
    if root is None:
        return 4
    return 1 if root.state in END_STATES else 2 if root.state in WAITING_STATES else 3


def _unmet(view: View, stored: StoredJob) -> Iterator[Link]:
    array = stored.entry.job.array
    for kind, targets in _CLAUSE.findall(stored.entry.job.dependency or ""):
        if kind == "singleton" and (ahead := _singleton_ahead(view, stored)):
            yield Link(kind, ahead.entry.public_id, False, ahead)
        for job_id, task, mark in _TARGET.findall(targets):
            if kind == "aftercorr" and array and array.tasks.isdecimal():
                task = array.tasks
            parent = _parent(view, stored.cluster, job_id, task)
            # The text can be older than the parent's end.
            is_met = parent and parent.state == "COMPLETED" and kind != "afternotok"
            if mark == "failed" or not is_met:
                yield Link(kind, f"{job_id}_{task}" if task.isdecimal() else job_id, mark == "failed", parent)


def _singleton_ahead(view: View, stored: StoredJob) -> StoredJob | None:
    """What a singleton waits for: the owner's oldest job in the queue with the same name."""
    job = stored.entry.job
    where = (
        "user = ? AND present_until = ? AND name = ? AND +cluster = ? AND +public_id < ? "
        "AND state IN ('PENDING', 'RUNNING', 'SUSPENDED') ORDER BY public_id LIMIT 1"
    )
    values = (job.user, stored.present_until, job.name, stored.cluster, int(stored.entry.public_id))
    return next(iter(view.jobs(where, values)), None)


def _parent(view: View, cluster: str, job_id: str, task: str) -> StoredJob | None:
    found = find_named(view, JobId(job_id), cluster)
    if not found:
        return None
    if task.isdecimal():
        return find_task(view, found[0].submission, int(task))
    # Of an array, a task that failed; or else one that runs; or else one that waits.
    order = "state = 'COMPLETED', in_queue AND cause IS NULL, state = 'PENDING'"
    ((key,),) = view.rows(
        f"SELECT key FROM jobs WHERE {ONE_JOB} ORDER BY {order} LIMIT 1", found[0].submission
    )
    return find_part(view, found[0].submission, key)


def say_chain(view: View, explanation: Explanation, stored: StoredJob) -> None:
    job, chain = stored.entry.job, follow_dependencies(view, stored)
    if chain is None:
        explanation.say(
            f"Its dependency is {job.dependency}." if job.dependency else "Which job it needs is not known."
        )
        if stored.state in END_STATES:
            explanation.advise(
                "Find the job that it waited for in `jobtail jobs --me --failed`. Fix that first."
            )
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
    explanation.say(*steps, _describe_root(view, root))
    if chain.other_dependencies:
        enough = "; any one is enough" if "?" in (job.dependency or "") else ""
        explanation.say(f"It also depends on {amount(chain.other_dependencies, 'other job')}{enough}.")
    if chain.is_cut:
        explanation.say(f"Only the nearest {_MOST_JOBS_FOLLOWED:,} jobs that it depends on were looked at.")
    if any(link.failed for link in chain.links) and not chain.has_alternatives:
        _advise_on_broken_chain(explanation, stored, chain.links)
    elif root.job and root.job.state not in END_STATES:
        explanation.advise(f"`jobtail why {root.target}` says more about the job at the start of the chain.")


def _advise_on_broken_chain(explanation: Explanation, stored: StoredJob, links: list[Link]) -> None:
    root, job = links[-1], stored.entry.job
    if job.reason == "Dependency" and stored.state == "PENDING":
        explanation.say("So it will not start by itself, although Slurm shows only that it waits.")
    explanation.advice.clear()
    if root.job and root.job.state != "COMPLETED":
        explanation.advise(f"Start with the job at the root: `jobtail why {job_label(root.job.entry.job)}`.")
    stuck = [link.target for link in links[:-1] if link.job and link.job.state == "PENDING"]
    if stored.state == "PENDING":
        stuck.insert(0, command_id(job) if stored.entry.count == 1 else stored.entry.public_id)
    if len(stuck) > 20:
        explanation.advise(f"Cancel the jobs that wait ({listed(stuck)}), and submit the chain again.")
    elif stuck:
        explanation.advise(f"Cancel what waits with `scancel {' '.join(stuck)}`, and submit the chain again.")
    else:
        explanation.advise("Then submit the chain again, with the new job ids in --dependency.")


def _name(link: Link) -> str:
    if link.job is None:
        return f"job {link.target}"
    job = link.job.entry.job
    what = "array" if job.array and "_" not in link.target else "job"
    return f"{what} {link.target}" + (f" ({job.name})" if job.name else "")


def _describe_root(view: View, link: Link) -> str:
    now = view.now
    if link.job is None:
        others = "" if view.viewer.sees_all_jobs else " It may be another user's."
        how = "did not end that way, Slurm says, but jobtail" if link.failed else "is one that jobtail"
        return f"Job {link.target} {how} has no record of{' it' if link.failed else ''}.{others}"
    job, state = link.job.entry.job, link.job.state
    if state in END_STATES:
        ended = f" {when(job.end_time, now)}" if job.end_time else ""
        return f"Job {job_label(job)} {outcome(job)}{ended}."
    if state == VANISHED:
        return f"Job {job_label(job)} left the queue, and how it ended is not known."
    if state in WAITING_STATES:
        return f"Job {job_label(job)} is waiting, because {waiting_reason(job).because}."
    if state == "RUNNING" and job.start_time and job.time_limit_seconds:
        limit = when(job.start_time + job.time_limit_seconds, now)
        return f"Job {job_label(job)} is running, and its time is up {limit}."
    return f"Job {job_label(job)} is {state.lower()}."

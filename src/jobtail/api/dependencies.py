"""A job's dependencies, followed to the job at the root of its wait.

Slurm prints what is still unmet, as in "afterok:4(failed),afterany:7_*(unfulfilled)". A job that is itself
held back by a dependency is a link, and any other is a root. Of several roots, the one that matters is the
worst: a job that ended the wrong way, then one that waits, then one that runs.
"""

import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from jobtail.api import why
from jobtail.api.job_lookup import find_named
from jobtail.api.view import View
from jobtail.model.filter import JobId
from jobtail.model.states import END_STATES, WAITING_STATES
from jobtail.store.job_rows import StoredJob

MOST_JOBS_FOLLOWED = 2_000
_CLAUSE = re.compile(r"([a-z]+)((?::\d+(?:_(?:\d+|\*))?(?:\+\d+)?(?:\([a-z]+\))?)*)(?:\([a-z]+\))?", re.ASCII)
_TARGET = re.compile(r":(\d+)(?:_(\d+|\*))?(?:\+\d+)?(?:\(([a-z]+)\))?", re.ASCII)


class Link(NamedTuple):
    kind: str  # such as afterok
    target: str  # the id, as Slurm prints it
    failed: bool  # Slurm says that it can never be met
    job: StoredJob | None  # for a whole array, the task that matters most; None if it is not in the store


class Chain(NamedTuple):
    links: list[Link]  # from the job's own dependency to the root
    other_dependencies: int  # of the job itself
    has_alternatives: bool  # somewhere on it, any one of several dependencies is enough
    is_cut: bool  # there were more jobs than MOST_JOBS_FOLLOWED


def follow(view: View, stored: StoredJob) -> Chain | None:
    direct = list(_unmet(view, stored))
    paths: deque[tuple[Link, ...]] = deque((link,) for link in direct)
    seen = {link.target for link in direct}
    roots: list[tuple[Link, ...]] = []
    while paths and len(seen) <= MOST_JOBS_FOLLOWED:
        path = paths.popleft()
        parent = path[-1].job
        further = list(_unmet(view, parent)) if parent and _is_held_back(parent) else []
        if not further:
            roots.append(path)
        for link in further:
            if link.target not in seen:
                seen.add(link.target)
                paths.append((*path, link))
    worst = min(roots or paths or [tuple(direct[:1])], key=_mildness)
    if not worst:
        return None
    waiters = [stored, *(link.job for link in worst[:-1] if link.job)]
    has_alternatives = any("?" in (waiter.entry.job.dependency or "") for waiter in waiters)
    return Chain(list(worst), len(direct) - 1, has_alternatives, bool(paths))


def _is_held_back(stored: StoredJob) -> bool:
    job = stored.entry.job
    is_waiting = stored.state == "PENDING" and (job.reason or "").startswith("Dependency")
    return is_waiting or job.cause == "dependency_failed"


def _mildness(path: tuple[Link, ...]) -> int:
    if not path or any(link.failed for link in path):
        return 0
    root = path[-1].job
    if root is None:
        return 4
    return 1 if root.state in END_STATES else 2 if root.state in WAITING_STATES else 3


def _unmet(view: View, stored: StoredJob) -> Iterator[Link]:
    array = stored.entry.job.array
    for kind, targets in _CLAUSE.findall(stored.entry.job.dependency or ""):
        if kind == "singleton" and (ahead := why.namesake_ahead(view, stored)):
            yield Link(kind, ahead.entry.public_id, False, ahead)
        for job_id, task, mark in _TARGET.findall(targets):
            if kind == "aftercorr" and array and array.tasks.isdecimal():
                task = array.tasks
            parent = _parent(view, stored.cluster, job_id, task)
            # The text can be older than the parent's end.
            is_met = parent and parent.state == "COMPLETED" and kind != "afternotok"
            if mark == "failed" or not is_met:
                yield Link(kind, f"{job_id}_{task}" if task.isdecimal() else job_id, mark == "failed", parent)


def _parent(view: View, cluster: str, job_id: str, task: str) -> StoredJob | None:
    found = find_named(view, JobId(job_id), cluster)
    if not found:
        return None
    if task.isdecimal():
        return why.task(view, found[0].submission, int(task))
    return why.part_that_matters(view, found[0].submission)

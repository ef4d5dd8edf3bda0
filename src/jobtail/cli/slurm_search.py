"""Finds jobs in Slurm for a command that has no daemon, with as few and as narrow queries as it can.

Slurm is asked as the caller, so it hides what it would hide from them. What a failed query leaves unknown is
said in the notices.
"""

import os
import re
import time
from collections.abc import Collection, Iterator

from jobtail.api.sql import Where
from jobtail.api.stored_jobs import is_known, no_such_job, resolve
from jobtail.api.view import View
from jobtail.intake.base import UnavailableError
from jobtail.intake.slurm.lookup import Lookup
from jobtail.model.errors import NotFoundError, RequestError, SourceError
from jobtail.model.filter import JobId
from jobtail.model.policy import Scope
from jobtail.model.records import Job
from jobtail.model.times import DAY, HOUR
from jobtail.model.viewer import Viewer

LOOKS_BACK = (HOUR, DAY, 7 * DAY, 30 * DAY)  # for the latest job of some kind
_DEPENDENCY = re.compile(r":(\d+)", re.ASCII)


class _ScratchView(View):
    def has_daemon(self) -> bool:
        return True  # what the store holds is fresh, and it has no lock to look at


class SlurmSearch:
    """Fills a scratch store. Each step reads what the earlier ones have found, to ask only for the rest."""

    def __init__(self, viewer: Viewer, cluster: str | None) -> None:
        self.viewer, self.lookup = viewer, Lookup(cluster or os.environ.get("SLURM_CLUSTERS"))
        self.me = [viewer.user] if viewer.user else []
        self.polled: tuple[Collection[str], Collection[str]] = (), ()  # the last poll's users and ids
        self.remarks: list[str] = []  # notices of what the answer leaves out

    @property
    def has_accounting(self) -> bool:
        """False if the store lacks the jobs that have left the queue."""
        return not self.lookup.errors.get("sacct")

    def view(self) -> View:
        return _ScratchView(self.lookup.store, self.viewer, int(time.time()))

    def poll(self, users: Collection[str] = (), job_ids: Collection[str] = ()) -> None:
        self.polled = users, job_ids
        if not self.lookup.errors.get("queue"):  # each try takes ten seconds while the controller is down
            self.lookup.poll_queue(users, job_ids)

    def stored(self, jobs: Collection[JobId]) -> list[Job]:
        view = self.view()
        where = Where().among("public_id", {named.id for job in jobs for named in resolve(view, job, None)})
        return [stored.entry.job for stored in view.jobs(where.sql, where.values)]

    def unknown(self, jobs: Collection[JobId]) -> list[JobId]:
        return [job for job in jobs if not is_known(self.view(), job, None)]

    def no_such_job(self, job: JobId) -> NotFoundError:
        if not self.unknown([JobId(job.id)]):  # it has no such task
            return no_such_job(self.view(), job, None)
        if self.lookup.errors.get("queue") or not self.has_accounting:
            where = "in the queue" if self.has_accounting else "among those that have left the queue"
            return NotFoundError(f"job {job} was not found, but it may be {where}")
        return NotFoundError(
            f"no job {job} is known to Slurm, or shown to you; `jobtail jobs --me` lists yours"
        )

    def find(self, jobs: Collection[JobId]) -> None:
        """The controller looks up one id or one user. For several ids it sends its whole queue."""
        ids = {job.leader or job.id for job in jobs}
        if len(ids) > 1:
            self.poll(self.me, ids)
        if len(ids) == 1 or self.unknown(jobs):
            self.poll((), ids)
        self.read_accounting(jobs)
        self.polled = owners(self.stored(jobs)), ids

    def read_accounting(self, jobs: Collection[JobId]) -> None:
        """The queue has forgotten a job's earlier attempts, and perhaps some of an array's tasks."""
        whole = {job.job_id for job in self.stored(jobs) if not (job.array or job.restarts or job.het_job_id)}
        if ids := {job.leader or job.id for job in jobs} - whole:
            self.lookup.read_jobs(ids)

    def find_dependencies(self, jobs: Collection[JobId]) -> None:
        """A chain is nearly always one user's, so their queue is read once, and not a job at a time."""
        found, asked = self.stored(jobs), set[JobId]()
        if not any(job.dependency for job in found):
            return
        self.poll(owners(found))
        while new := _dependencies(found) - asked:
            asked |= new
            found = self.stored(new)
        self.read_accounting(asked)
        if self.unknown(asked) and self.has_accounting:
            self.poll()

    def find_latest(self, until: int, user: str, found: Where, time_column: str, **options: str) -> None:
        """Read further and further back, until the user has a job that passes `found`."""
        read_from = until
        for seconds in LOOKS_BACK:
            self.lookup.read_ends(until - seconds, read_from, Scope(frozenset([user])), **options)
            read_from = until - seconds
            where = found.also(f"user = ? AND {time_column} >= ?", user, read_from)
            if not self.has_accounting or self.view().jobs(f"{where.sql} LIMIT 1", where.values):
                return

    def check_answered(self) -> None:
        errors = self.lookup.errors
        if "knows no user" in (complaint := str(errors["queue"])):
            errors.clear()  # nothing is down
            raise RequestError(complaint.partition(";")[0])  # the rest is about a daemon's settings
        lacks_accounting = "sacct" not in errors or errors["sacct"]
        # sacct lists nothing, with no error, for a cluster that does not exist.
        if errors["queue"] and (lacks_accounting or "SLURM_CLUSTERS" in str(errors["queue"])):
            raise SourceError(f"Slurm cannot be asked: {errors['queue']}")

    def notices(self) -> Iterator[str]:
        errors = self.lookup.errors
        if error := errors.get("queue"):
            yield f"Slurm's controller does not answer, so the queue is not known. The error: {error}."
        if isinstance(error := errors.get("sacct"), UnavailableError):
            yield (
                "Slurm has no accounting here, so the jobs that have left the queue are not known. "
                "A daemon would keep them; see `jobtail init`."
            )
        elif error:
            yield (
                "Slurm's accounting does not answer, so the jobs that have left the queue are not known. "
                f"The error: {error}."
            )
        if error := errors.get("nodes"):
            yield f"The nodes' states are not known. The error: {error}."
        elif error := errors.get("outages"):
            yield f"The nodes' earlier outages are not known. The error: {error}."
        yield from self.remarks


def owners(jobs: list[Job]) -> set[str]:
    return {job.user for job in jobs if job.user}


def _dependencies(jobs: list[Job]) -> set[JobId]:
    return {JobId(number) for job in jobs for number in _DEPENDENCY.findall(job.dependency or "")}

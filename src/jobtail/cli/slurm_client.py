"""Answers with no daemon: it asks Slurm for what a question needs, and puts the question to a scratch store.

Slurm is asked as the caller, so it hides what it would hide from them. What a failed query leaves unknown is
said in the answer's notices.
"""

import os
import re
import time
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any, cast

from msgspec import structs

from jobtail.api.question import A, Request, ask, name_of
from jobtail.api.sql import Where
from jobtail.api.stored_jobs import HAS_FAILED, is_known, no_such_job, resolve
from jobtail.api.view import View
from jobtail.api.why.choice import newest_named, own_jobs
from jobtail.api.why.cluster import policies_of
from jobtail.api.why.waiting import FOR_NODES
from jobtail.api.why.workflows import find_workflow_run
from jobtail.intake.base import UnavailableError
from jobtail.intake.slurm.lookup import Lookup
from jobtail.intake.slurm.policies import PolicyCollector
from jobtail.model.errors import JobtailError, NotFoundError, SourceError
from jobtail.model.filter import Filter, JobId, read_job_id
from jobtail.model.policy import Scope
from jobtail.model.privacy import PRIVACY_SPACE, SlurmPrivacy
from jobtail.model.records import Job
from jobtail.model.states import END_STATES, RETRIED, UNSUCCESSFUL_ENDS, VANISHED, WAITING_STATES
from jobtail.model.stored import EVIDENCE_SECONDS
from jobtail.model.times import DAY, HOUR
from jobtail.model.viewer import Viewer
from jobtail.model.workflows import step_of

if TYPE_CHECKING:
    from jobtail.api.report import ReportRequest
    from jobtail.api.wait import AwaitedJobs, WaitRequest

_USUAL_PERIOD = 7 * DAY  # where a store would give all that it has
_LOOKS_BACK = (HOUR, DAY, 7 * DAY, 30 * DAY)  # for the latest job of some kind
_FIRST_PAUSE, _LONGEST_PAUSE = 2, 30  # between the polls of `wait`, much as `sbatch --wait` has them
_DEPENDENCY = re.compile(r":(\d+)", re.ASCII)


class _ScratchView(View):
    """It has no folder, and what it holds is fresh."""

    def has_daemon(self) -> bool:
        return True

    def write_error(self) -> None:
        return None


class SlurmClient:
    def __init__(self, viewer: Viewer) -> None:
        self._viewer = viewer
        self._me = [viewer.user] if viewer.user else []
        self._polled: tuple[Collection[str], Collection[str]] = (), ()  # the last poll's users and ids
        self._awaited: set[JobId] = set()
        self._partly_seen: set[str] = set()  # arrays that may have lost tasks before the wait began
        self._pause = _FIRST_PAUSE
        self._remarks: list[str] = []

    @property
    def has_accounts(self) -> bool:
        """False if the last answer lacks the jobs that have left the queue."""
        return not self._lookup.errors.get("sacct")

    def ask(self, request: Request[A]) -> A:
        """Raises SourceError if Slurm gives no answer at all."""
        question, asked = name_of(request), cast(Any, request)
        goes_on_waiting = question == "wait" and self._awaited.issuperset(request.wanted.jobs)
        if not goes_on_waiting:
            self._lookup = Lookup(request.wanted.cluster or os.environ.get("SLURM_CLUSTERS"))
            self._remarks = []
        try:
            if question == "wait":
                return cast(A, self._wait(asked, goes_on_waiting))
            if question == "why":
                self._fill_why(asked.name)
            elif question == "report":
                request = cast(Any, self._fill_report(asked))
            elif question == "job_ids":
                self._poll(self._me)
            else:
                self._fill_list(
                    "attempts" if getattr(request, "attempts", False) else question, request.wanted
                )
            self._check_answered()
            if question in ("jobs", "report", "nodes"):
                self._remark_on_privacy(request.wanted)
            answer: Any = self._answer(request)
            if question == "jobs":
                answer.unknown = [str(self._no_such_job(job)) for job in self._unknown(request.wanted.jobs)]
            return cast(A, answer)
        except JobtailError as error:
            error.notices = () if isinstance(error, SourceError) else tuple(self._notices())
            raise

    def _view(self) -> View:
        return _ScratchView(self._lookup.store, self._viewer, int(time.time()))

    def _check_answered(self) -> None:
        errors = self._lookup.errors
        has_no_accounts = "sacct" not in errors or errors["sacct"]
        # sacct lists nothing, with no error, for a cluster that does not exist.
        if errors["queue"] and (has_no_accounts or "SLURM_CLUSTERS" in str(errors["queue"])):
            raise SourceError(f"Slurm cannot be asked: {errors['queue']}")

    def _no_such_job(self, job: JobId) -> NotFoundError:
        if not self._unknown([JobId(job.id)]):  # it has no such task
            return no_such_job(self._view(), job, None)
        return NotFoundError(
            f"no job {job} is known to Slurm, or shown to you; `jobtail jobs --me` lists yours"
        )

    def _answer(self, request: Request[A]) -> A:
        answer = ask(self._view(), request)
        answer.freshness = structs.replace(answer.freshness, notices=tuple(self._notices()))
        return answer

    def _notices(self) -> Iterator[str]:
        errors = self._lookup.errors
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
        yield from self._remarks

    def _remark_on_privacy(self, wanted: Filter) -> None:
        """Slurm leaves out the jobs that it hides, and gives no sign of it."""
        from jobtail.intake.slurm.privacy import PrivacyCollector

        if wanted.jobs or list(wanted.users) == self._me:
            return
        self._lookup.collect(PrivacyCollector)
        user, scope = self._viewer.user, Scope(frozenset(wanted.users), frozenset(wanted.accounts))
        for privacy in self._view().space(PRIVACY_SPACE, SlurmPrivacy).values():
            if privacy.why_blind(user, scope):
                accounts = ", ".join(privacy.coordinators.get(user or "", ()))
                self._remarks.append(
                    "Slurm's PrivateData hides other users' jobs, so this covers only your own"
                    f"{accounts and f', and those of {accounts}'}."
                )

    def _poll(self, users: Collection[str] = (), job_ids: Collection[str] = ()) -> None:
        self._polled = users, job_ids
        self._lookup.poll_queue(users, job_ids)

    def _stored(self, jobs: Collection[JobId]) -> list[Job]:
        view = self._view()
        where = Where().among("public_id", {named.id for job in jobs for named in resolve(view, job, None)})
        return [stored.entry.job for stored in view.jobs(where.sql, where.values)]

    def _unknown(self, jobs: Collection[JobId]) -> list[JobId]:
        return [job for job in jobs if not is_known(self._view(), job, None)]

    def _find(self, jobs: Collection[JobId]) -> None:
        """The controller looks up one id or one user. For several ids it sends its whole queue."""
        ids = {job.leader or job.id for job in jobs}
        if len(ids) > 1:
            self._poll(self._me, ids)
        if len(ids) == 1 or (self._unknown(jobs) and not self._lookup.errors["queue"]):
            self._poll((), ids)
        self._read_accounts(jobs)
        self._polled = _owners(self._stored(jobs)), ids

    def _read_accounts(self, jobs: Collection[JobId]) -> None:
        """The queue has forgotten a job's earlier attempts, and perhaps some of an array's tasks."""
        whole = {
            job.job_id for job in self._stored(jobs) if not (job.array or job.restarts or job.het_job_id)
        }
        if ids := {job.leader or job.id for job in jobs} - whole:
            self._lookup.read_jobs(ids)

    def _find_dependencies(self, jobs: Collection[JobId]) -> None:
        """A chain is nearly always one user's, so their queue is read once, and not a job at a time."""
        found, asked = self._stored(jobs), set[JobId]()
        if not any(job.dependency for job in found):
            return
        self._poll(_owners(found))
        while new := _dependencies(found) - asked:
            asked |= new
            found = self._stored(new)
        self._read_accounts(asked)
        if self._unknown(asked) and self.has_accounts:
            self._poll()

    def _find_latest(self, until: int, user: str, found: Where, time_column: str, **options: str) -> None:
        """Read further and further back, until the user has a job that passes `found`."""
        read_from = until
        for seconds in _LOOKS_BACK:
            self._lookup.read_ends(until - seconds, read_from, Scope(frozenset([user])), **options)
            read_from = until - seconds
            where = found.also(f"user = ? AND {time_column} >= ?", user, read_from)
            if not self.has_accounts or self._view().jobs(f"{where.sql} LIMIT 1", where.values):
                return

    def _fill_why(self, name: str | None) -> None:
        self._lookup.collect_with_poll(PolicyCollector)  # advice must fit the partition's limits
        try:
            jobs = [read_job_id(name or "")]
        except ValueError:
            jobs = self._choose(name)
        else:
            self._find(jobs)
            if self._unknown(jobs):
                self._check_answered()
                raise self._no_such_job(jobs[0])
        self._find_dependencies(jobs)
        found = self._stored(jobs)
        if short := next((job for job in found if job.cause in ("time_limit", "out_of_memory")), None):
            # The advice on how much to ask for comes from similar jobs.
            similar = Where().also("name = ? AND state = 'COMPLETED'", short.name)
            options = _by_name(short.name or "") | {"state": "CD"}
            self._find_latest(short.end_time or 0, short.user or "", similar, "end_time", **options)
        if (task := next((job for job in found if job.array and job.cause), None)) and self.has_accounts:
            # A later array of the same name may have run the failed tasks again.
            owner, now = Scope(frozenset(_owners([task]))), int(time.time())
            self._lookup.read_ends(task.end_time or now, now, owner, **_by_name(task.name or ""))
        self._read_nodes(found)
        self._read_contention([job for job in found if job.state in WAITING_STATES])

    def _choose(self, name: str | None) -> list[JobId]:
        """Among the caller's own jobs."""
        self._poll(self._me)
        now, user = int(time.time()), self._viewer.user or ""
        if name is None:
            failed = Where().also(HAS_FAILED)
            self._find_latest(now, user, failed, "end_time", state=",".join(sorted(UNSUCCESSFUL_ENDS)))
            chosen, _ = own_jobs(self._view(), None)
        else:
            self._find_latest(now, user, Where().also("name = ?", name), "incarnation", **_by_name(name))
            chosen = newest_named(self._view(), name, None)
            self._find_run(name, [JobId(named.submission.public_id) for named in chosen])
        jobs = [JobId(named.submission.public_id) for named in chosen]
        self._read_accounts(jobs)
        return jobs

    def _find_run(self, name: str, named: list[JobId]) -> None:
        """The name may be that of a workflow's run. Only Snakemake gives it to its jobs."""
        now, own = int(time.time()), Scope(frozenset(self._me))
        if any((step := step_of(job)) and step.run == name for job in self._stored(named)):
            self._lookup.read_ends(now - _LOOKS_BACK[-1], now, own, **_by_name(name))
        elif not named and self.has_accounts:
            self._lookup.read_ends(now - _USUAL_PERIOD, now, own)
            if not find_workflow_run(self._view(), name, None):
                days = _LOOKS_BACK[-1] // DAY
                self._remarks.append(f"With no daemon, a name is sought in your own jobs of {days} days.")

    def _read_nodes(self, jobs: list[Job]) -> None:
        """Advice on memory and waiting must fit the nodes."""
        if any(job.cause == "out_of_memory" or FOR_NODES.match(job.reason or "") for job in jobs):
            from jobtail.intake.slurm.nodes import NodeCollector

            self._lookup.collect(NodeCollector)

    def _read_contention(self, waiting: list[Job]) -> None:
        reasons = " ".join({job.reason or "" for job in waiting})
        if any(job.licenses for job in waiting):
            from jobtail.intake.slurm.licenses import LicenseCollector

            self._lookup.collect(LicenseCollector)
        if re.search("ReqNodeNotAvail|Resources|Priority", reasons):
            from jobtail.intake.slurm.reservations import ReservationCollector

            self._lookup.collect(ReservationCollector)
        if re.search("Priority|Resources", reasons):
            from jobtail.intake.slurm.priorities import PriorityCollector

            self._lookup.collect(PriorityCollector)
        if re.search("Priority|QOSUsageThreshold", reasons):
            from jobtail.intake.slurm.shares import ShareCollector

            self._lookup.collect(ShareCollector)

    def _fill_report(self, request: "ReportRequest") -> "ReportRequest":
        """Gives the request for the period that has been read."""
        from jobtail.api.accounts import account_parents, with_subaccounts
        from jobtail.intake.slurm.accounts import AccountTreeCollector
        from jobtail.intake.slurm.nodes import NodeCollector

        wanted = request.wanted
        self._poll(wanted.users)
        self._lookup.collect(NodeCollector)
        if wanted.accounts or request.by == "account":
            self._lookup.collect(AccountTreeCollector)
        accounts = with_subaccounts(wanted.accounts, account_parents(self._view(), None))
        now = int(time.time())
        until = min(wanted.until or now, now)
        since = until - _USUAL_PERIOD if wanted.since is None else wanted.since
        scope = Scope(frozenset(wanted.users), frozenset(accounts), frozenset(wanted.partitions))
        narrowed = _options(accounts=accounts, partition=wanted.partitions, nodelist=wanted.nodes)
        self._lookup.read_ends(since, until, scope, **narrowed)
        if self.has_accounts:
            self._lookup.read_outages(since, until + 1)
        if until < now:  # those that ran on past the period, without every end since then
            self._lookup.read_ends(until, until + 1, scope, **narrowed, state="R,S")
        if wanted.since is None and self.has_accounts:
            days = _USUAL_PERIOD // DAY
            self._remarks.append(f"With no daemon, this covers {days} days. Choose others with --since.")
        if error := self._lookup.errors.get(AccountTreeCollector.name):
            self._remarks.append(
                f"The tree of accounts is not known, so each has only its own jobs. The error: {error}."
            )
        wanted = structs.replace(wanted, since=since)
        return structs.replace(request, wanted=wanted, is_all_on_record=self.has_accounts)

    def _fill_list(self, question: str, wanted: Filter) -> None:
        """For `jobs`, its `attempts`, and `nodes`."""
        if wanted.stalled:
            self._remarks.append(
                "With no daemon, only the stalls that one look at the queue shows are known."
            )
        if wanted.jobs:
            self._find(wanted.jobs)
            return
        self._poll(wanted.users)
        if question == "nodes":
            from jobtail.intake.slurm.nodes import NodeCollector

            self._lookup.collect(NodeCollector)
            if wanted.at:
                self._lookup.read_outages(wanted.at, wanted.at)
                self._remarks.append(
                    "With no daemon, a node's earlier state is known only if it was out of service."
                )
        is_queued = (
            wanted.states and END_STATES.isdisjoint(wanted.states) and not (wanted.at or wanted.causes)
        )
        if wanted.stalled or (question == "jobs" and is_queued):
            return
        now = int(time.time())
        until, since = min(wanted.until or wanted.at or now, now), wanted.since
        if question == "jobs" and wanted.at:
            since, until = wanted.at, min(wanted.at + DAY, now)
        elif since is None:
            is_recent = question in ("jobs", "attempts") and wanted.until is None
            since = until - (DAY if is_recent else EVIDENCE_SECONDS if question == "nodes" else _USUAL_PERIOD)
            if not is_recent and question != "nodes":
                days = _USUAL_PERIOD // DAY
                self._remarks.append(f"With no daemon, this covers {days} days. Choose others with --since.")
        # For `nodes`, partitions choose the nodes and not the jobs.
        partitions = () if question == "nodes" else wanted.partitions
        scope = Scope(frozenset(wanted.users), frozenset(wanted.accounts), frozenset(partitions))
        narrowed = _options(accounts=wanted.accounts, partition=partitions, nodelist=wanted.nodes)
        if question == "jobs" and wanted.failed and not wanted.causes:
            narrowed["state"] = ",".join(sorted(UNSUCCESSFUL_ENDS))
        self._lookup.read_ends(since, until, scope, **narrowed)
        if question == "jobs" and wanted.at and until < now:  # reading every end since then could take hours
            self._lookup.read_ends(since, since + 1, scope, **narrowed | {"state": "PD,R,S"})
            self._remarks.append(
                "With no daemon, a job that was held then, and for over a day after, may be missing."
            )
        if not self.has_accounts:
            self._remarks.clear()
        elif question == "jobs":  # an array's row speaks of all its tasks
            arrays = self._view().rows("SELECT DISTINCT public_id FROM jobs WHERE tasks IS NOT NULL")
            self._lookup.read_jobs(array_ids=[str(array) for (array,) in arrays])

    def _wait(self, request: "WaitRequest", goes_on: bool) -> "AwaitedJobs":
        """One store lasts for the whole wait, so it remembers the tasks that the queue forgets."""
        from jobtail.api.wait import JobStatus

        jobs, errors = request.wanted.jobs, self._lookup.errors
        if not goes_on:
            self._awaited = set(jobs)
            self._find(jobs)
            self._partly_seen = set() if self.has_accounts else self._old_arrays(jobs)
            self._find_dependencies(jobs)
        elif not request.with_rows:
            time.sleep(min(self._pause, request.hold_seconds))
            self._pause = min(self._pause * 2, _LONGEST_PAUSE)
            self._poll(*self._polled)
            if not isinstance(errors.get("sacct"), UnavailableError):
                self._lookup.read_jobs(self._partly_seen)
                if self.has_accounts:
                    self._partly_seen = set()
        if not goes_on and errors["queue"]:
            # Only the queue can say that an array has no more tasks, or that a job will not run again.
            is_unsure = any(job.array or job.state in RETRIED for job in self._stored(jobs))
            if is_unsure or self._unknown(jobs):
                raise SourceError(f"Slurm cannot be asked: {errors['queue']}")
        if not goes_on and (unknown := self._unknown(jobs)):
            raise self._no_such_job(unknown[0])
        named = Where().among("public_id", [job.id for job in jobs]).also("state = ?", VANISHED)
        for gone in self._view().jobs(f"{named.sql} LIMIT 1", named.values):
            raise JobtailError(
                f"job {gone.entry.public_id} has left the queue, and how it ended is not known"
            )
        progress = self._answer(structs.replace(request, seen=frozenset(jobs)))
        for awaited in progress.jobs:
            if str(awaited.job) in self._partly_seen and set(awaited.statuses.values()) == {
                JobStatus.COMPLETED
            }:
                raise JobtailError(
                    f"the tasks of array {awaited.job} that were still in the queue have completed, but "
                    "others may have left it before the wait began, and how those ended is not known"
                )
        return progress

    def _old_arrays(self, jobs: Collection[JobId]) -> set[str]:
        """The queue keeps a task for MinJobAge after its end, so a younger array is whole."""
        tasks, now = [job for job in self._stored(jobs) if job.array], time.time()
        if not tasks:
            return set()
        self._lookup.collect(PolicyCollector)
        kept = policies_of(self._view(), self._lookup.cluster).ends_kept_seconds
        return {
            task.array.job_id
            for task in tasks
            # A requeue changes the time of submission. A MinJobAge of 0 keeps every end.
            if task.array and kept != 0 and (task.restarts or now - (task.submit_time or 0) >= (kept or 0))
        }


def _owners(jobs: list[Job]) -> set[str]:
    return {job.user for job in jobs if job.user}


def _dependencies(jobs: list[Job]) -> set[JobId]:
    return {JobId(number) for job in jobs for number in _DEPENDENCY.findall(job.dependency or "")}


def _options(**lists: Collection[str]) -> dict[str, str]:
    return {name: ",".join(values) for name, values in lists.items() if values}


def _by_name(name: str) -> dict[str, str]:
    """sacct would take a comma or a quote in a name for a list's."""
    return {"name": name} if re.fullmatch(r"[\w.+-]+", name, re.ASCII) else {}

"""Answers with no daemon, from a scratch store that it fills with what the question needs.

Any question gets the queue and the recent ends that its filter chooses. A few get less, or more, below.
"""

import re
import time
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, cast

from msgspec import structs

from jobtail.api.question import A, Freshness, Request, find_question, name_of
from jobtail.api.sql import Where
from jobtail.api.stored_jobs import HAS_FAILED
from jobtail.api.why.choice import newest_named, own_jobs
from jobtail.api.why.cluster import policies_of
from jobtail.api.why.waiting import FOR_NODES
from jobtail.api.why.workflows import find_workflow_run
from jobtail.cli.slurm_search import LOOKS_BACK, SlurmSearch, owners
from jobtail.intake.base import UnavailableError
from jobtail.intake.slurm.policies import PolicyCollector
from jobtail.model.errors import JobtailError, SourceError
from jobtail.model.filter import Filter, JobId, read_job_id
from jobtail.model.log_paths import SLACK_SECONDS, may_share_log
from jobtail.model.policy import Scope
from jobtail.model.privacy import PRIVACY_SPACE, SlurmPrivacy
from jobtail.model.records import Job
from jobtail.model.states import END_STATES, RETRIED, UNSUCCESSFUL_ENDS, VANISHED, WAITING_STATES
from jobtail.model.stored import EVIDENCE_SECONDS
from jobtail.model.times import DAY
from jobtail.model.viewer import Viewer
from jobtail.model.workflows import step_of
from jobtail.words.resource_limits import LIMIT_REASON

if TYPE_CHECKING:
    from jobtail.api.report import ReportRequest
    from jobtail.api.wait import AwaitedJobs, WaitRequest

_USUAL_PERIOD = 7 * DAY  # where a store would give all that it has
_SHORT_OF = {"time_limit", "out_of_memory"}
_FIRST_PAUSE, _LONGEST_PAUSE = 2, 30  # between the polls of `wait`, much as `sbatch --wait` has them


class SlurmClient:
    def __init__(self, viewer: Viewer) -> None:
        self._viewer = viewer
        self._wait: _Wait | None = None

    @property
    def has_accounting(self) -> bool:
        """False if the last answer lacks the jobs that have left the queue."""
        return self._search.has_accounting

    def ask(self, request: Request[A]) -> A:
        """Raises SourceError if Slurm gives no answer at all."""
        question, asked = name_of(request), cast(Any, request)
        if not (question == "wait" and self._wait and self._wait.jobs.issuperset(request.wanted.jobs)):
            self._search, self._wait = SlurmSearch(self._viewer, request.wanted.cluster), None
        search = self._search
        try:
            if question == "wait":
                self._wait = self._wait or _Wait(search, request.wanted.jobs)
                return cast(A, self._wait.ask(asked))
            if question == "why":
                _fill_why(search, asked.name)
            elif question == "job_ids":
                search.poll(search.me)
            elif question == "report":
                asked = _fill_report(search, asked)
            else:
                _fill_list(
                    search, "attempts" if getattr(request, "attempts", False) else question, asked.wanted
                )
            search.check_answered()
            if question not in ("why", "job_ids"):
                _remark_on_privacy(search, request.wanted)
            answer = _answer(search, asked)
            if question == "jobs":
                answer.unknown = [str(search.no_such_job(job)) for job in search.unknown(request.wanted.jobs)]
            return cast(A, answer)
        except JobtailError as error:
            error.notices = () if isinstance(error, SourceError) else tuple(search.notices())
            raise


def _answer(search: SlurmSearch, request: Request[A]) -> A:
    """The search's notices stand in for those about a daemon and its sources."""
    view = search.view()
    answer: A = view.read(lambda: find_question(name_of(request)).function(view, request))
    answer.freshness = Freshness(view.now, view.now, True, (*search.notices(), *answer.freshness.notices))
    return answer


def _remark_on_privacy(search: SlurmSearch, wanted: Filter) -> None:
    """Slurm leaves out the jobs that it hides, and gives no sign of it."""
    from jobtail.intake.slurm.privacy import PrivacyCollector

    if wanted.jobs or list(wanted.users) == search.me:
        return
    search.lookup.collect(PrivacyCollector)
    user, scope = search.viewer.user, Scope(frozenset(wanted.users), frozenset(wanted.accounts))
    for privacy in search.view().space(PRIVACY_SPACE, SlurmPrivacy).values():
        if privacy.why_blind(user, scope):
            accounts = ", ".join(privacy.coordinators.get(user or "", ()))
            search.remarks.append(
                "Slurm's PrivateData hides other users' jobs, so this covers only your own"
                f"{accounts and f', and those of {accounts}'}."
            )


# `why`


def _fill_why(search: SlurmSearch, name: str | None) -> None:
    search.lookup.collect_with_poll(PolicyCollector)  # advice must fit the partition's limits
    try:
        jobs = [read_job_id(name or "")]
    except ValueError:
        jobs = _choose(search, name)
    else:
        search.find(jobs)
        if search.unknown(jobs):
            search.check_answered()
            unknown = search.no_such_job(jobs[0])
            if not search.unknown([JobId(jobs[0].id)]) or not (jobs := _choose(search, name)):
                raise unknown  # it was no job's name either
    search.find_dependencies(jobs)
    found = search.stored(jobs)
    if short := next((job for job in found if job.cause in _SHORT_OF), None):
        # The advice on how much to ask for comes from similar jobs.
        similar = Where().also("name = ? AND state = 'COMPLETED'", short.name)
        options = _by_name(short.name or "") | {"state": "CD"}
        search.find_latest(short.end_time or 0, short.user or "", similar, "end_time", **options)
    if (task := next((job for job in found if job.array and job.cause), None)) and search.has_accounting:
        # A later array of the same name may have run the failed tasks again.
        owner, now = Scope(frozenset(owners([task]))), int(time.time())
        search.lookup.read_ends(task.end_time or now, now, owner, **_by_name(task.name or ""))
    _read_later_jobs(search, [job for job in found if job.start_time and may_share_log(job)])
    _read_nodes(search, found)
    _read_limits(search, found)
    _read_contention(search, [job for job in found if job.state in WAITING_STATES])


def _choose(search: SlurmSearch, name: str | None) -> list[JobId]:
    """The caller's newest job of that name, or with no name, the jobs that `why` chooses."""
    search.poll(search.me)
    now, user = int(time.time()), search.viewer.user or ""
    if name is None:
        failed = Where().also(HAS_FAILED)
        search.find_latest(now, user, failed, "end_time", state=",".join(sorted(UNSUCCESSFUL_ENDS)))
        chosen, _ = own_jobs(search.view(), None)
    else:
        search.find_latest(now, user, Where().also("name = ?", name), "incarnation", **_by_name(name))
        chosen = newest_named(search.view(), name, None)
        _find_run(search, name, [JobId(named.submission.public_id) for named in chosen])
    jobs = [JobId(named.submission.public_id) for named in chosen]
    search.read_accounting(jobs)
    return jobs


def _find_run(search: SlurmSearch, name: str, named: list[JobId]) -> None:
    """The name may be that of a workflow's run. Only Snakemake gives it to its jobs."""
    now, own = int(time.time()), Scope(frozenset(search.me))
    if any((step := step_of(job)) and step.run == name for job in search.stored(named)):
        search.lookup.read_ends(now - LOOKS_BACK[-1], now, own, **_by_name(name))
    elif not named and search.has_accounting and not name.isdecimal():
        search.lookup.read_ends(now - _USUAL_PERIOD, now, own)
        if not find_workflow_run(search.view(), name, None):
            days = LOOKS_BACK[-1] // DAY
            search.remarks.append(f"With no daemon, a name is sought in your own jobs of {days} days.")


def _read_later_jobs(search: SlurmSearch, jobs: list[Job]) -> None:
    """A log is no evidence if another job has written to it."""
    if jobs:
        search.poll(owners(jobs))
    if jobs and search.has_accounting:
        now = int(time.time())
        since, until = min(job.start_time or now for job in jobs), max(job.end_time or now for job in jobs)
        search.lookup.read_ends(since, until + SLACK_SECONDS, Scope(frozenset(owners(jobs))), state="R")


def _read_nodes(search: SlurmSearch, jobs: list[Job]) -> None:
    """Advice on memory and waiting must fit the nodes."""
    if any(job.cause == "out_of_memory" or FOR_NODES.match(job.reason or "") for job in jobs):
        from jobtail.intake.slurm.nodes import NodeCollector

        search.lookup.collect(NodeCollector)


def _read_limits(search: SlurmSearch, jobs: list[Job]) -> None:
    """Advice on time and memory must fit the QOS and the account, and a wait may be for their limits."""
    causes, reasons = {job.cause for job in jobs}, {job.reason or "" for job in jobs}
    is_limited = causes & _SHORT_OF or any(LIMIT_REASON.fullmatch(reason.lower()) for reason in reasons)
    if is_limited and search.has_accounting:
        from jobtail.intake.slurm.resource_limits import ResourceLimitCollector

        search.lookup.collect(ResourceLimitCollector, Scope(frozenset(owners(jobs))))


def _read_contention(search: SlurmSearch, waiting: list[Job]) -> None:
    reasons = " ".join({job.reason or "" for job in waiting})
    if any(job.licenses for job in waiting):
        from jobtail.intake.slurm.licenses import LicenseCollector

        search.lookup.collect(LicenseCollector)
    if re.search("ReqNodeNotAvail|Resources|Priority", reasons):
        from jobtail.intake.slurm.reservations import ReservationCollector

        search.lookup.collect(ReservationCollector)
    if re.search("Priority|Resources", reasons):
        from jobtail.intake.slurm.priorities import PriorityCollector

        search.lookup.collect(PriorityCollector)
    if re.search("Priority|QOSUsageThreshold", reasons):
        from jobtail.intake.slurm.shares import ShareCollector

        search.lookup.collect(ShareCollector)


# Lists and reports


def _fill_report(search: SlurmSearch, request: "ReportRequest") -> "ReportRequest":
    """Gives the request for the period that has been read."""
    from jobtail.api.accounts import account_parents, with_subaccounts
    from jobtail.intake.slurm.accounts import AccountTreeCollector
    from jobtail.intake.slurm.nodes import NodeCollector

    wanted = request.wanted
    search.poll(wanted.users)
    search.lookup.collect(NodeCollector)
    if wanted.accounts or request.by == "account":
        search.lookup.collect(AccountTreeCollector)
    accounts = with_subaccounts(wanted.accounts, account_parents(search.view(), None))
    now = int(time.time())
    until = min(wanted.until or now, now)
    since = until - _USUAL_PERIOD if wanted.since is None else wanted.since
    scope = Scope(frozenset(wanted.users), frozenset(accounts), frozenset(wanted.partitions))
    narrowed = _options(accounts=accounts, partition=wanted.partitions, nodelist=wanted.nodes)
    search.lookup.read_ends(since, until, scope, **narrowed)
    if search.has_accounting:
        search.lookup.read_outages(since, until + 1)
    if until < now:  # those that ran on past the period, without every end since then
        search.lookup.read_ends(until, until + 1, scope, **narrowed, state="R,S")
    if wanted.since is None and search.has_accounting:
        days = _USUAL_PERIOD // DAY
        search.remarks.append(f"With no daemon, this covers {days} days. Choose others with --since.")
    if error := search.lookup.errors.get(AccountTreeCollector.name):
        search.remarks.append(
            f"The tree of accounts is not known, so each has only its own jobs. The error: {error}."
        )
    wanted = structs.replace(wanted, since=since)
    return structs.replace(request, wanted=wanted, is_all_on_record=search.has_accounting)


def _fill_list(search: SlurmSearch, question: str, wanted: Filter) -> None:
    """Read the queue and the recent ends. `question` is "attempts" for a list of attempts."""
    if wanted.stalled:
        search.remarks.append("With no daemon, only the stalls that one look at the queue shows are known.")
    if wanted.jobs:
        search.find(wanted.jobs)
        return
    search.poll(wanted.users)
    if question == "nodes":
        from jobtail.intake.slurm.nodes import NodeCollector

        search.lookup.collect(NodeCollector)
        if wanted.at:
            search.lookup.read_outages(wanted.at, wanted.at)
            search.remarks.append(
                "With no daemon, a node's earlier state is known only if it was out of service."
            )
    is_queued = wanted.states and END_STATES.isdisjoint(wanted.states) and not (wanted.at or wanted.causes)
    if wanted.stalled or (question == "jobs" and is_queued):
        _complete_arrays(search)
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
            search.remarks.append(f"With no daemon, this covers {days} days. Choose others with --since.")
    # For `nodes`, partitions choose the nodes and not the jobs.
    partitions = () if question == "nodes" else wanted.partitions
    scope = Scope(frozenset(wanted.users), frozenset(wanted.accounts), frozenset(partitions))
    narrowed = _options(accounts=wanted.accounts, partition=partitions, nodelist=wanted.nodes)
    if question == "jobs" and wanted.failed and not wanted.causes:
        narrowed["state"] = ",".join(sorted(UNSUCCESSFUL_ENDS))
    search.lookup.read_ends(since, until, scope, **narrowed)
    if question == "jobs" and wanted.at and until < now:  # reading every end since then could take hours
        search.lookup.read_ends(since, since + 1, scope, **narrowed | {"state": "PD,R,S"})
        search.remarks.append(
            "With no daemon, a job that was held then, and for over a day after, may be missing."
        )
    if not search.has_accounting:
        search.remarks.clear()
    elif question == "jobs":
        _complete_arrays(search)


def _complete_arrays(search: SlurmSearch) -> None:
    """An array's row speaks of all its tasks, and the queue forgets those that have ended."""
    if arrays := search.view().rows("SELECT DISTINCT public_id FROM jobs WHERE tasks IS NOT NULL"):
        search.lookup.read_jobs(array_ids=[str(array) for (array,) in arrays])


def _options(**lists: Collection[str]) -> dict[str, str]:
    return {name: ",".join(values) for name, values in lists.items() if values}


def _by_name(name: str) -> dict[str, str]:
    """sacct would take a comma or a quote in a name for a list's."""
    return {"name": name} if re.fullmatch(r"[\w.+-]+", name, re.ASCII) else {}


# `wait`


class _Wait:
    """One store lasts for the whole wait, so it remembers the tasks that the queue forgets."""

    def __init__(self, search: SlurmSearch, jobs: Collection[JobId]) -> None:
        self.jobs, self._search = set(jobs), search
        self._pause = 0  # before the next poll; the first answer needs none
        search.find(jobs)
        # These arrays may have lost tasks before the wait began.
        self._partly_seen = set() if search.has_accounting else _old_arrays(search, jobs)
        search.find_dependencies(jobs)
        unknown = search.unknown(jobs)
        if error := search.lookup.errors["queue"]:
            # Only the queue can say that an array has no more tasks, or that a job will not run again.
            is_unsure = any(job.array or job.state in RETRIED for job in search.stored(jobs))
            if is_unsure or unknown:
                raise SourceError(f"Slurm cannot be asked: {error}")
        if unknown:
            raise search.no_such_job(unknown[0])

    def ask(self, request: "WaitRequest") -> "AwaitedJobs":
        from jobtail.api.wait import JobStatus

        search, jobs = self._search, request.wanted.jobs
        if not request.with_rows:
            if self._pause:
                time.sleep(min(self._pause, request.hold_seconds))
                self._poll()
            self._pause = min(self._pause * 2, _LONGEST_PAUSE) or _FIRST_PAUSE
        named = Where().among("public_id", [job.id for job in jobs]).also("state = ?", VANISHED)
        for gone in search.view().jobs(f"{named.sql} LIMIT 1", named.values):
            raise JobtailError(
                f"job {gone.entry.public_id} has left the queue, and how it ended is not known"
            )
        answer = _answer(search, structs.replace(request, seen=frozenset(jobs)))
        for awaited in answer.jobs:
            has_completed = set(awaited.statuses.values()) == {JobStatus.COMPLETED}
            if has_completed and str(awaited.job) in self._partly_seen:
                raise JobtailError(
                    f"the tasks of array {awaited.job} that were still in the queue have completed, but "
                    "others may have left it before the wait began, and how those ended is not known"
                )
        return answer

    def _poll(self) -> None:
        search = self._search
        search.lookup.poll_queue(*search.polled)
        if not isinstance(search.lookup.errors.get("sacct"), UnavailableError):
            search.lookup.read_jobs(self._partly_seen)
            if search.has_accounting:
                self._partly_seen = set()


def _old_arrays(search: SlurmSearch, jobs: Collection[JobId]) -> set[str]:
    """The queue keeps a task for MinJobAge after its end, so a younger array is whole."""
    tasks, now = [job for job in search.stored(jobs) if job.array], time.time()
    if not tasks:
        return set()
    search.lookup.collect(PolicyCollector)
    kept = policies_of(search.view(), search.lookup.cluster).ends_kept_seconds
    return {
        task.array.job_id
        for task in tasks
        # A requeue changes the time of submission. A MinJobAge of 0 keeps every end.
        if task.array and kept != 0 and (task.restarts or now - (task.submit_time or 0) >= (kept or 0))
    }

"""Where a command gets its answers. It takes the first of these that there is:

1. The daemon that `--server` or $JOBTAIL_SERVER names.
2. A store that `--state-dir` or `--config` names, or one that the caller may read and a daemon is writing.
3. The site's daemon, through its socket.
4. Slurm itself.

With the last two, the caller's own store still supplies what they no longer have, even if its daemon is down.
"""

import os
import re
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from msgspec import structs

from jobtail.api.client import Client, StoreClient
from jobtail.api.question import A, Request, name_of
from jobtail.api.remote import NoDaemonError, RemoteClient
from jobtail.cli.options import configured_state_dir, daemon_address, named_server
from jobtail.cli.root import loading
from jobtail.model.errors import JobtailError, NotFoundError, RequestError, SourceError, StoreError
from jobtail.model.log_paths import SLACK_SECONDS
from jobtail.model.states import END_STATES
from jobtail.model.viewer import Viewer

if TYPE_CHECKING:
    from jobtail.api.jobs import JobList, JobsRequest
    from jobtail.api.why import Why, WhyRequest
    from jobtail.cli.slurm_client import SlurmClient

RESTART_SECONDS = 15  # the shipped units start a daemon again within 10


class CommandClient:
    """It chooses at the first question, so that a bad option is reported first."""

    def __init__(
        self, user: str | None, server: str | None, config: Path | None, state_dir: Path | None
    ) -> None:
        # No limit is needed: whoever can read a store's file sees it all, and Slurm applies its own rules.
        self._viewer = Viewer.operator(user)
        self._config, self._state_dir, self._server = config, state_dir, named_server(server)
        self._daemon_has_answered = False
        self._keeps_to_store = bool(config or state_dir)

    @cached_property
    def _store(self) -> StoreClient | StoreError:
        try:
            return StoreClient.open(self._state_dir or configured_state_dir(self._config), self._viewer)
        except StoreError as error:
            return error

    @cached_property
    def _daemon(self) -> RemoteClient | None:
        return RemoteClient(daemon_address(self._server, self._config))

    @cached_property
    def _slurm(self) -> "SlurmClient":
        with loading(without="ssl"):  # asyncio only runs Slurm's commands here
            from jobtail.cli.slurm_client import SlurmClient

        return SlurmClient(self._viewer)

    @cached_property
    def _only_store(self) -> Client | None:
        """The store, if nothing else is to be asked."""
        if isinstance(store := self._store, StoreClient):
            return store if self._keeps_to_store or store.view().has_daemon() else None
        if self._state_dir:
            raise store
        return None

    def ask(self, request: Request[A]) -> A:
        if self._server:
            return self._ask_daemon(request)
        if self._only_store:
            answer = self._only_store.ask(request)
            if name_of(request) == "wait" and not (answer.freshness.daemon_running or self._keeps_to_store):
                self._only_store = None  # its daemon has been killed, or ran only once
            if name_of(request) == "why" and not self._keeps_to_store:
                return cast(A, self._with_cluster(cast(Any, request), cast(Any, answer)))
            return answer
        if isinstance(store := self._store, StoreError):
            return self._ask_live(request)
        try:
            answer = self._ask_live(request)
        except (NoDaemonError, NotFoundError, RequestError, SourceError) as error:
            try:
                answer = store.ask(request)
            except JobtailError:
                if isinstance(error, NoDaemonError | SourceError):
                    raise
                raise error from None
            if name_of(request) in ("wait", "events"):  # their next request depends on this answer
                self._only_store, self._keeps_to_store = store, True
            return answer
        with suppress(JobtailError):
            return self._filled_in(store, request, answer)
        return answer

    def _ask_daemon(self, request: Request[A]) -> A:
        """Once the daemon has answered, it is retried for long enough to outlast a restart."""
        deadline = None
        while True:
            assert self._daemon is not None
            self._daemon.timeout = 120 + getattr(request, "hold_seconds", 0)
            try:
                answer = self._daemon.ask(request)
            except NoDaemonError:
                deadline = deadline or time.monotonic() + RESTART_SECONDS
                if not self._daemon_has_answered or time.monotonic() > deadline:
                    raise
                time.sleep(1)
            else:
                self._daemon_has_answered = True
                return answer

    def _ask_live(self, request: Request[A]) -> A:
        """The site's daemon, or else Slurm."""
        if self._daemon:
            try:
                return self._ask_daemon(request)
            except NoDaemonError:
                if self._daemon_has_answered and not request.works_without_daemon:
                    raise
                self._daemon = None
        no_store = f"{self._store}" if isinstance(self._store, StoreError) else ""
        if self._config or not request.works_without_daemon:
            raise NoDaemonError(no_store)
        if not any(os.access(f"{folder}/squeue", os.X_OK) for folder in os.get_exec_path()):
            raise NoDaemonError(f"{no_store} Slurm cannot be asked either, as squeue is not on PATH.")
        try:
            return self._slurm.ask(request)
        except SourceError as error:
            raise SourceError(f"no daemon answers, and {error}") from None

    def _filled_in(self, store: StoreClient, request: Request[A], answer: A) -> A:
        """Adds to a live answer what only the caller's store has, or gives the store's answer instead."""
        question, found = name_of(request), cast(Any, answer)
        if question == "why":
            return cast(A, self._why_filled_in(store, cast(Any, request), found))
        if question == "jobs" and request.wanted.stalled and not self._daemon:  # only a daemon detects stalls
            return store.ask(request)
        was_watched = request.wanted.at and request.wanted.at <= store.view().written_at()
        if was_watched and not self._daemon and (question == "nodes" or not self._slurm.has_accounting):
            return store.ask(request)
        if question == "jobs":
            return cast(A, _with_stored_jobs(cast(Any, request), found, cast(Any, store.ask(request))))
        if question == "report" and not (self._daemon or self._slurm.has_accounting):
            return store.ask(request)
        return answer

    def _with_cluster(self, request: "WhyRequest", stored: "Why") -> "Why":
        """One's own daemon follows neither the nodes nor others' jobs, which a wait or a size depends on."""
        if any(one.explanation.lacks_nodes for one in stored.subjects):
            with suppress(JobtailError):
                live = self._ask_live(request)
                headlines = [[one.explanation.lines[0] for one in why.subjects] for why in (live, stored)]
                return live if headlines[0] == headlines[1] else stored
        return stored

    def _why_filled_in(self, store: StoreClient, request: "WhyRequest", live: "Why") -> "Why":
        """The store may have a failure that Slurm has forgotten, or know that a running job hangs."""
        from jobtail.api.why.choice import LATEST_FAILURE

        with_rows = structs.replace(request, with_rows=True)
        stored, seen_until = store.ask(with_rows), store.view().written_at() - SLACK_SECONDS
        failure = _failure(live)
        if failure and failure == _failure(stored) and failure[1] < seen_until and not self._daemon:
            # Accounting lacks its whole exit status, its log's path and its stalls.
            return structs.replace(live, subjects=store.ask(request).subjects)
        if live.choice and live.choice.startswith(LATEST_FAILURE):
            return live
        if stored.choice and stored.choice.startswith(LATEST_FAILURE):
            return store.ask(request)

        def states(why: "Why") -> list[tuple[str, str, str | None]]:
            return [(one.job.job_id, one.job.state, one.job.start_time) for one in why.subjects if one.job]

        is_stalled = not self._daemon and any(one.job and one.job.stall for one in stored.subjects)
        return (
            store.ask(request) if is_stalled and states(stored) == states(self._ask_live(with_rows)) else live
        )


def _failure(why: "Why") -> tuple[str, int] | None:
    """The id and the end of the one job that this is about, if that failed or ran out of time."""
    job = why.subjects[0].explanation.log_of if len(why.subjects) == 1 else None
    is_failure = job and job.state in ("FAILED", "TIMEOUT") and not why.subjects[0].explanation.parts
    return (job.job_id, job.end_time) if job and is_failure and job.end_time else None


def _with_stored_jobs(request: "JobsRequest", live: "JobList", stored: "JobList") -> "JobList":
    """A stored job that had not ended is left out unless it was named, as its state is old."""

    def number(text: str) -> int:
        return int(re.findall(r"\d+", text)[0])

    listed = {number(row.job_id) for row in live.rows}
    added = [row for row in stored.rows if number(row.job_id) not in listed]
    if not (added := [row for row in added if request.wanted.jobs or row.state in END_STATES]):
        return live
    rows = sorted(live.rows + added, key=lambda row: number(row.job_id), reverse=request.sort[0] == "-")
    if (field := request.sort.removeprefix("-")) != "job_id":
        known = [row for row in rows if getattr(row, field) is not None]
        known.sort(key=lambda row: getattr(row, field), reverse=request.sort[0] == "-")
        rows = known + [row for row in rows if getattr(row, field) is None]
    live.rows, listed = rows[: request.limit], {number(row.job_id) for row in added}
    live.more |= stored.more or len(live.rows) < len(rows)
    live.unknown = [complaint for complaint in live.unknown if number(complaint) not in listed]
    live.freshness = structs.replace(
        live.freshness, notices=live.freshness.notices + stored.freshness.notices
    )
    return live

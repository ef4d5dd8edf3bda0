"""Polls a Slurm controller: one job query a poll, with nodes, accounting and progress at their own pace."""

import secrets
import time
from collections.abc import Awaitable, Callable
from functools import partial

import structlog

from jobtail.config import SlurmSettings
from jobtail.formats.items import ForgedError, Problem
from jobtail.formats.slurm.live_queue import QueueReader, ScontrolReader, SqueueReader
from jobtail.formats.slurm.node_text import parse_nodes
from jobtail.formats.zones import Zone
from jobtail.model.errors import SourceError
from jobtail.model.limits import QUEUE_REPLY_BYTES
from jobtail.model.records import Job
from jobtail.model.times import HOUR, MINUTE
from jobtail.pipeline.intake import Intake
from jobtail.pipeline.slurm_poll import SlurmPoll
from jobtail.sources.accounting import Accounting
from jobtail.sources.base import Source
from jobtail.sources.command import Commands
from jobtail.sources.machine import machine_zone
from jobtail.sources.progress import ProgressProbe
from jobtail.tracking.snapshot import Snapshot

# One job with an odd name must not be able to double the load on the controller.
_POLLS_ON_SQUEUE = 100
_SLOW_PACE = 10  # polls between sweeps of accounting, and between measurements of progress
_LONGEST_SWEEP = 6 * HOUR
_ACCOUNTING_LAG = 2 * MINUTE
_CANCELLER_TIMEOUT = 5
log = structlog.get_logger()


class SlurmSource(Source):
    def __init__(self, settings: SlurmSettings, intake: Intake) -> None:
        super().__init__(settings.origin, settings.interval, intake)
        self._settings = settings
        environment = {"SLURM_BITSTR_LEN": "0", **dict(settings.environment)}
        self._commands = Commands(settings.command_prefix, environment, settings.timeout, self.thread)
        self._accounting = Accounting(self._commands, settings, self.thread)
        self._progress = ProgressProbe(self._commands, settings, intake)
        self._zone: Zone = machine_zone()
        self._lasting_secret = secrets.token_hex(8)
        self._polls_on_squeue = 0
        self._next: dict[str, float] = {}
        self._warned_of_wrapper = False
        self.query_errors: dict[str, str | None] = {}

    async def poll(self) -> bool:
        follows_gap = self.is_first or self.failures > 0
        poll, cancelled = await self._read_queue()
        self.taken_in()
        if cancelled and self._settings.accounting and not self.query_errors.get("sacct"):
            accounts = await self._ask_accounting(
                partial(self._accounting.by_id, cancelled, _CANCELLER_TIMEOUT)
            )
            await self.intake.run(poll.name_cancellers, accounts or [])
        while await self.intake.run(poll.apply_some):
            pass
        await self._account(poll, await self.intake.run(poll.close), follows_gap)
        settings = self._settings
        wants_nodes = settings.nodes and self._is_due("nodes", settings.node_interval or self.interval)
        wants_progress = self._is_due("sstat", settings.progress_interval or self._progress_pace())
        if wants_nodes or wants_progress:  # they may be slow, and the jobs' news should not wait for them
            await self.intake.run(self._publish)
        if wants_nodes:
            await self._side_query("nodes", self._poll_nodes)
        if wants_progress:
            await self._side_query("sstat", self._progress.measure)
        return True

    def _publish(self) -> None:
        pipeline = self.intake.pipeline
        pipeline.tracker.health.succeeded(self.origin, pipeline.tick())
        pipeline.commit()

    def _progress_pace(self) -> float:
        limits = self.intake.pipeline.tracker.limits
        thirds = [limit / 3 for limit in (limits.no_progress, limits.no_output) if limit]
        return min([_SLOW_PACE * self.interval, *thirds])

    def _is_due(self, query: str, interval: float) -> bool:
        now = time.monotonic()
        if now < self._next.get(query, 0):
            return False
        self._next[query] = now + interval - self.interval / 2
        return True

    async def _read_queue(self) -> tuple[SlurmPoll, list[str]]:
        if self._settings.kind == "scontrol" and not self._polls_on_squeue:
            try:
                return await self._read_with("scontrol")
            except ForgedError as error:
                self._polls_on_squeue = _POLLS_ON_SQUEUE
                problem = Problem("forged", f"{error}; asking squeue for the next {_POLLS_ON_SQUEUE} polls")
                await self.intake.run(self.intake.pipeline.reject, self.origin, "scontrol", problem)
        polls_left, self._polls_on_squeue = max(0, self._polls_on_squeue - 1), 0
        answer = await self._read_with("squeue")
        self._polls_on_squeue = polls_left
        return answer

    async def _read_with(self, program: str) -> tuple[SlurmPoll, list[str]]:
        pipeline = self.intake.pipeline
        poll = await self.intake.run(SlurmPoll, pipeline, self.origin)
        secret, with_paths = secrets.token_hex(8), pipeline.tracker.limits.no_output is not None
        reader: QueueReader
        if program == "scontrol":
            # Behind a prefix the secret is among the arguments, which anyone on the node can read.
            is_fresh = bool(self._settings.command_prefix)
            secret = secret if is_fresh else self._lasting_secret
            reader = ScontrolReader(secret, poll.changed, self._zone, poll.started, with_paths, is_fresh)
        else:
            reader = SqueueReader(secret, poll.changed, poll.started, with_paths, self.origin.scope.users)
        complaints = await self._commands.stream(
            [program, *reader.arguments],
            reader.environment,
            lambda chunk: self.intake.run(poll.feed, reader, chunk),
            QUEUE_REPLY_BYTES,
        )
        # An empty queue prints nothing, so an error with exit 0 must not pass for one.
        for sign in ("slurm_load_jobs error", "Invalid user", "Unable to contact"):
            if sign in complaints:
                raise SourceError(f"{program} exited 0, but said: {sign}")
        cancelled = await self.intake.run(poll.accept, reader, self.is_first, self.clock_step())
        if isinstance(reader, ScontrolReader) and reader.unmarked and not self._warned_of_wrapper:
            self._warned_of_wrapper = True
            mend = "scontrol ignores SLURM_TIME_FORMAT; put Slurm's own on PATH, ahead of any wrapper"
            log.warning("records_not_authenticated", source=self.origin.name, mend=mend)
        return poll, cancelled

    async def _account(self, poll: SlurmPoll, missing: list[str], follows_gap: bool) -> None:
        """Ask how the missing jobs ended, and now and then for the ends of jobs that no poll saw."""
        settings, health = self._settings, self.intake.pipeline.tracker.health
        swept: list[Job] | None = None
        doubtful: list[str] = []
        since = until = poll.started
        pace = settings.accounting_interval or _SLOW_PACE * self.interval
        if settings.accounting and (self._is_due("sacct", pace) or follows_gap):
            since = await self.intake.run(self._accounted_until, poll.started)
            until = min(since + _LONGEST_SWEEP, poll.started)
            if (
                swept := await self._ask_accounting(partial(self._accounting.ended_in, since, until))
            ) is not None:
                swept, doubtful = poll.unheard_of(swept)
        asked: list[Job] | None = [] if settings.accounting else None
        if settings.accounting and (missing or doubtful):
            asked = await self._ask_accounting(partial(self._accounting.by_id, [*missing, *doubtful]))
        accounts = {job.job_id: job for job in (*(swept or ()), *(asked or ()))}
        await self.intake.run(
            poll.settle, list(accounts.values()), asked is not None or not settings.accounting
        )
        if swept is not None and asked is not None:
            reached = max(since, until - _ACCOUNTING_LAG)
            await self.intake.run(lambda: setattr(health.edit(self.origin), "accounted_until", reached))
            if until < poll.started:
                del self._next["sacct"]  # a long absence is made up a piece at each poll

    def _accounted_until(self, now: int) -> int:
        """What ended before jobtail first ran is not its news."""
        health = self.intake.pipeline.tracker.health.edit(self.origin)
        health.accounted_until = health.accounted_until or now
        return health.accounted_until

    async def _ask_accounting(self, query: Callable[[], Awaitable[list[Job]]]) -> list[Job] | None:
        try:
            accounts = await query()
        except SourceError as error:
            await self._note_query("sacct", str(error))
            return None
        await self._note_query("sacct", None)
        return accounts

    async def _side_query(self, query: str, ask: Callable[[], Awaitable[None]]) -> None:
        """The jobs have been seen, so a failure here is not the source's."""
        try:
            await ask()
        except (SourceError, ValueError) as error:
            await self._note_query(query, str(error))
        else:
            await self._note_query(query, None)

    async def _note_query(self, query: str, error: str | None) -> None:
        if query in self.query_errors and bool(error) == bool(self.query_errors[query]):
            return
        self.query_errors[query] = error
        if error:
            log.warning("query_failed", source=self.origin.name, query=query, error=error)

        def note() -> None:
            health = self.intake.pipeline.tracker.health.edit(self.origin)
            health.queries[query] = not error
            if query == "sacct" and (not error or "disabled" in error or "cannot run" in error):
                health.accounting_works = not error

        await self.intake.run(note)

    async def _poll_nodes(self) -> None:
        reply = await self._commands.output(
            ["scontrol", "--all", "show", "node"], {"SLURM_TIME_FORMAT": "%s"}
        )
        pipeline = self.intake.pipeline

        def take() -> None:
            snapshot = Snapshot(self.origin, self.origin.name, pipeline.tick())
            if nodes := parse_nodes(reply, snapshot.time):
                pipeline.tracker.cluster(self.origin.cluster).observe_nodes(nodes, snapshot, is_whole=True)

        await self.intake.run(take)

    def close(self) -> None:
        self._progress.close()
        super().close()

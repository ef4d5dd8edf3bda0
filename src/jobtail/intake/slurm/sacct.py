"""Asks sacct, which loads the accounting database and not the controller.

A window of time, or an array, is asked for without steps, and only finds jobs. Those of which there is more
to learn are then asked for by id, in batches, with every attempt and its steps.

Before 25.11, sacct's text takes 128 off a high exit status. From 23.02 its JSON has the whole status, but is
far heavier, so it is asked only for the failed jobs whose status no queue has shown.
"""

import asyncio
import os
import pwd
import re
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress

from jobtail.config import SlurmSettings
from jobtail.formats.slurm.accounting import SACCT_LAYOUTS, SacctReply, parse_sacct, take_whole_exit_codes
from jobtail.formats.slurm.values import release
from jobtail.intake.base import Tools
from jobtail.intake.commands import CommandTimeoutError
from jobtail.intake.slurm.clients import UserSelection, other_cluster
from jobtail.model.attempts import AccountingQuery
from jobtail.model.causes import other_reading
from jobtail.model.errors import SourceError
from jobtail.model.limits import REPLY_BYTES
from jobtail.model.text import printable
from jobtail.threads import SerialExecutor

_MOST_IDS, _FEWEST_IDS = 1000, 10  # in one call
# Without a list of states, jobs cancelled before they were eligible are left out.
_ENDS = "CA,CD,F,TO,NF,PR,OOM,DL,BF,RQ"
_NAME_LOOKUP_SECONDS = 1
# sacct takes "now" through local time, in which an hour repeats when summer time ends.
_ENVIRONMENT = {"TZ": "UTC0", "SACCT_LOCAL": "1"}
_TOO_MUCH = re.compile(r"Too wide|exceeds size limit|printed over|died of signal")
_ERROR_WITH_EXIT_0 = re.compile(r"(?m)^.*(?:Too wide|Invalid user|Problem talking to the database).*$")


class TooMuchError(SourceError):
    """sacct refused the question, or its answer was too large. A smaller one may do."""


class Sacct:
    def __init__(self, settings: SlurmSettings, tools: Tools) -> None:
        self._settings, self._commands, self._thread = settings, tools.commands, tools.thread
        self._selection = UserSelection(settings)
        self._ids_per_call = _MOST_IDS
        self._layout = SACCT_LAYOUTS[0]
        self._release: tuple[int, int] | None = None
        self.window_options: dict[str, str] = {}  # sacct's own, to narrow `ended_in`
        self._names: dict[str, str] = {}  # by uid; only self._thread uses it
        self._directory = SerialExecutor(f"users of {settings.origin.name}")

    def close(self) -> None:
        self._directory.shutdown()

    async def ended_in(self, since: int, until: int) -> SacctReply:
        # Relative times mean the same on a host with another clock.
        now, users = int(time.time()), self._selection.users
        whose = f"--user={','.join(sorted(users))}" if users else "--allusers"
        window = [f"--starttime=now-{max(now - since, 0) + 1}", f"--endtime=now-{max(now - until - 1, 0)}"]
        options = [f"--{name}={value}" for name, value in ({"state": _ENDS} | self.window_options).items()]
        try:
            return await self._ask(["--allocations", whose, *options, *window])
        except SourceError as error:
            if self._selection.is_refused(str(error)):
                return await self.ended_in(since, until)
            raise

    def of_arrays(self, question: AccountingQuery, timeout: float | None = None) -> AsyncIterator[SacctReply]:
        return self._by_id(question.arrays, ["--allocations"], timeout)

    async def of_jobs(
        self, question: AccountingQuery, timeout: float | None = None
    ) -> AsyncIterator[SacctReply]:
        async for reply in self._by_id(question.jobs, [], timeout):
            await self._complete_exit_codes(reply, question, timeout)
            yield reply
        if question.cron_jobs:  # one id stands for every run that it has ever had
            age = max(int(time.time()) - min(question.cron_jobs.values()), 0) + 1
            async for reply in self._by_id(question.cron_jobs, [f"--starttime=now-{age}"], timeout):
                await self._complete_exit_codes(reply, question, timeout, f"--starttime=now-{age}")
                yield reply

    async def _by_id(
        self, job_ids: Iterable[str], options: list[str], timeout: float | None
    ) -> AsyncIterator[SacctReply]:
        ids, size = sorted(job_ids, key=lambda job_id: (len(job_id), job_id)), self._ids_per_call
        batches = [(ids[start : start + size], options) for start in reversed(range(0, len(ids), size))]
        while batches:
            batch, options = batches.pop()
            try:
                reply = await self._ask([*options, f"--jobs={','.join(batch)}"], timeout)
            except CommandTimeoutError:
                self._ids_per_call = max(len(batch) // 4, _FEWEST_IDS)
                raise
            except TooMuchError:
                if half := len(batch) // 2:
                    batches += [(batch[half:], options), (batch[:half], options)]
                elif "--allocations" in options:
                    raise
                else:  # one job has more steps than a reply may hold
                    batches.append((batch, [*options, "--allocations"]))
            else:
                self._ids_per_call = min(self._ids_per_call * 2, _MOST_IDS)
                yield reply

    async def _ask(self, selection: list[str], timeout: float | None = None) -> SacctReply:
        secret, layout = os.urandom(8).hex(), self._layout
        command = self._command("--noheader", "--parsable2", "--noconvert", f"--format={layout}", *selection)
        environment = _ENVIRONMENT | {"SLURM_TIME_FORMAT": f"%s@{secret}"}
        chunks: list[bytes] = []
        try:
            complaints = await self._commands.stream(
                command, environment, chunks.append, REPLY_BYTES, timeout
            )
            if complaint := _ERROR_WITH_EXIT_0.search(complaints):
                raise SourceError(f"sacct exited 0, but said: {printable(complaint[0][-300:])}")
        except SourceError as error:
            if "Invalid field requested" in str(error) and layout != SACCT_LAYOUTS[-1]:
                self._layout = SACCT_LAYOUTS[SACCT_LAYOUTS.index(layout) + 1]
                return await self._ask(selection, timeout)
            raise TooMuchError(str(error)) if _TOO_MUCH.search(str(error)) else error from None
        reply = await self._thread.run(parse_sacct, b"".join(chunks), secret, self._names)
        await self._name_cancellers(reply)
        return reply

    async def _complete_exit_codes(
        self, reply: SacctReply, question: AccountingQuery, timeout: float | None, *options: str
    ) -> None:
        """If this fails, the statuses keep their two readings."""
        jobs = [
            row.job
            for rows in reply.jobs.values()
            for row in rows
            if row.job.job_id not in question.known_exits
        ]
        if not (doubtful := [job for job in jobs if job.node_list and other_reading(job)]):
            return
        with suppress(SourceError, ValueError):
            if self._release is None:
                self._release = release(
                    (await self._commands.output(["sacct", "--version"], {}, timeout)).decode()
                )
            if self._release >= (25, 11):
                for job in doubtful:
                    job.exit_may_be_cut = False
            elif self._release >= (23, 2):
                ids = dict.fromkeys(
                    f"{j.array.job_id}_{j.array.tasks}" if j.array else j.job_id for j in doubtful
                )
                command = self._command("--json", "--allocations", *options, f"--jobs={','.join(ids)}")
                document = await self._commands.output(command, _ENVIRONMENT, timeout)
                await self._thread.run(take_whole_exit_codes, document, doubtful)

    def _command(self, *options: str) -> list[str]:
        """Unlike the other tools, sacct does not read SLURM_CLUSTERS."""
        cluster = other_cluster(self._settings)
        return ["sacct", "--duplicates", *([f"--clusters={cluster}"] if cluster else []), *options]

    async def _name_cancellers(self, reply: SacctReply) -> None:
        """sacct gives a uid. Behind a command prefix it is another host's, so only root's is certain."""
        jobs = [row.job for rows in reply.jobs.values() for row in rows if row.job.cancelled_by]
        uids = {job.cancelled_by or "" for job in jobs if job.cancelled_by != job.user}
        uids = {uid for uid in uids if uid == "0" or (uid.isdecimal() and not self._settings.command_prefix)}
        if not uids:
            return
        # A lookup that hangs is left behind. It touches no job, so it cannot change one that has been taken.
        with suppress(TimeoutError):
            async with asyncio.timeout(_NAME_LOOKUP_SECONDS):
                names = await self._directory.run(_look_up, uids)
            for job in jobs:
                if job.cancelled_by in names:
                    job.cancelled_by, job.canceller_may_be_owner = names[job.cancelled_by], False


def _look_up(uids: set[str]) -> dict[str, str]:
    names = {}
    for uid in uids:
        with suppress(KeyError, OverflowError):
            names[uid] = pwd.getpwuid(int(uid)).pw_name
    return names

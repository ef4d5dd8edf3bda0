"""Asks sacct, which loads the accounting database and not the controller."""

import asyncio
import pwd
import secrets
import time
from contextlib import suppress

from jobtail.collectors.commands import Commands
from jobtail.config import SlurmSettings
from jobtail.formats.slurm.accounting import SACCT_FIELDS, parse_sacct
from jobtail.model.records import Job
from jobtail.threads import SerialExecutor

_IDS_PER_CALL = 1000
# Without a list of states, jobs cancelled before they were eligible are left out.
_ENDS = "CA,CD,F,TO,NF,PR,OOM,DL,BF,RQ"
_NAME_LOOKUP_SECONDS = 2


class Sacct:
    def __init__(self, commands: Commands, settings: SlurmSettings, thread: SerialExecutor) -> None:
        self._commands, self._settings, self._thread = commands, settings, thread

    async def by_id(self, job_ids: list[str], timeout: float | None = None) -> list[Job]:
        jobs = []
        for start in range(0, len(job_ids), _IDS_PER_CALL):
            jobs += await self._ask([f"--jobs={','.join(job_ids[start : start + _IDS_PER_CALL])}"], timeout)
        return jobs

    async def ended_in(self, since: int, until: int) -> list[Job]:
        # Relative times mean the same in any zone, and on a host with another clock.
        now, users = int(time.time()), self._settings.origin.scope.users
        whose = f"--user={','.join(sorted(users))}" if users else "--allusers"
        window = [f"--starttime=now-{max(now - since, 0) + 1}", f"--endtime=now-{max(now - until - 1, 0)}"]
        return await self._ask([whose, f"--state={_ENDS}", *window], None)

    async def _ask(self, selection: list[str], timeout: float | None) -> list[Job]:
        secret = secrets.token_hex(8)
        command = [
            "sacct",
            "--allocations",
            "--duplicates",
            "--noheader",
            "--parsable2",
            f"--format={SACCT_FIELDS}",
        ]
        reply = await self._commands.output(
            [*command, *selection], {"SLURM_TIME_FORMAT": f"%s@{secret}"}, timeout
        )
        jobs = await self._thread.run(parse_sacct, reply, secret)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._thread.run(self._name_cancellers, jobs), _NAME_LOOKUP_SECONDS)
        return jobs

    def _name_cancellers(self, jobs: list[Job]) -> None:
        """sacct gives a uid. Behind a command prefix it is another host's, so only root's is certain."""
        for job in jobs:
            uid = job.cancelled_by
            if (
                uid
                and uid != job.user
                and uid.isdecimal()
                and (uid == "0" or not self._settings.command_prefix)
            ):
                with suppress(KeyError, OverflowError):
                    job.cancelled_by = pwd.getpwuid(int(uid)).pw_name

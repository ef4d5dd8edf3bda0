"""What Slurm's collectors share: which cluster and users they ask for, and queries that a site may forbid."""

import re
import time
from collections.abc import Callable
from typing import TypeVar

from jobtail.config import SlurmSettings
from jobtail.intake.base import Tools, UnavailableError
from jobtail.intake.log import log
from jobtail.model.errors import SourceError
from jobtail.model.text import printable
from jobtail.model.times import HOUR

T = TypeVar("T")
_UNKNOWN_USER = re.compile(r"Invalid user(?: id)?: (\S+)")


async def ask(tools: Tools, *command: str) -> bytes:
    """The reply, with its times in Unix seconds."""
    try:
        return await tools.commands.output(list(command), {"SLURM_TIME_FORMAT": "%s"})
    except SourceError as error:
        message, program = str(error), command[0]
        if "Access/permission denied" in message:
            raise UnavailableError(f"{message}; PrivateData in slurm.conf hides it from this user") from None
        # Behind a prefix, 127 is the far side's way to say that there is no such program.
        if message.startswith((f"cannot run {program}: No such file", f"{program} exited 127")):
            raise UnavailableError(message) from None
        raise


async def ask_and_read(tools: Tools, parse: Callable[[bytes], T], *command: str) -> T:
    reply = await ask(tools, *command)
    try:
        return await tools.thread.run(parse, reply)
    except ValueError as error:
        raise SourceError(f"cannot read the reply of {command[0]}: {error}") from None


def other_cluster(settings: SlurmSettings) -> str | None:
    """The cluster that SLURM_CLUSTERS steers this source to."""
    name = dict(settings.environment).get("SLURM_CLUSTERS")
    if name and ("," in name or name.lower() == "all"):
        raise SourceError(
            f"SLURM_CLUSTERS={name} mixes the job ids of several clusters; give each its own source"
        )
    return name or None


class UserSelection:
    """Slurm refuses a list of users that has an unknown name, such as that of a removed account.

    Everyone's jobs are then asked for, and filtered here. Leaving the name out would make its jobs vanish
    whenever the directory of users is briefly away.
    """

    def __init__(self, settings: SlurmSettings) -> None:
        self._source, self._users = settings.origin.name, settings.origin.scope.users
        self._refused_until = 0.0
        self._named: set[str] = set()

    @property
    def users(self) -> frozenset[str]:
        """The users to ask Slurm for. The set is empty if everyone's jobs are to be asked for."""
        return self._users if time.monotonic() >= self._refused_until else frozenset()

    def is_refused(self, complaints: str) -> bool:
        """If Slurm has just refused the list, say so, and leave it out for a while."""
        unknown = self.users.intersection(_UNKNOWN_USER.findall(complaints))
        if not unknown:
            return False
        names = printable(", ".join(sorted(unknown)))
        if unknown == self._users:
            raise SourceError(f"Slurm knows no user {names}; correct `users`")
        if not unknown <= self._named:
            log.warning("unknown_user", source=self._source, user=names, fix="take it out of `users`")
        self._named |= unknown
        self._refused_until = time.monotonic() + HOUR
        return True

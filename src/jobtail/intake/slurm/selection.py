"""Whose jobs, and which cluster's, a source asks Slurm for."""

import re
import time

import structlog

from jobtail.config import SlurmSettings
from jobtail.model.errors import SourceError
from jobtail.model.text import printable
from jobtail.model.times import HOUR

_UNKNOWN_USER = re.compile(r"Invalid user(?: id)?: (\S+)")
log = structlog.get_logger()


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
        """Empty for everyone."""
        return self._users if time.monotonic() >= self._refused_until else frozenset()

    def is_refused(self, complaints: str) -> bool:
        """If Slurm has just refused the list, say so, and leave it out for a while."""
        unknown = self.users.intersection(_UNKNOWN_USER.findall(complaints))
        if not unknown:
            return False
        names = printable(", ".join(sorted(unknown)))
        if unknown == self._users:
            raise SourceError(f"Slurm knows no user {names}; mend `users`")
        if not unknown <= self._named:
            log.warning("unknown_user", source=self._source, user=names, mend="take it out of `users`")
        self._named |= unknown
        self._refused_until = time.monotonic() + HOUR
        return True

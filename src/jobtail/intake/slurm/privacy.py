"""Asks Slurm what it hides, and who its operators and coordinators are."""

import asyncio
import os
import re
from contextlib import suppress

from msgspec import structs

from jobtail.config import SlurmSettings
from jobtail.host.users import user_name
from jobtail.intake.base import SLURM_KINDS, Collector, CollectorResult, UnavailableError
from jobtail.intake.log import log
from jobtail.intake.slurm.clients import ask
from jobtail.model.errors import SourceError
from jobtail.model.policy import Origin, StallLimits
from jobtail.model.privacy import PRIVACY_SPACE, SlurmPrivacy
from jobtail.threads import in_own_thread
from jobtail.tracking.tables import Table
from jobtail.tracking.tracker import Tracker

_USERS = ("sacctmgr", "-nP", "show", "user", "withcoord", "format=user,adminlevel,coordinators")
_LOOKUP_SECONDS = 5


def privacy_table(tracker: Tracker) -> Table[SlurmPrivacy]:
    return tracker.work.table(PRIVACY_SPACE, SlurmPrivacy)


class PrivacyCollector(Collector[SlurmSettings]):
    name = "privacy"
    kinds = SLURM_KINDS
    without_it = "users will see only their own jobs"
    _has_warned = False
    _asked_as: str | None = None

    @classmethod
    def interval(cls, settings: SlurmSettings, limits: StallLimits) -> float | None:
        return max(10 * settings.interval, 2)

    async def collect(self) -> CollectorResult:
        config = await self._text("scontrol", "show", "config")
        if not _setting(config, "PrivateData"):
            raise SourceError("`scontrol show config` does not show PrivateData")
        munge_socket = re.search(r"socket=(/[^\s,]+)", _setting(config, "AuthInfo"))
        slurm_user = _setting(config, "SlurmUser").partition("(")[0]
        self._asked_as = self._asked_as or await self._own_user()
        privacy = SlurmPrivacy(
            _private_data(config),
            operators=frozenset(("root", slurm_user)),
            munge_socket=munge_socket[1] if munge_socket and not self.settings.command_prefix else None,
            asked_as=self._asked_as,
            slurm_user=slurm_user,
        )
        gate, source = self.tools.gate, self.origin.name
        if "slurmdbd" in _setting(config, "AccountingStorageType"):
            former = await gate.call(lambda pipeline: privacy_table(pipeline.tracker).live.get(source))
            try:
                privacy = await self._with_accounting(privacy)
            except SourceError as error:
                if not former and not isinstance(error, UnavailableError):
                    raise
                self.caution = f"{error}; Slurm's operators and coordinators are not known"
                if former:  # an outage of the database must not open what it hid
                    privacy = structs.replace(former, private=former.private | privacy.private)
        await gate.call(lambda pipeline: privacy_table(pipeline.tracker).put(source, privacy))
        if not self._has_warned and (fault := privacy.why_blind(privacy.asked_as, self.origin.scope)):
            self._has_warned = True
            log.warning("jobs_hidden", source=source, error=fault)
        return CollectorResult()

    async def _with_accounting(self, privacy: SlurmPrivacy) -> SlurmPrivacy:
        """What `sacct` hides is set apart, in slurmdbd.conf."""
        private = _private_data(await self._text("sacctmgr", "show", "config"))
        users = [line.split("|") for line in (await self._text(*_USERS)).splitlines() if line.count("|") == 2]
        operators = {user for user, level, _ in users if level in ("Operator", "Administrator")}
        return structs.replace(
            privacy,
            private=privacy.private | private,
            operators=privacy.operators | operators,
            coordinators={user: tuple(accounts.split(",")) for user, _, accounts in users if accounts},
        )

    async def _own_user(self) -> str | None:
        with suppress(SourceError, TimeoutError):
            if self.settings.command_prefix:
                return (await self._text("id", "-un")).strip()
            async with asyncio.timeout(_LOOKUP_SECONDS):  # the directory of users may hang
                return await in_own_thread(lambda: user_name(os.geteuid()))
        return None

    async def _text(self, *command: str) -> str:
        return (await ask(self.tools, *command)).decode(errors="replace")

    @classmethod
    def forget(cls, tracker: Tracker, origin: Origin) -> None:
        privacy_table(tracker).delete(origin.name)


def _setting(config: str, key: str) -> str:
    """A key that is printed more than once gives all its values."""
    return ",".join(re.findall(rf"(?m)^{key} *= *(\S+)", config))


def _private_data(config: str) -> frozenset[str]:
    return frozenset(_setting(config, "PrivateData").lower().split(",")) - {"none", ""}

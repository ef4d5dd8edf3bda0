"""Asks for the tree of accounts, which `report` follows."""

from jobtail.config import SlurmSettings
from jobtail.formats.slurm.resources import parse_accounts, parse_settings
from jobtail.intake.base import ReadingCollector
from jobtail.intake.slurm.clients import ask_and_read
from jobtail.model.policy import StallLimits

# An account's own association is the one with no user.
_COMMAND = ("sacctmgr", "-nP", "show", "assoc", "format=account,parentname", "where", "user=")


class AccountTreeCollector(ReadingCollector[dict[str, str]]):
    name = "accounts"
    reading_type = dict[str, str]
    without_it = "`report` will not add accounts to their parents"

    @classmethod
    def interval(cls, settings: SlurmSettings, limits: StallLimits) -> float | None:
        return 30 * settings.interval if settings.accounting else None

    async def fetch(self) -> dict[str, str]:
        site = await ask_and_read(self.tools, parse_settings, "scontrol", "show", "config")
        if "slurmdbd" not in site.get("AccountingStorageType", ""):
            return {}
        return await ask_and_read(
            self.tools, parse_accounts, *_COMMAND, f"cluster={site.get('ClusterName', '')}"
        )

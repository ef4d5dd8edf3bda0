"""Asks for the limits of each QOS and account, so that `why` can name them and advise within them."""

from functools import partial

from jobtail.config import SlurmSettings
from jobtail.formats.slurm.resources import (
    ASSOCIATION_COLUMNS,
    QOS_COLUMNS,
    parse_resource_limits,
    parse_settings,
)
from jobtail.intake.base import ReadingCollector
from jobtail.intake.slurm.clients import ask, ask_and_read
from jobtail.model.policy import StallLimits
from jobtail.model.resource_limits import ResourceLimits

_SHOW = ("sacctmgr", "-nP", "show")


class ResourceLimitCollector(ReadingCollector[ResourceLimits]):
    name = "resource_limits"
    reading_type = ResourceLimits
    without_it = "`why` will not know the limits of a QOS or an account"

    @classmethod
    def interval(cls, settings: SlurmSettings, limits: StallLimits) -> float | None:
        return 30 * settings.interval if settings.accounting else None

    async def fetch(self) -> ResourceLimits:
        site = await ask_and_read(self.tools, parse_settings, "scontrol", "show", "config")
        if "limits" not in site.get("AccountingStorageEnforce", ""):
            return ResourceLimits()
        # WOPLimits leaves out what an association inherits. An account's own is the one with no user.
        query = (*_SHOW, "assoc", "woplimits", f"format={ASSOCIATION_COLUMNS}", "where")
        users = ",".join(sorted(self.origin.scope.users))
        associations = b""
        for selection in (["user="], [f"user={users}"]) if users else ([],):
            associations += await ask(
                self.tools, *query, f"cluster={site.get('ClusterName', '')}", *selection
            )
        parse = partial(parse_resource_limits, associations)
        return await ask_and_read(self.tools, parse, *_SHOW, "qos", f"format={QOS_COLUMNS}")

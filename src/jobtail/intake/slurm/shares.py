"""Asks sshare for fair shares. Accounts have metrics; users' own shares are kept for `jobtail why`."""

from jobtail.config import SlurmSettings
from jobtail.formats.slurm.resources import SHARE_COLUMNS, parse_shares
from jobtail.intake.base import ReadingCollector, UnavailableError
from jobtail.intake.log import log
from jobtail.intake.slurm.clients import ask_and_read
from jobtail.model.errors import SourceError
from jobtail.model.metrics import Samples, gauge
from jobtail.model.policy import StallLimits
from jobtail.model.records import Share

USAGE = gauge("fairshare_usage_ratio", "account", "An account's effective usage, as sshare gives it.")
SHARES = gauge("fairshare_shares_ratio", "account", "The usage that an account is entitled to.")
FACTOR = gauge("fairshare_factor", "account", "From 0, last in line, to 1. Fair Tree gives accounts none.")
RAW_USAGE = gauge("fairshare_raw_usage_seconds", "account", "An account's billed seconds, after decay.")

_COMMAND = ("sshare", "--all", "--noheader", "--parsable2", f"--format={SHARE_COLUMNS}")
_NO_FAIR_SHARE = "this site has no fair share, which needs PriorityType=priority/multifactor"


class ShareCollector(ReadingCollector[list[Share]]):
    name = "shares"
    reading_type = list[Share]
    without_it = "there will be no fair share metrics"
    _has_logged_privacy = False

    @classmethod
    def interval(cls, settings: SlurmSettings, limits: StallLimits) -> float | None:
        return (settings.shares_interval or 10 * settings.interval) if settings.shares else None

    async def fetch(self) -> list[Share]:
        try:
            shares = await ask_and_read(self.tools, parse_shares, *_COMMAND)
        except SourceError as error:
            if "priority/multifactor" in str(error):  # older releases refuse, and newer ones print blanks
                raise UnavailableError(_NO_FAIR_SHARE) from None
            raise
        if not shares:
            raise UnavailableError("sshare lists nothing: there is no accounting, or PrivateData hides usage")
        if all(share.shares_ratio is None for share in shares if share.user or share.account != "root"):
            raise UnavailableError(_NO_FAIR_SHARE)
        if all(share.user for share in shares) and not self._has_logged_privacy:
            self._has_logged_privacy = True
            error_text = "PrivateData in slurm.conf hides all but this user's own shares"
            facts = {"source": self.origin.name, "query": self.name, "effect": self.without_it}
            log.info("query_limited", error=error_text, **facts)
        return shares

    @classmethod
    def fill_reading(cls, page: Samples, cluster: str, reading: list[Share]) -> None:
        for share in reading:
            if share.user is None and share.account != "root":  # root's usage is the whole, by definition
                labels = (cluster, share.account)
                page.set(USAGE, labels, share.usage_ratio)
                page.set(SHARES, labels, share.shares_ratio)
                page.set(FACTOR, labels, share.factor)
                page.set(RAW_USAGE, labels, share.raw_usage)

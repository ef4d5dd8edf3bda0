"""Subscriptions in words, for `jobtail subscribe` and for the end of each message."""

from jobtail.model.subscriptions import DIGEST_HOUR, Level

_HOW = 'To change that, run "jobtail subscribe" on the cluster, with all, trouble, daily or off.'
_MEANINGS: dict[Level | None, str] = {
    "all": "a message when a job of yours ends or stalls",
    "trouble": "a message when a job of yours fails or stalls",
    "daily": f"one digest of your jobs a day, at {DIGEST_HOUR:02}:00",
    "off": "no messages",
    None: "the messages that this site has chosen",
}


def subscription_text(level: Level | None) -> str:
    name = f" ({level})" if level else ""
    return f"You get {_MEANINGS[level]}{name}.\n{_HOW}"

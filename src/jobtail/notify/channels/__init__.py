"""Where a message goes. An address may hold a secret, so no error here repeats it."""

from hashlib import sha256

from jobtail.config import NotifyRule
from jobtail.config.notify_rule import USER
from jobtail.model.errors import ConfigError
from jobtail.notify.channels.apprise import AppriseChannel
from jobtail.notify.channels.base import Channel, DeliveryError
from jobtail.notify.channels.command import CommandChannel
from jobtail.notify.channels.webhook import WebhookChannel


def open_channels(rule: NotifyRule) -> list[Channel]:
    """One for each of the rule's addresses. Raises ConfigError for what cannot work."""
    try:
        if rule.command:
            return [CommandChannel(rule.command)]
        if rule.webhook:
            return [WebhookChannel(rule.webhook, rule.headers)]
        return [AppriseChannel(address) for address in rule.addresses()]
    except DeliveryError as error:
        raise ConfigError(f'notify "{rule.name}": {error}') from None


def fingerprints(rule: NotifyRule) -> list[str]:
    """What the store knows each address by, in the order of `open_channels`."""
    return [
        USER * (USER in address) + sha256(address.encode()).hexdigest()[:16] for address in rule.addresses()
    ]


def is_for_each_owner(fingerprint: str) -> bool:
    return fingerprint.startswith(USER)

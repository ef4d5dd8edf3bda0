"""Checks each notification rule, and can send a test message through it."""

import asyncio
import getpass
import socket
import time

from jobtail.checkup import Check
from jobtail.config import Config, ManagerSettings, NotifyRule
from jobtail.config.notify_rule import USER
from jobtail.model.errors import ConfigError
from jobtail.notify.channels import Channel, DeliveryError, open_channels
from jobtail.notify.message import Message
from jobtail.notify.summary import daemon_user


async def try_rules(config: Config, send: bool, user: str | None = None) -> list[Check]:
    """With `send`, each address gets one message. `user` stands for {user}; the default is the caller."""
    scopes = [
        source.origin.scope.users for source in config.sources if not isinstance(source, ManagerSettings)
    ]
    followed = frozenset[str]().union(*scopes) if all(scopes) else None
    found = await asyncio.gather(*(_try_rule(rule, followed, send, user) for rule in config.notify))
    if send and not config.notify:
        return [Check("FAIL", "notify", "there is no [[notify]] rule to send through")]
    return [check for checks in found for check in checks]


def _log_limit(rule: NotifyRule, followed: frozenset[str] | None) -> str | None:
    """Why `log_lines` will do less than it seems to, if so. `followed` is None if every user is followed."""
    own, users = daemon_user(), rule.users & followed if rule.users and followed else rule.users or followed
    if not rule.log_lines or (own and users == frozenset([own])):
        return None
    instead = "Messages point to `jobtail why`, which reads a log as its owner"
    if own is None:
        return f"can add nothing: no log is read by a daemon that runs as root. {instead}"
    if users is not None and own not in users:
        return (
            f"can add nothing: the daemon reads only the logs of {own}, of whose jobs none is sent. {instead}"
        )
    return (
        f"can add nothing for other users' jobs: a daemon that runs as {own} reads only their logs. {instead}"
    )


async def _try_rule(
    rule: NotifyRule, followed: frozenset[str] | None, send: bool, user: str | None
) -> list[Check]:
    subject = f'notify "{rule.name}"'
    try:
        channels = open_channels(rule)
    except ConfigError as error:
        return [Check("FAIL", subject, str(error).removeprefix(f"{subject}: "))]
    notes = [Check("note", subject, f"log_lines {limit}")] if (limit := _log_limit(rule, followed)) else []
    if not send:
        return [Check("ok", subject, "valid, but not tried; --send-test sends a message"), *notes]
    sendings = [
        _send(
            rule,
            channel,
            (user or getpass.getuser()) if USER in address else None,
            f"{subject}, address {number}" if len(channels) > 1 else subject,
        )
        for number, (address, channel) in enumerate(zip(rule.addresses(), channels.values(), strict=True), 1)
    ]
    return [*await asyncio.gather(*sendings), *notes]


async def _send(rule: NotifyRule, channel: Channel, owner: str | None, subject: str) -> Check:
    text = f'This is a test of the rule "{rule.name}", sent by jobtail check on {socket.gethostname()}.'
    text += rule.footer and f"\n\n{rule.footer}"
    try:
        await channel.send(Message(f"{rule.name}-test-{time.time_ns()}", "jobtail: test", text, []), owner)
    except DeliveryError as error:
        return Check("FAIL", subject, str(error))
    return Check("ok", subject, "a test message was accepted" + (f" for {owner}" if owner else ""))

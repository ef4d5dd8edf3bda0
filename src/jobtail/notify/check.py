"""Tries each rule for `jobtail check`."""

import asyncio
import getpass
import socket
import time
from collections.abc import Sequence

from jobtail.checkup import Finding
from jobtail.config import NotifyRule
from jobtail.config.notify_rule import USER
from jobtail.model.errors import ConfigError
from jobtail.notify.channels import Channel, DeliveryError, open_channels
from jobtail.notify.message import Message
from jobtail.notify.summary import daemon_user


async def try_rules(rules: Sequence[NotifyRule], send: bool, user: str | None = None) -> list[Finding]:
    """With `send`, each address gets one message. `user` stands for {user}; the default is the caller."""
    found = await asyncio.gather(*(_try_rule(rule, send, user) for rule in rules))
    if send and not rules:
        return [Finding("FAIL", "notify", "there is no [[notify]] rule to send through")]
    return [finding for findings in found for finding in findings]


async def _try_rule(rule: NotifyRule, send: bool, user: str | None) -> list[Finding]:
    subject = f'notify "{rule.name}"'
    try:
        channels = open_channels(rule)
    except ConfigError as error:
        return [Finding("FAIL", subject, str(error).removeprefix(f"{subject}: "))]
    notes = []
    if rule.log_lines and daemon_user() is None:
        notes.append(Finding("note", subject, "log_lines: no log is read by a daemon that runs as root"))
    if not send:
        return [Finding("ok", subject, "valid, but not tried; --send-test sends a message"), *notes]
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


async def _send(rule: NotifyRule, channel: Channel, owner: str | None, subject: str) -> Finding:
    text = f'This is a test of the rule "{rule.name}", sent by jobtail check on {socket.gethostname()}.'
    try:
        await channel.send(Message(f"{rule.name}-test-{time.time_ns()}", "jobtail: test", text, []), owner)
    except DeliveryError as error:
        return Finding("FAIL", subject, str(error))
    return Finding("ok", subject, "a test message was accepted" + (f" for {owner}" if owner else ""))

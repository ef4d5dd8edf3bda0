"""Where a message goes. An address may hold a secret, so no error here repeats it."""

import importlib
from collections.abc import Awaitable, Callable
from typing import Any

import aiohttp
from msgspec import json

from jobtail.config import NotifyRule
from jobtail.model.errors import ConfigError
from jobtail.outputs.notify.message import Message
from jobtail.threads import SerialExecutor

Channel = Callable[[Message], Awaitable[None]]

_TIMEOUT = 20


class DeliveryError(Exception):
    pass


def open_channel(rule: NotifyRule, thread: SerialExecutor) -> Channel:
    if rule.webhook:
        return lambda message: _post(str(rule.webhook), message)
    service = apprise_service(rule)

    async def send(message: Message) -> None:
        if not await thread.run(service.notify, title=message.title, body=message.text, body_format="text"):
            raise DeliveryError("Apprise could not deliver it")

    return send


def apprise_service(rule: NotifyRule) -> Any:
    """Imported only when a rule needs it, as it takes 20 MB."""
    try:
        service = importlib.import_module("apprise").Apprise()
    except ImportError:
        raise ConfigError(
            f'notify "{rule.name}": apprise: install jobtail with its extra, as in pip install ".[apprise]"'
        ) from None
    if not service.add(rule.apprise):
        raise ConfigError(
            f'notify "{rule.name}": apprise: not an address that Apprise knows, such as mailto://...'
        )
    return service


async def _post(address: str, message: Message) -> None:
    headers = {"Content-Type": "application/json", "Idempotency-Key": message.id}
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=_TIMEOUT)) as session,
            session.post(
                address, data=json.encode(message), headers=headers, allow_redirects=False
            ) as response,
        ):
            if not 200 <= response.status < 300:
                raise DeliveryError(f"the webhook answered with status {response.status}")
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise DeliveryError(f"the webhook cannot be reached ({type(error).__name__})") from None

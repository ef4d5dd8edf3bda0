"""Sends mail and chat messages through Apprise.

Apprise answers only yes or no, and says why in its log. So its log is caught while it sends, and the reason
is taken from there, with the address's secrets struck out.
"""

import asyncio
import importlib
import logging
import re
from contextvars import ContextVar
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from jobtail.model.text import clip, printable
from jobtail.notify.channels.base import (
    TIMEOUT_SECONDS,
    DeliveryError,
    address_for,
    is_lasting_status,
)
from jobtail.notify.message import Message, fit
from jobtail.notify.one_off import in_own_thread

_LONGEST_SEND = 3 * TIMEOUT_SECONDS  # Apprise has its own, shorter limit for each step
_HTTP_STATUS = re.compile(r"error=(\d{3})\b")
_SMTP_STATUS = re.compile(r"\((\d{3}), b['\"]|was refused: (\d{3}) ")
_SMTP_LOGIN_FAILED = (530, 534, 535, 538)  # no message can go until it is mended, so keep this one
_PUBLIC_KEYS = ("to", "from", "cc", "bcc", "smtp", "mode", "format", "verify")

_complaints: ContextVar[list[str]] = ContextVar("complaints")


class _Listener(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Other debugging lines hold whole addresses and messages.
        if record.levelno >= logging.WARNING or str(record.msg).startswith("Socket Exception"):
            _complaints.get([]).append(record.getMessage().removeprefix("Socket Exception: "))


_LISTENER = _Listener()


class AppriseChannel:
    carries_events = False

    def __init__(self, address: str) -> None:
        try:  # only when a rule needs it, as it takes 20 MB
            self._apprise = importlib.import_module("apprise")
        except ImportError:
            raise DeliveryError(
                'apprise: install jobtail with its extra, as in pip install ".[apprise]"'
            ) from None
        logger = logging.getLogger("apprise")
        logger.setLevel(logging.DEBUG)
        logger.propagate = False
        logger.addHandler(_LISTENER)
        self._address = address
        self._open(address_for(address, "someone"))

    def _open(self, address: str) -> Any:
        services = self._apprise.Apprise(asset=self._apprise.AppriseAsset(async_mode=False))
        if not services.add(address):
            raise DeliveryError(
                "apprise: not an address that Apprise knows, such as mailto://...", is_lasting=True
            )
        services[0].redirects = False
        return services

    async def send(self, message: Message, owner: str | None) -> None:
        address = address_for(self._address, owner)
        try:
            async with asyncio.timeout(_LONGEST_SEND):
                await in_own_thread(lambda: self._send(address, message))
        except TimeoutError:
            raise DeliveryError(f"Apprise did not finish in {_LONGEST_SEND} s") from None

    def _send(self, address: str, message: Message) -> None:
        complaints: list[str] = []
        _complaints.set(complaints)
        services = self._open(address)
        title, body = _fitted(services[0], message)
        if not services.notify(title=title, body=body, body_format="text"):
            said = " ".join(dict.fromkeys(complaints))
            reason = clip(printable(_without_secrets(said, self._address)), 400) or "no reason was given"
            raise DeliveryError(f"Apprise could not deliver it: {reason}", is_lasting=_is_lasting(said))


def _fitted(service: Any, message: Message) -> tuple[str, str]:
    """Apprise would send what is too long, and the service would refuse it or cut it without a word."""
    convert = importlib.import_module("apprise.conversion").convert_between
    formats = service.notify_format if isinstance(service.notify_format, tuple) else (service.notify_format,)
    has_title = service.title_maxlen > 0
    title = clip(message.title, service.title_maxlen if has_title else service.body_maxlen // 3)
    shares_room = not has_title or service.overflow_amalgamate_title
    most_lines = service.body_max_line_count

    def fits(body: str) -> bool:
        whole = f"{title}\r\n{body}" if shares_room else body
        if most_lines and body.count("\n") + 1 + (not has_title) > most_lines:
            return False
        markup = 12 * (not has_title)  # around a title that is put into the body
        return all(len(convert("text", one, whole)) + markup <= service.body_maxlen for one in formats)

    return title, fit(message.text, fits)


def _is_lasting(complaints: str) -> bool:
    codes = [int(match[1] or match[2]) for match in _SMTP_STATUS.finditer(complaints)]
    if codes:
        return all(code >= 500 and code not in _SMTP_LOGIN_FAILED for code in codes)
    statuses = [int(status) for status in _HTTP_STATUS.findall(complaints)]
    return all(map(is_lasting_status, statuses)) if statuses else "no Email recipients" in complaints


def _without_secrets(text: str, address: str) -> str:
    """Any part of an address may be a token, even the one where a host would stand."""
    text = re.sub(r"url: \S+|\w+://\S+", "(address)", text)
    parts = urlsplit(address.replace("[", "").replace("]", ""))
    login, _, host = parts.netloc.rpartition("@")
    words = [*login.split(":", 1), *parts.path.split("/")]
    words += [value for key, value in parse_qsl(parts.query) if key.lower() not in _PUBLIC_KEYS]
    if "." not in host and not host.startswith("localhost"):
        words += host.split(":")
    secrets = {form for word in words for form in (word, unquote(word)) if len(form) > 3}
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text

"""Posts a message as JSON."""

import asyncio
import os
import ssl
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http.client import responses
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from msgspec import json

from jobtail.config.notify_rule import Header
from jobtail.notify.channels.base import (
    TIMEOUT_SECONDS,
    DeliveryError,
    address_for,
    is_lasting_status,
)
from jobtail.notify.message import Message
from jobtail.notify.one_off import in_own_thread


class WebhookChannel:
    carries_events = True

    def __init__(self, address: str, headers: tuple[Header, ...]) -> None:
        self._address, self._headers = address, headers
        self._read_headers()

    def _read_headers(self) -> dict[str, str]:
        """Read for each message, so that a renewed token needs no reload."""
        try:
            return {header.name: header.read() for header in self._headers}
        except ValueError as error:
            raise DeliveryError(f"headers: {error}") from None

    async def send(self, message: Message, owner: str | None) -> None:
        address = address_for(self._address, owner)
        proxy = _proxy_for(address)
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS), aiohttp.ClientSession() as session:
                own = await in_own_thread(self._read_headers) if self._headers else {}
                headers = {"content-type": "application/json", "idempotency-key": message.id}
                headers |= {name.lower(): value for name, value in own.items()}
                async with session.post(
                    address,
                    data=json.encode(message),
                    headers={name.title(): value for name, value in headers.items()},
                    allow_redirects=False,
                    proxy=proxy,
                ) as response:
                    status, retry_after = response.status, response.headers.get("Retry-After", "")
        except (aiohttp.ClientError, OSError, ValueError) as error:
            way = " through the proxy" if proxy else ""
            raise DeliveryError(f"the webhook cannot be reached{way}: {_why(error)}") from None
        if not 200 <= status < 300:
            # The body is left out: a server may repeat the address or a header in it.
            raise DeliveryError(
                f"the webhook answered with status {status} {responses.get(status, '')}".strip(),
                is_lasting=is_lasting_status(status),
                is_too_large=status == 413,
                retry_after=_seconds(retry_after),
            )


def _proxy_for(address: str) -> str | None:
    """From HTTPS_PROXY, HTTP_PROXY and NO_PROXY. aiohttp's `trust_env` would also send ~/.netrc."""
    parts = urlsplit(address)
    is_local = parts.scheme == "http" and parts.hostname in ("localhost", "127.0.0.1", "::1")
    proxy = getproxies().get(parts.scheme)
    if not proxy or is_local or proxy_bypass(parts.netloc.rpartition("@")[2]):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _why(error: Exception) -> str:
    """aiohttp's own texts may hold the address, or the proxy's password."""
    if isinstance(error, TimeoutError):
        return f"no answer in {TIMEOUT_SECONDS} s"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered with status {error.status}"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"its certificate is not trusted ({getattr(error.certificate_error, 'verify_message', '')})"
    if isinstance(error, aiohttp.ClientConnectorError):
        cause = error.os_error
        if isinstance(cause, ssl.SSLError):
            return f"TLS failed ({cause.reason})"
        return os.strerror(cause.errno) if cause.errno and cause.errno > 0 else cause.strerror or "no route"
    if isinstance(error, aiohttp.ServerDisconnectedError | aiohttp.ClientOSError):
        return "it closed the connection without an answer"
    return type(error).__name__


def _seconds(retry_after: str) -> float | None:
    if retry_after.isdecimal():
        return float(retry_after)
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return None

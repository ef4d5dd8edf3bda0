"""Where a message goes: a webhook, a command or Apprise. An address may be secret, so no error repeats it."""

import asyncio
import importlib
import logging
import os
import re
import shutil
import signal
import ssl
import subprocess
import time
from contextlib import suppress
from contextvars import ContextVar
from email.utils import parsedate_to_datetime
from hashlib import sha256
from http.client import responses
from tempfile import TemporaryFile
from typing import Any, Protocol
from urllib.parse import parse_qsl, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from msgspec import json

from jobtail.config.headers import Header
from jobtail.config.notify_rule import USER, NotifyRule
from jobtail.model.errors import ConfigError
from jobtail.model.text import clip, printable
from jobtail.notify.audience import AddressBook, with_owner
from jobtail.notify.message import Message, fit
from jobtail.threads import in_own_thread

TIMEOUT_SECONDS = 20


class DeliveryError(Exception):
    """Its text holds no secret, so it may be logged."""

    def __init__(
        self,
        reason: str,
        *,
        is_lasting: bool = False,
        is_too_large: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(reason)
        self.is_lasting = is_lasting  # the same message would be refused again
        self.is_too_large = is_too_large
        self.retry_after = retry_after  # seconds, if the receiver has said


class Channel(Protocol):
    carries_events: bool  # False if a person reads it, and gets only the title and the text

    async def send(self, message: Message, owner: str | None) -> None:
        """Returns once the receiver has taken it, or raises DeliveryError."""


def _listed(book: AddressBook) -> dict[str, str]:
    try:
        return book.read()
    except ValueError as error:
        raise DeliveryError(f"addresses: {error}") from None


def _address_for(address: str, owner: str | None, book: AddressBook | None) -> str:
    """Fills in {user}. It may block, as it reads the address book's file."""
    if USER not in address:
        return address
    if filled := owner and with_owner(address, owner, _listed(book).get(owner) if book else None):
        return filled
    raise DeliveryError(
        "the owner's name cannot stand for {user}: only letters, digits and . _ - can; see `addresses`",
        is_lasting=True,
    )


def is_lasting_status(status: int) -> bool:
    """Whether an HTTP status refuses the message for good.

    A redirect does, as it leads to an address that the configuration does not name. A failed login (401, 407)
    is no fault of the message, which waits until the token is renewed.
    """
    return 300 <= status < 500 and status not in (401, 407, 408, 423, 425, 429)


def open_channels(rule: NotifyRule) -> dict[str, Channel]:
    """One for each of the rule's addresses, by fingerprint. Raises ConfigError for what cannot work."""
    book = AddressBook(rule.address_file) if rule.address_file else None

    def open_one(address: str) -> Channel:
        if rule.command:
            return CommandChannel(rule.command)
        return WebhookChannel(address, rule.headers, book) if rule.webhook else AppriseChannel(address, book)

    try:
        if book:
            _listed(book)
        return dict(zip(fingerprints(rule), map(open_one, rule.addresses()), strict=True))
    except DeliveryError as error:
        raise ConfigError(f'notify "{rule.name}": {error}') from None


def fingerprints(rule: NotifyRule) -> list[str]:
    """Addresses may be secret, so the store holds only these hashes of them."""
    return [
        USER * (USER in address) + sha256(address.encode()).hexdigest()[:16] for address in rule.addresses()
    ]


def is_for_each_owner(fingerprint: str) -> bool:
    return fingerprint.startswith(USER)


# Webhooks


class WebhookChannel:
    carries_events = True

    def __init__(self, address: str, headers: tuple[Header, ...], book: AddressBook | None) -> None:
        self._address, self._headers, self._book = address, headers, book
        self._read_headers()

    def _read_headers(self) -> dict[str, str]:
        """Read for each message, so that a renewed token needs no reload."""
        try:
            return {header.name: header.read() for header in self._headers}
        except ValueError as error:
            raise DeliveryError(f"headers: {error}") from None

    async def send(self, message: Message, owner: str | None) -> None:
        def prepare() -> tuple[str, dict[str, str]]:
            return _address_for(self._address, owner, self._book), self._read_headers()

        proxy = _proxy_for(self._address)
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS), aiohttp.ClientSession() as session:
                address, own = await in_own_thread(prepare) if self._headers or self._book else prepare()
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
    """The proxy that the environment chooses. aiohttp's `trust_env` would also send ~/.netrc."""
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


# Commands

# The exit statuses by which sendmail says that a retry will not help.
_LASTING_EXITS = (os.EX_USAGE, os.EX_DATAERR, os.EX_NOUSER, os.EX_NOHOST)
_FOR_THE_DAEMON_ONLY = ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID")
_ERROR_BYTES_KEPT = 4096
_DRAIN_SECONDS = 0.1


class _Command(asyncio.SubprocessProtocol):
    """Keeps only the end of a program's standard error, however much it writes."""

    def __init__(self) -> None:
        self.errors = b""
        self.exited, self.errors_ended = asyncio.Event(), asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport.close()  # closing sooner would kill a child of the program at its next write

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.errors = (self.errors + data)[-_ERROR_BYTES_KEPT:]

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self.errors_ended.set()

    def process_exited(self) -> None:
        self.exited.set()


class CommandChannel:
    """Runs a program for each message, with the webhook's JSON on its standard input and no shell."""

    carries_events = True

    def __init__(self, words: tuple[str, ...]) -> None:
        self._words = words
        if not shutil.which(words[0]):
            raise DeliveryError(f"command: {words[0]!r} is not found, or is not executable")

    async def send(self, message: Message, owner: str | None) -> None:
        try:
            status, last_words = await self._run(json.encode(message) + b"\n")
        except TimeoutError:
            raise DeliveryError(f"the command was killed after {TIMEOUT_SECONDS} s") from None
        except OSError as error:
            raise DeliveryError(f"the command cannot be run: {error.strerror}") from None
        if status:
            ending = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
            reason = f"the command {ending}: {last_words}" if last_words else f"the command {ending}"
            raise DeliveryError(reason, is_lasting=status in _LASTING_EXITS)

    async def _run(self, body: bytes) -> tuple[int | None, str]:
        """The program need not read its input, and may leave a child behind that holds its standard error."""
        with TemporaryFile() as source:
            source.write(body)
            source.seek(0)
            process, command = await asyncio.get_running_loop().subprocess_exec(
                _Command,
                *self._words,
                stdin=source,
                stdout=subprocess.DEVNULL,
                env={key: value for key, value in os.environ.items() if key not in _FOR_THE_DAEMON_ONLY},
                start_new_session=True,
            )
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                await command.exited.wait()
        finally:
            if not command.exited.is_set():
                with suppress(ProcessLookupError):
                    os.killpg(process.get_pid(), signal.SIGKILL)
                await command.exited.wait()
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                await command.errors_ended.wait()
        last_line = command.errors.decode(errors="replace").strip().rpartition("\n")[2]
        return process.get_returncode(), clip(printable(last_line), 200)


# Apprise
#
# It answers only yes or no, and says why in its log. So its log is caught while it sends, and the
# reason is taken from there, with the address's secrets struck out.

_LONGEST_SEND = 3 * TIMEOUT_SECONDS  # Apprise has its own, shorter limit for each step
_HTTP_STATUS = re.compile(r"error=(\d{3})\b")
_SMTP_STATUS = re.compile(r"\((\d{3}), b['\"]|was refused: (\d{3}) ")
_SMTP_LOGIN_FAILED = (530, 534, 535, 538)  # no message can go until it is fixed, so keep this one
_PUBLIC_KEYS = ("to", "from", "cc", "bcc", "smtp", "mode", "format", "verify")

_complaints: ContextVar[list[str]] = ContextVar("complaints")


class _ComplaintHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Other debugging lines hold whole addresses and messages.
        if record.levelno >= logging.WARNING or str(record.msg).startswith("Socket Exception"):
            _complaints.get([]).append(record.getMessage().removeprefix("Socket Exception: "))


_COMPLAINT_HANDLER = _ComplaintHandler()


class AppriseChannel:
    carries_events = False

    def __init__(self, address: str, book: AddressBook | None) -> None:
        try:  # only when a rule needs it, as it takes 20 MB
            self._apprise = importlib.import_module("apprise")
        except ImportError:
            raise DeliveryError(
                'apprise: install jobtail with its extra, as in pip install ".[apprise]"'
            ) from None
        logger = logging.getLogger("apprise")
        logger.setLevel(logging.DEBUG)
        logger.propagate = False
        logger.addHandler(_COMPLAINT_HANDLER)
        self._address, self._book = address, book
        self._open(address.replace(USER, "someone"))

    def _open(self, address: str) -> Any:
        services = self._apprise.Apprise(asset=self._apprise.AppriseAsset(async_mode=False))
        if not services.add(address):
            raise DeliveryError(
                "apprise: not an address that Apprise knows, such as mailto://...", is_lasting=True
            )
        services[0].redirects = False
        return services

    async def send(self, message: Message, owner: str | None) -> None:
        try:
            async with asyncio.timeout(_LONGEST_SEND):
                await in_own_thread(
                    lambda: self._send(_address_for(self._address, owner, self._book), message)
                )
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

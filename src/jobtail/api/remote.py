"""Asks a daemon, through its Unix socket or at its URL.

A question is one HTTP/1.0 exchange, whose reply ends when the connection does. That needs no HTTP library,
any of which takes longer to import than the daemon takes to answer.
"""

import os
import re
import socket
import struct
from typing import Final, cast
from urllib.parse import unquote, urlsplit

from msgspec import DecodeError, Struct

from jobtail import __version__
from jobtail.api.question import A, Request, find_question, from_json, name_of, to_json
from jobtail.model.errors import JobtailError, NotFoundError, RequestError, StoreError

ASK_PATH: Final = "/api/v1/ask/"  # and then the question's name
ZONE_HEADER: Final = "Jobtail-Zone"  # the asker's $TZ, for the times in sentences
_ERRORS = {400: RequestError, 404: NotFoundError, 503: StoreError}
_CHALLENGE = re.compile(rb"(?im)^WWW-Authenticate: Munge uid=(\d+)(?: socket=(/\S+))?")


class NoDaemonError(JobtailError):
    """Nothing listens at that address, or it stopped before it had answered."""


class Refusal(Struct):
    """The body of a reply that is not an answer."""

    error: str
    notices: tuple[str, ...] = ()


def munge_payload(path: str, body: bytes) -> bytes:
    """A credential's payload. It ties the credential to one request, and makes it useless to Slurm."""
    from hashlib import sha256

    return b"jobtail " + sha256(path.encode(errors="replace") + b"\n" + body).hexdigest().encode()


class RemoteClient:
    """`address` is a socket's path, or a URL, which may hold a name and a password."""

    def __init__(self, address: str, timeout: float = 120) -> None:
        self.timeout = timeout
        try:
            self._url = urlsplit(address if "://" in address else "")
            self._port = self._url.port or (443 if self._url.scheme == "https" else 80)
            if "://" in address and not (self._url.scheme in ("http", "https") and self._url.hostname):
                raise ValueError
        except ValueError:
            raise RequestError("a server is a socket's path, or a URL such as http://login1:19341") from None
        self._host = self._url.netloc.rpartition("@")[2] or "localhost"
        self.address = f"{self._url.scheme}://{self._host}" if self._url.scheme else address
        self._munge: list[bytes] = []  # the command that makes a credential, once the daemon has asked

    def ask(self, request: Request[A]) -> A:
        name = name_of(request)
        reply = self.post(ASK_PATH + name, to_json(request))
        try:
            return from_json(reply, cast(type[A], find_question(name).answer))
        except DecodeError as error:
            raise JobtailError(
                f"jobtail {__version__} cannot read the answer of {self.address} ({error}); "
                "use the same version as the daemon"
            ) from None

    def post(self, path: str, body: bytes) -> bytes:
        """The body of a reply with status 200. Any other is raised as the error that it stands for."""
        status, head, reply = self._exchange(path, body, self._authorization(path, body))
        if status == 401 and (challenge := _CHALLENGE.search(head)):
            self._munge = [b"munge", b"--restrict-uid=" + challenge[1]]
            self._munge += [b"--socket=" + challenge[2]] if challenge[2] else []
            status, head, reply = self._exchange(path, body, self._authorization(path, body))
        if status == 200:
            return reply
        try:
            refusal = from_json(reply, Refusal)
        except DecodeError:
            said = reply[:300].decode(errors="replace").strip()
            raise JobtailError(f"{self.address} answered with status {status}: {said}") from None
        error = _ERRORS.get(status, JobtailError)(refusal.error)
        error.notices = refusal.notices
        raise error

    def _authorization(self, path: str, body: bytes) -> str:
        """A bare "Munge" offers a credential, in case the kernel cannot tell the daemon who asks."""
        if self._url.password:
            from base64 import b64encode

            return (
                "Basic " + b64encode(unquote(f"{self._url.username}:{self._url.password}").encode()).decode()
            )
        if not self._munge:
            return "Munge"
        import subprocess

        try:
            payload = munge_payload(path, body)
            made = subprocess.run(self._munge, input=payload, capture_output=True, timeout=30, check=True)
        except (OSError, subprocess.SubprocessError):
            return ""  # the answer then says that the daemon does not know who asks
        return "Munge " + made.stdout.decode().strip()

    def _exchange(self, path: str, body: bytes, authorization: str) -> tuple[int, bytes, bytes]:
        lines = [
            f"POST {self._url.path.rstrip('/')}{path} HTTP/1.0",
            f"Host: {self._host}",
            f"Authorization: {authorization}",
            f"Content-Length: {len(body)}",
            "Content-Type: application/json",
            *([f"{ZONE_HEADER}: {zone}"] if (zone := os.environ.get("TZ")) and zone.isprintable() else []),
        ]
        try:
            with self._connect() as connection, connection.makefile("rb") as stream:
                connection.sendall("\r\n".join([*lines, "", ""]).encode() + body)
                head, _, reply = stream.read().partition(b"\r\n\r\n")
        except (ConnectionError, FileNotFoundError) as error:
            raise NoDaemonError(f"no daemon answers at {self.address}: {error.strerror}") from None
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise JobtailError(f"cannot ask the daemon at {self.address}: {cause}") from None
        status = re.match(rb"HTTP/1\.. (\d{3})", head)
        length = re.search(rb"(?im)^Content-Length: (\d{1,18})", head)
        if not status or (length and int(length[1]) > len(reply)):
            raise NoDaemonError(f"no daemon answers at {self.address}: there was no whole reply")
        return int(status[1]), head, reply

    def _connect(self) -> socket.socket:
        if self._url.hostname:
            connection = socket.create_connection((self._url.hostname, self._port), self.timeout)
            if self._url.scheme == "https":
                import ssl

                return ssl.create_default_context().wrap_socket(
                    connection, server_hostname=self._url.hostname
                )
            return connection
        connection = socket.socket(socket.AF_UNIX)
        try:
            # With Python's own timeout, `connect` fails at once while the daemon's backlog is full.
            wait = struct.pack("ll", int(self.timeout) + 1, 0)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, wait)
            connection.connect(self.address)
        except OSError:
            connection.close()
            raise
        connection.settimeout(self.timeout)
        return connection

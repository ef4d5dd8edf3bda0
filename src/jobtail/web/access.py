"""TLS and basic auth."""

import asyncio
import base64
import hmac
import secrets
import ssl
import time
from functools import partial

import bcrypt
import structlog

from jobtail.config import WebSettings
from jobtail.model.errors import ConfigError
from jobtail.model.times import MINUTE
from jobtail.threads import SerialExecutor

_CLIENT_CHECKS = {
    "NoClientCert": ssl.CERT_NONE,
    "VerifyClientCertIfGiven": ssl.CERT_OPTIONAL,
    "RequireAndVerifyClientCert": ssl.CERT_REQUIRED,
}
_BCRYPT_BYTES = 72
_REMEMBERED = 1024  # at most, for each of: accepted, refused, and waiting to be checked
log = structlog.get_logger()


def hash_password(password: str) -> str:
    return bcrypt.hashpw(password.encode()[:_BCRYPT_BYTES], bcrypt.gensalt(10)).decode()


class Access:
    """The TLS context and the passwords.

    bcrypt is slow by design, so it runs off the event loop, and only once for each password, right or wrong.
    At a reload, pass the `former` instance, so that accepted passwords need no new check.
    """

    def __init__(self, settings: WebSettings, former: "Access | None" = None) -> None:
        self.tls = _context(settings)
        self._users = {name.encode(): hashed.encode() for name, hashed in settings.users}
        self.has_passwords = bool(self._users)
        # Credentials are remembered only by a keyed digest.
        self._key: bytes = former._key if former else secrets.token_bytes(32)
        self._accepted: dict[bytes, bytes] = {}  # with the user's name
        self._refused: dict[bytes, None] = {}
        self._checking: dict[bytes, asyncio.Future[bytes | None]] = {}
        self._refusals, self._logged_at = 0, float("-inf")
        if former:
            unchanged = {name for name, hashed in self._users.items() if former._users.get(name) == hashed}
            self._accepted = {token: name for token, name in former._accepted.items() if name in unchanged}

    async def allows(self, authorization: str, thread: SerialExecutor) -> bool:
        """The hash is checked on `thread`."""
        if not authorization:
            return False
        token = hmac.digest(self._key, authorization.encode(errors="surrogateescape"), "sha256")
        is_known = token in self._accepted or token in self._refused or token in self._checking
        if not is_known and len(self._checking) < _REMEMBERED:
            self._checking[token] = asyncio.wrap_future(thread.submit(self._verify, authorization))
            self._checking[token].add_done_callback(partial(self._remember, token))
        if token in self._checking:
            # A client that gives up waiting leaves the check to finish, so its next try is answered at once.
            await asyncio.shield(self._checking[token])
        if token in self._accepted:
            return True
        self._note_refusal()
        return False

    def _remember(self, token: bytes, check: asyncio.Future[bytes | None]) -> None:
        del self._checking[token]
        if name := check.result():
            self._accepted[token] = name
        else:
            self._refused[token] = None
        for remembered in (self._accepted, self._refused):
            if len(remembered) > _REMEMBERED:
                del remembered[next(iter(remembered))]

    def _note_refusal(self) -> None:
        """The name is left out, as people type their password in its place."""
        self._refusals += 1
        if time.monotonic() - self._logged_at >= MINUTE:
            log.warning("password_refused", requests=self._refusals, note="logged once a minute at most")
            self._refusals, self._logged_at = 0, time.monotonic()

    def _verify(self, authorization: str) -> bytes | None:
        """The user's name, if the password is theirs."""
        scheme, _, encoded = authorization.partition(" ")
        try:
            name, _, password = base64.b64decode(encoded).partition(b":")
            # An unknown name takes as long as a known one.
            hashed = self._users.get(name) or next(iter(self._users.values()))
            matches = bcrypt.checkpw(password[:_BCRYPT_BYTES], hashed)
        except ValueError:
            return None
        return name if matches and name in self._users and scheme.lower() == "basic" else None


def _context(settings: WebSettings) -> ssl.SSLContext | None:
    if not (tls := settings.tls):
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3 if tls.min_version == "TLS13" else ssl.TLSVersion.TLSv1_2
    try:
        context.load_cert_chain(tls.cert_file, tls.key_file, password=b"")
        if tls.client_ca_file:
            context.load_verify_locations(tls.client_ca_file)
    except OSError as error:
        raise ConfigError(
            f"web.tls_server_config: cannot load cert_file, key_file or client_ca_file ({error.strerror}); "
            "they must be readable PEM files, and the key must have no passphrase"
        ) from None
    context.verify_mode = _CLIENT_CHECKS[tls.client_auth_type]
    return context

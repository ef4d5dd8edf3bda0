"""TLS and basic auth. On a login node, every user can reach loopback."""

import base64
import hmac
import secrets
import ssl

import bcrypt

from jobtail.config import WebSettings
from jobtail.model.errors import ConfigError
from jobtail.threads import SerialExecutor

_CLIENT_CHECKS = {
    "NoClientCert": ssl.CERT_NONE,
    "VerifyClientCertIfGiven": ssl.CERT_OPTIONAL,
    "RequireAndVerifyClientCert": ssl.CERT_REQUIRED,
}
_BCRYPT_BYTES = 72
_ACCEPTED_KEPT = 256


def hash_password(password: str) -> str:
    return bcrypt.hashpw(password.encode()[:_BCRYPT_BYTES], bcrypt.gensalt(10)).decode()


class Access:
    def __init__(self, settings: WebSettings) -> None:
        self.tls = _context(settings)
        self._users = {name.encode(): hashed.encode() for name, hashed in settings.users}
        self._key = secrets.token_bytes(32)
        self._accepted: set[bytes] = set()

    async def allows(self, authorization: str, thread: SerialExecutor) -> bool:
        """bcrypt is slow by design, so it runs off the loop, and once for each good password."""
        if not self._users:
            return True
        token = hmac.digest(self._key, authorization.encode(errors="surrogateescape"), "sha256")
        if token not in self._accepted:
            if not authorization or not await thread.run(self._verify, authorization):
                return False
            if len(self._accepted) < _ACCEPTED_KEPT:
                self._accepted.add(token)
        return True

    def _verify(self, authorization: str) -> bool:
        scheme, _, encoded = authorization.partition(" ")
        try:
            name, _, password = base64.b64decode(encoded).partition(b":")
            # An unknown name takes as long as a known one.
            hashed = self._users.get(name) or next(iter(self._users.values()))
            matches = bcrypt.checkpw(password[:_BCRYPT_BYTES], hashed)
        except ValueError:
            return False
        return matches and name in self._users and scheme.lower() == "basic"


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

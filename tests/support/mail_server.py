"""A real SMTP server on loopback, which wants STARTTLS and a password."""

import ssl
import subprocess
from email import message_from_bytes, policy

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from tests.support import require
from tests.support.process import free_port

PASSWORD = "SECRET-word"


class MailServer:
    def __init__(self, folder):
        require("openssl")
        self.mails, self.replies = [], {}  # replies: what to answer to a recipient other than 250
        self.certificate, key = folder / "mail.crt", folder / "mail.key"
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=127.0.0.1"
        more = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", self.certificate]
        subprocess.run(["openssl", *request.split(), *more], check=True, capture_output=True)
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(self.certificate, key)
        self.port = free_port()
        self._controller = Controller(
            self,
            hostname="127.0.0.1",
            port=self.port,
            server_hostname="mail.test",
            ready_timeout=60,
            tls_context=context,
            require_starttls=True,
            auth_required=True,
            auth_exclude_mechanism=["LOGIN"],  # Alertmanager does not know this server's prompts for it
            authenticator=self._authenticate,
        )

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()

    def address(self, to, password=PASSWORD):
        return f"mailtos://daemon:{password}@127.0.0.1:{self.port}?from=jobtail@mail.test&to={to}"

    def to(self, recipient):
        return [mail for recipients, mail in self.mails if recipients == [recipient]]

    def _authenticate(self, server, session, envelope, mechanism, login):
        return AuthResult(success=login.password == PASSWORD.encode(), handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address not in self.replies:
            envelope.rcpt_tos.append(address)
        return self.replies.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        self.mails.append((envelope.rcpt_tos, message_from_bytes(envelope.content, policy=policy.default)))
        return "250 OK"

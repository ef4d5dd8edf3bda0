"""What all channels share."""

import re
from typing import Protocol

from jobtail.config.notify_rule import USER
from jobtail.notify.message import Message

TIMEOUT_SECONDS = 20

# Nothing that means something in an address, a list of addresses or a header.
_SAFE_NAME = re.compile(r"\w[\w.-]{0,63}", re.ASCII)


class DeliveryError(Exception):
    """Its text is the reason, fit to be logged."""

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


def address_for(address: str, owner: str | None) -> str:
    if USER not in address:
        return address
    if not _SAFE_NAME.fullmatch(owner or ""):
        raise DeliveryError(
            "the owner's name cannot stand for {user}: only letters, digits and . _ - can", is_lasting=True
        )
    return address.replace(USER, str(owner))


def is_lasting_status(status: int) -> bool:
    """For HTTP. A redirect is a refusal too: it leads to an address that the configuration does not name.

    A failed login (401, 407) is no fault of the message, which waits until the token is renewed.
    """
    return 300 <= status < 500 and status not in (401, 407, 408, 423, 425, 429)

"""How far a rule has come among the stored events. It is kept in the store's space "outbox"."""

from collections.abc import Awaitable, Callable
from typing import TypeAlias

from msgspec import Struct


class Place(Struct, array_like=True):
    sent_up_to: int
    sending_up_to: int | None = None  # fixed before the first attempt, so that a repeat is the same message


LoadPlace: TypeAlias = Callable[[str], Awaitable[Place | None]]
SavePlace: TypeAlias = Callable[[str, Place], Awaitable[None]]  # returns once it is committed

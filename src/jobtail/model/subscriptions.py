"""What each owner has chosen to be sent."""

from typing import Final, Literal, TypeAlias

from msgspec import Struct

SUBSCRIBE_PATH: Final = "/api/v1/subscription"
DIGEST_HOUR: Final = 7  # of the daemon's local time

Level: TypeAlias = Literal["all", "trouble", "daily", "off"]


class Choice(Struct, forbid_unknown_fields=True):
    """The request to the daemon, and its reply. It names no user, as the daemon knows who asks."""

    level: Level | None = None  # in a request, None changes nothing; in a reply, the site's filters decide


class Subscription(Struct):
    level: Level
    since: int  # the last event's id when it was chosen

"""One question put to the store: who asks, and when."""

from msgspec import Struct

from jobtail.api.view import View


class Asking(Struct, frozen=True):
    view: View
    now: int
    user: str | None = None  # whose jobs are "your" jobs

    def whose(self, owner: str | None) -> str:
        return "your" if owner == self.user else f"{owner}'s"

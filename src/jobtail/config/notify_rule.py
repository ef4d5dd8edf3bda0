"""The settings of one `[[notify]]` rule."""

from typing import Annotated

from msgspec import Struct

from jobtail.config import readers
from jobtail.config.types import NOT_A_KEY, Duration, DurationOrZero, Name, Names, names, one_of
from jobtail.model.events import KINDS
from jobtail.model.times import DAY


def _kinds(value: object) -> frozenset[str]:
    return frozenset(one_of(kind, KINDS) for kind in names(value))


def _states(value: object) -> frozenset[str]:
    return frozenset(state.upper() for state in names(value))


class NotifyRule(Struct, frozen=True):
    name: Name
    webhook: Annotated[str, readers.web_address] | None = None
    apprise: str | None = None
    kinds: Annotated[frozenset[str], _kinds] = frozenset()
    states: Annotated[frozenset[str], _states] = frozenset()
    users: Names = frozenset()
    reasons: Names = frozenset()
    fold: DurationOrZero = 5
    max_age: Duration = DAY
    is_named: Annotated[bool, NOT_A_KEY] = True  # False if `name` only gives its place in the file

    def __repr__(self) -> str:
        return f"NotifyRule({self.name!r})"  # its address may hold a secret

    def check(self) -> None:
        """Raises ValueError if keys that are each right do not go together."""
        if bool(self.webhook) == bool(self.apprise):
            raise ValueError('webhook: set either webhook = "https://..." or apprise = "mailto://..."')

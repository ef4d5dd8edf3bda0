"""One `[[notify]]` rule. Addresses and headers may hold secrets, so no complaint repeats them."""

import re
import shlex
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Final, Literal, NamedTuple
from urllib.parse import unquote

from msgspec import Struct, field

from jobtail.config import readers, types
from jobtail.config.headers import Headers
from jobtail.config.types import NOT_A_KEY, Duration, DurationOrZero, FilePath, FromFolder, Name, Names
from jobtail.model.attempts import CAUSES
from jobtail.model.events import KINDS, TASK_CAUSES
from jobtail.model.filter import Filter
from jobtail.model.node_states import MARKS
from jobtail.model.node_states import STATE_WORDS as NODE_STATES
from jobtail.model.policy import StallLimits
from jobtail.model.states import SLURM_STATES
from jobtail.model.text import suggest
from jobtail.model.times import DAY, HOUR, MINUTE

USER: Final = "{user}"

_BETWEEN_ADDRESSES = re.compile(r"[\s,;]+(?=[A-Za-z0-9]+://)")
_USER_IN_HOST = re.compile(r"^\w+://(?:[^/?#]*@)?[^/?#@]*\{user\}[^/?#@]*(?:[/?#]|$)")
_USER_IN_MAIL_HOST = re.compile(
    r"[?&](?:smtp|host|port)=[^&]*\{user\}|[?&/][^@]*@[\w.-]*\{user\}", re.IGNORECASE
)
_USER_IN_LOGIN = re.compile(r"\w+://[^/?#]*\{user\}")
_PLACEHOLDER = re.compile(r"\{\s*(?:user|owner)\w*\s*\}", re.IGNORECASE)

_MOST_LOG_LINES = 100
_FOOTER_CHARACTERS = 1000
_FILTER_KEYS = (
    *("kinds", "states", "reasons", "causes", "except_causes"),
    *("users", "accounts", "partitions", "names"),
)
_STATES = [*sorted(SLURM_STATES), *sorted(NODE_STATES - SLURM_STATES)]
_KINDS_WITH_FREE_REASONS = frozenset({"node_state_changed", "source_down", "source_up"})
_LIMIT_REASONS = ("time", "memory")  # of job_near_limit


class Rate(NamedTuple):
    messages: int
    seconds: float


_MAIL_TO_AN_OWNER = (Rate(3, 10 * MINUTE), Rate(6, HOUR))


def _command(value: object, folder: Path) -> tuple[str, ...]:
    words = shlex.split(value) if isinstance(value, str) else value
    if (
        not isinstance(words, list)
        or not words
        or not all(isinstance(w, str) and "\0" not in w for w in words)
    ):
        raise ValueError(
            'must be a program and its arguments, such as ["/usr/local/bin/page", "--team", "hpc"]'
        )
    if any(USER in word for word in words):
        raise ValueError("{user} is not filled in here; each event in the command's input names its user")
    program = types.text(words[0])
    return (str(types.path(program, folder)) if "/" in program else program, *words[1:])


def _apprise(value: object) -> str:
    return " ".join(map(types.text, value) if isinstance(value, list) else [types.text(value)]).strip()


def _log_lines(value: object) -> int:
    if isinstance(value, bool):
        return 10 * value
    if not isinstance(value, int) or not 0 <= value <= _MOST_LOG_LINES:
        raise ValueError(f"must be a number of lines, up to {_MOST_LOG_LINES}, with no quotes")
    return value


def _footer(value: object) -> str:
    if not isinstance(value, str) or len(value) > _FOOTER_CHARACTERS:
        raise ValueError(f"must be text in quotes, of up to {_FOOTER_CHARACTERS:,} characters")
    return value.strip()


def _max_messages(value: object) -> tuple[Rate, ...]:
    if value is False:
        return ()
    rates = []
    for text in value if isinstance(value, list) else [value]:
        match = re.fullmatch(r" *([1-9][0-9]{0,5}) */ *([0-9]?)(\S.*)", str(text))
        if not match:
            raise ValueError('must be messages in a period, such as "6/h" or "3/10m", or false for no limit')
        rates.append(Rate(int(match[1]), types.duration((match[2] or "1") + match[3])))
    return tuple(rates)


# A value that no event can have is refused, because the rule would never fire.


def _kinds(value: object) -> frozenset[str]:
    return frozenset(types.one_of(kind, KINDS) for kind in types.names(value))


def _states(value: object) -> frozenset[str]:
    """A node's state may be given whole, as in "IDLE+DRAIN" or "DOWN*"."""
    named = frozenset(state.strip().upper() for state in types.names(value))
    for state in named:
        for word in state.split("+"):
            types.one_of(word.rstrip("".join(MARKS)), _STATES)
    return named


def _causes(value: object) -> frozenset[str]:
    known = list(dict.fromkeys((*CAUSES, *TASK_CAUSES)))
    return frozenset(types.one_of(cause.strip().lower(), known) for cause in types.names(value))


def _check_reasons(reasons: Collection[str], kinds: frozenset[str], states: frozenset[str]) -> None:
    """A node's or a source's reason is free text, so a rule that asks for their events may name any."""
    if not reasons or kinds & _KINDS_WITH_FREE_REASONS or (not kinds and states - SLURM_STATES):
        return
    from jobtail.words.reasons import REASON_NAMES, is_known_reason  # most rules have no need of its tables

    own = (*StallLimits.__struct_fields__, *_LIMIT_REASONS)
    for reason in reasons:
        if reason not in own and not is_known_reason(reason):
            fix = suggest(reason, (*own, *REASON_NAMES))
            if not fix.startswith("did you mean"):
                fix = (
                    "name a stall, such as 'no_progress', or one of Slurm's reasons, such as 'TimeLimit'. "
                    'For a node\'s reason, add kinds = ["node_state_changed"]'
                )
            raise ValueError(f"reasons: {reason!r} is not known; {fix}")


class NotifyRule(Struct, frozen=True):
    name: Name
    webhook: Annotated[str, readers.web_address] | None = None
    apprise: Annotated[str, _apprise] | None = None
    kinds: Annotated[frozenset[str], _kinds] = frozenset()
    states: Annotated[frozenset[str], _states] = frozenset()
    users: Annotated[frozenset[str], readers.listed_names] = frozenset()
    reasons: Names = frozenset()
    fold: DurationOrZero = 5
    max_age: Duration = DAY
    command: Annotated[tuple[str, ...], FromFolder(_command)] = ()
    headers: Headers = ()
    causes: Annotated[frozenset[str], _causes] = frozenset()
    except_causes: Annotated[frozenset[str], _causes] = frozenset()
    names: Names = frozenset()  # globs
    accounts: Annotated[frozenset[str], readers.listed_names] = frozenset()
    partitions: Annotated[frozenset[str], readers.listed_names] = frozenset()
    arrays: Literal["summary", "tasks"] = "summary"
    every_event: bool = True
    log_lines: Annotated[int, _log_lines] = 0
    max_messages: Annotated[tuple[Rate, ...], _max_messages] | None = None
    address_file: FilePath | None = field(default=None, name="addresses")
    footer: Annotated[str, _footer] = ""
    is_named: Annotated[bool, NOT_A_KEY] = True  # False if `name` only gives its place in the file

    def __repr__(self) -> str:
        return f"NotifyRule({self.name!r})"

    def addresses(self) -> list[str]:
        """Apprise may have several. For a command, it is the command line."""
        if self.apprise:
            return list(dict.fromkeys(_BETWEEN_ADDRESSES.split(self.apprise)))
        return [self.webhook or shlex.join(self.command)]

    def filter(self) -> Filter:
        return Filter(**{key: tuple(sorted(getattr(self, key))) for key in _FILTER_KEYS})  # type: ignore[arg-type]

    def limits(self, is_for_each_owner: bool) -> tuple[Rate, ...]:
        """How many messages one recipient may get. By default, only mail to a job's owner is limited."""
        if self.max_messages is not None:
            return self.max_messages
        return _MAIL_TO_AN_OWNER if self.apprise and is_for_each_owner else ()

    def check(self) -> None:
        """Raises ValueError if keys that are each right do not go together."""
        if sum(map(bool, (self.webhook, self.apprise, self.command))) != 1:
            raise ValueError(
                'webhook: set either webhook = "https://...", apprise = "mailto://..." or command = ["..."]'
            )
        if self.headers and not self.webhook:
            raise ValueError("headers: only a webhook takes them")
        if self.address_file and not any(USER in address for address in self.addresses()):
            raise ValueError(f"addresses: the rule's own address needs {USER}, as in to={USER}@example.org")
        if self.address_file and any(map(_USER_IN_LOGIN.match, self.addresses())):
            raise ValueError(f"addresses: {USER} cannot stand before the host; write to={USER}@example.org")
        if self.causes and self.causes <= self.except_causes:
            raise ValueError("except_causes: it leaves none of causes, so the rule would never fire")
        _check_reasons(self.reasons, self.kinds, self.states)
        for address in () if self.command else self.addresses():
            _check_placeholder("webhook" if self.webhook else "apprise", address)


def _check_placeholder(key: str, address: str) -> None:
    if any(found != USER for found in _PLACEHOLDER.findall(address)):
        raise ValueError(f"{key}: write the owner's name as {USER}")
    after_scheme = unquote(address.partition("://")[2])
    if _USER_IN_HOST.search(address) or (key == "apprise" and _USER_IN_MAIL_HOST.search(after_scheme)):
        raise ValueError(
            f"{key}: {USER} cannot be in a host's name; put it in the path, or write to={USER}@example.org"
        )

"""What the store keeps of a rule: its cursor among the events, and each recipient's backlog."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Final, Literal, Self, TypeAlias

from msgspec import Raw, Struct, field, msgpack, structs

from jobtail.config import NotifyRule
from jobtail.config.notify_rule import Rate
from jobtail.model.events import StoredEvent
from jobtail.model.filter import Filter
from jobtail.model.states import END_STATES, REJECTED
from jobtail.model.subscriptions import Level
from jobtail.model.times import unix_time
from jobtail.words.events import is_trouble

CURSOR_SPACE: Final = "outbox"  # by the rule's name
BACKLOG_SPACE: Final = "outbox/backlog"  # by `Backlog.key`
SUBSCRIPTION_SPACE: Final = "outbox/subscription"  # by user

# The owner of an interactive job has already seen these ends at the terminal.
_SEEN_AT_ONCE = (
    *("exit_status", "command_not_found", "not_executable", "signal", "step_failed"),
    *("cancelled", "cancelled_by_owner"),
)

# Why an array is reported now: it has ended, all its first tasks have failed, or it has run for long.
Occasion: TypeAlias = Literal["ended", "failing", "running"]


def array_key(event: StoredEvent) -> str:
    return f"{event['array_job_id']} {event['cluster']}"


def is_end(event: StoredEvent) -> bool:
    kind: str = event["kind"]
    return kind == "job_vanished" or (kind == "job_state_changed" and event["to"] in END_STATES)


def _is_unseen_trouble(event: StoredEvent, wanted: Filter) -> bool:
    """A job that leaves both its CPUs and its GPUs idle has two stalls, but its owner needs one message."""
    if event["kind"] == "job_stalled" and event.get("after") and not wanted.reasons:
        return False
    return is_trouble(event) and not (event.get("interactive") and event.get("cause") in _SEEN_AT_ONCE)


class RuleFilter(Struct, frozen=True):
    """The part of a rule that chooses events."""

    wanted: Filter
    only_trouble: bool
    max_age: float
    holds_arrays: bool

    @classmethod
    def of(cls, rule: NotifyRule) -> Self:
        only_trouble = not (rule.kinds or rule.states or rule.reasons or rule.causes)
        return cls(rule.filter(), only_trouble, rule.max_age, rule.arrays == "summary")

    def wants(self, event: StoredEvent, now: float, level: Level | None = None) -> bool:
        """`level` is the recipient's subscription, if they have chosen one."""
        wanted = self.wanted
        if event.get("cause") == REJECTED and REJECTED not in wanted.causes:  # sbatch has already said so
            return False
        if level in ("all", "daily") and (
            is_end(event) or event["kind"] in ("manager_exited", "manager_gone")
        ):
            wanted = structs.replace(wanted, kinds=(), states=(), reasons=(), causes=())
        elif level == "off" or (
            (self.only_trouble or level == "trouble") and not _is_unseen_trouble(event, wanted)
        ):
            return False
        return wanted.matches(event) and now - unix_time(event["time"]) <= self.max_age


class Cursor(Struct):
    read_up_to: int  # each event up to this id is sent, unwanted, or in a backlog
    selection: RuleFilter
    addresses: list[str]  # their fingerprints; empty if they are not known
    is_named: bool
    # The rule's earlier filters, oldest first. Each comes with the id of the last event that it applied to.
    former: list[tuple[int, RuleFilter]] = []

    def wants(self, event: StoredEvent, now: float, level: Level | None) -> bool:
        """An event must pass every filter since it was stored, so a widened rule sends no old events."""
        return self.selection.wants(event, now, level) and all(
            old.wants(event, now, level) for until, old in self.former if event["id"] <= until
        )

    def holds_back(self, event: StoredEvent) -> bool:
        """Whether it is the end of an array's task, which waits for the array's summary."""
        then = next((old for until, old in self.former if event["id"] <= until), self.selection)
        return then.holds_arrays and "array_job_id" in event and is_end(event)


class Span(Struct):
    """A range of event ids, above `after` and up to `until`, that holds a recipient's events among others."""

    after: int = 0
    until: int = 0
    count: int = 0  # of the recipient's events; if fewer are found later, some were lost
    noted_at: float = 0  # when the first of them was noted

    def add(self, event_id: int, now: float) -> None:
        if not self.count:
            self.after, self.noted_at = event_id - 1, now
        self.until = event_id
        self.count += 1


class HeldArray(Struct):
    """The ends of an array's tasks, held back so that they go in one message when the array ends."""

    cluster: str
    job_id: str
    span: Span
    was_reported: bool = False  # so it gets no early warning


class Batch(Struct):
    """The events of one message. It is fixed before the first attempt, so a retry sends the same message."""

    label: str  # the rule's name when it was formed; the message's id starts with it
    formed_at: float
    span: Span
    arrays: list[tuple[HeldArray, Occasion]]
    left: int  # events not yet sent or given up
    sent_up_to: int = 0  # the last event's id in the parts that are done
    part: int = 1  # the next part
    title: str = ""
    id_suffix: str | None = None  # a hash of its events, because a restored store reuses event ids
    part_bytes: int | None = None  # set once the receiver has found a part too large
    is_digest: bool = False

    def spans(self) -> list[Span]:
        return [span for span in (self.span, *(held.span for held, _ in self.arrays)) if span.count]


class Backlog(Struct):
    """What one recipient has yet to get."""

    rule: str
    address: str  # its fingerprint
    owner: str | None
    waiting: Span = field(default_factory=Span)
    arrays: dict[str, HeldArray] = {}  # by `array_key`
    batch: Batch | None = None
    batch_times: list[float] = []  # of the latest batches, for as long as `max_messages` counts them
    digest_at: float = 0  # when all that is waiting is due, if the owner takes a daily digest

    @property
    def key(self) -> str:
        return f"{self.rule}\n{self.address}\n{self.owner or ''}"

    def spans(self) -> Iterator[Span]:
        spans = (self.waiting, *(held.span for held in self.arrays.values()))
        yield from (span for span in spans if span.count)
        yield from self.batch.spans() if self.batch else ()

    def events_left(self) -> int:
        held = sum(held.span.count for held in self.arrays.values())
        return self.waiting.count + held + (self.batch.left if self.batch else 0)

    def allowed_at(self, limits: Sequence[Rate]) -> float:
        """The earliest time for another batch."""
        times = self.batch_times
        return max((times[-most] + seconds for most, seconds in limits if len(times) >= most), default=0)

    def form_batch(self, occasions: Mapping[str, Occasion], now: float) -> None:
        """Moves all that is waiting, and the arrays that have an occasion, into the batch."""
        arrays = [(self.arrays.pop(key), occasion) for key, occasion in occasions.items()]
        for key, (held, occasion) in zip(occasions, arrays, strict=True):
            if occasion != "ended":
                rest = Span(held.span.until, noted_at=now)
                self.arrays[key] = structs.replace(held, span=rest, was_reported=True)
        if arrays or self.waiting.count:
            count = self.waiting.count + sum(held.span.count for held, _ in arrays)
            self.batch, self.waiting = Batch(self.rule, now, self.waiting, arrays, count), Span()
            self.batch.is_digest = bool(self.digest_at)
        self.digest_at = 0


class RuleState(Struct):
    """All that is stored for one rule."""

    cursor: Cursor
    backlogs: dict[str, Backlog] = {}  # by their keys

    @property
    def done_up_to(self) -> int:
        """The rule needs no event up to this id any more."""
        needed = (span.after for backlog in self.backlogs.values() for span in backlog.spans())
        return min(needed, default=self.cursor.read_up_to)


def as_row(value: object) -> Raw | None:
    """Encoded at once, because the original goes on changing while the row is written."""
    return None if value is None else Raw(msgpack.encode(value))

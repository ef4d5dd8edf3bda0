"""A batch of events in words.

Events that are alike form a group, of which the first few are shown. Rare groups come first and
cancellations last, so that one failure in a flood is at the top. Jobs and arrays get `why`'s explanation.
"""

from collections import Counter
from collections.abc import Hashable, Iterable
from itertools import islice

from msgspec import Struct

from jobtail.model.events import StoredEvent
from jobtail.model.records import Job
from jobtail.model.text import clip, printable
from jobtail.notify.lookups import explanation_of
from jobtail.notify.message import defuse
from jobtail.notify.place import Batch, Occasion, array_key
from jobtail.notify.selection import is_end, owner_of
from jobtail.notify.task_failures import OUTCOMES, TaskFailures, manager_key
from jobtail.store import StoreReader
from jobtail.words import events as wording

_LINES_SHOWN = 20
_JOBS_EXPLAINED = 5
_ARRAYS_EXPLAINED = 5
_LOGS_SHOWN = 3
_TITLE_COLUMNS, _LINE_COLUMNS = 120, 5_000
_OCCASIONS: dict[Occasion, str] = {
    "ended": "ended",
    "failing": "is failing from the start",
    "running": "is still running",
}
_EARLY_WORD = "Every task that has ended so far has failed. `scancel {id}` stops the rest."


class Summary(Struct):
    title: str
    text: str
    events: int
    logs_of: list[Job]  # those whose logs are worth adding


class _Group(Struct):
    first: list[StoredEvent]
    events: int = 0
    tasks: TaskFailures | None = None  # if they are the failures of one manager's tasks

    def add(self, event: StoredEvent) -> None:
        self.events += 1
        if self.events <= _LINES_SHOWN:
            self.first.append(event)
        if event["kind"] in OUTCOMES:
            self.tasks = self.tasks or TaskFailures(event)
            self.tasks.add(event)


def summarise(store: StoreReader, batch: Batch, events: Iterable[StoredEvent]) -> Summary:
    occasions = {f"{held.job_id} {held.cluster}": occasion for held, occasion in batch.arrays}
    array_tallies: dict[str, Counter[str]] = {key: Counter() for key in occasions}
    tally: Counter[str] = Counter()
    groups: dict[Hashable, _Group] = {}
    count = 0
    for event in events:
        count += 1
        what = _outcome(event)
        tally[what] += event["count"]
        if "array_job_id" in event and array_key(event) in occasions and is_end(event):
            array_tallies[array_key(event)][what] += event["count"]
            continue
        key = manager_key(event) if event["kind"] in OUTCOMES else _likeness(event)
        groups.setdefault(key, _Group([])).add(event)
    writer = _Writer(store, batch.formed_at)
    writer.say_groups([group for group in groups.values() if not _is_cancellation(group)])
    writer.say_arrays(batch, array_tallies)
    writer.say_groups([group for group in groups.values() if _is_cancellation(group)])
    title = _counts(tally)
    if not groups and len(batch.arrays) == 1:
        held, occasion = batch.arrays[0]
        # After an early word, these events are only some of its failures.
        title = f"array {held.job_id} {_OCCASIONS[occasion]}" + (f": {title}" * (not held.had_word))
    elif len(groups) == 1 and not batch.arrays and (tasks := next(iter(groups.values())).tasks):
        title = printable(tasks.heading())
    elif count == 1 and not batch.arrays:
        (only,) = next(iter(groups.values())).first
        title = f"{wording.subject(only)} {wording.change(only)}"
    title = clip(f"jobtail: {title or f'{len(batch.arrays)} arrays ended'}", _TITLE_COLUMNS)
    return Summary(defuse(title), "\n".join(writer.lines), count, writer.logs_of[:_LOGS_SHOWN])


def part_text(events: list[StoredEvent]) -> str:
    """For a piece after the first."""
    tally: Counter[str] = Counter()
    for event in events:
        tally[_outcome(event)] += event["count"]
    return defuse(f"More events of the message before: {_counts(tally)}.")


def _outcome(event: StoredEvent) -> str:
    if event["kind"] in OUTCOMES:
        return f"tasks {OUTCOMES[event['kind']]}"
    is_change = event["kind"] in ("job_state_changed", "node_state_changed")
    return printable(event["to"] if is_change else event["kind"])


def _counts(tally: Counter[str]) -> str:
    return ", ".join(f"{count} {what}" for what, count in tally.most_common())


def _is_cancellation(group: _Group) -> bool:
    return group.first[0].get("to") == "CANCELLED"


def _likeness(event: StoredEvent) -> Hashable:
    return (owner_of(event), *map(event.get, ("kind", "to", "cause", "exit_code", "reason", "project")))


class _Writer:
    def __init__(self, store: StoreReader, now: float) -> None:
        self.lines: list[str] = []
        self.logs_of: list[Job] = []
        self._store, self._now = store, now
        self._explained: set[tuple[str, str]] = set()

    def say_groups(self, groups: list[_Group]) -> None:
        groups.sort(key=lambda group: group.events)
        shown = groups[:_LINES_SHOWN]
        is_few = sum(group.events for group in groups) <= _JOBS_EXPLAINED
        for group in shown:
            if group.tasks:
                self._say(group.tasks.heading())
                for line in group.tasks.details():
                    self._say(line, indent="  ")
                continue
            events = group.first[: _LINES_SHOWN if is_few else _LINES_SHOWN // len(shown)]
            for event in events:
                self._say(wording.headline(event))
                if is_few or event is events[0]:
                    self._explain_job(event)
            if rest := group.events - len(events):
                self.lines.append(f"… and {rest} more like it; see `jobtail events`")
        if rest := sum(group.events for group in groups[_LINES_SHOWN:]):
            self.lines.append(f"… and {rest} more; see `jobtail events`")

    def say_arrays(self, batch: Batch, tallies: dict[str, Counter[str]]) -> None:
        arrays = sorted(
            zip(batch.arrays, tallies.values(), strict=True), key=lambda pair: set(pair[1]) == {"CANCELLED"}
        )
        for rank, ((held, occasion), tally) in enumerate(islice(arrays, _LINES_SHOWN)):
            counts = f": {_counts(tally)}" + " since the last message" * held.had_word if tally else ""
            self._say(f"array {held.job_id} {_OCCASIONS[occasion]}{counts}")
            if occasion == "failing":
                self._say(_EARLY_WORD.format(id=held.job_id), indent="  ")
            if rank < _ARRAYS_EXPLAINED:
                self._explain(held.cluster, held.job_id)
        if len(arrays) > _LINES_SHOWN:
            self.lines.append(f"… and {len(arrays) - _LINES_SHOWN} more arrays; see `jobtail jobs --failed`")

    def _explain_job(self, event: StoredEvent) -> None:
        is_worth_it = event["kind"] in ("job_stalled", "job_requeued") or is_end(event)
        if not is_worth_it or len(self._explained) >= _JOBS_EXPLAINED:
            return
        job = event["job_id"]
        if "array_job_id" in event:
            job = f"{event['array_job_id']}_[{event['array_tasks']}]"
        if (event["cluster"], job) not in self._explained:
            self._explained.add((event["cluster"], job))
            self._explain(event["cluster"], job)

    def _explain(self, cluster: str, job: str) -> None:
        if told := explanation_of(self._store, cluster, job, self._now):
            # The list to rerun goes first, where a short message still has room for it.
            advice = sorted(told.advice, key=lambda line: "--array=" not in line)
            for line in (*told.lines, *advice):
                self._say(line, indent="  ")
            if told.log_of:
                self.logs_of.append(told.log_of)

    def _say(self, line: str, indent: str = "") -> None:
        # A defused backtick would leave an invisible character in a command that people copy.
        self.lines.append(indent + defuse(clip(printable(line), _LINE_COLUMNS).replace("`", '"')))

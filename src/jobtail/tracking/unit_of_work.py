"""Collects what tracking changes, until it is written in one transaction."""

from collections import Counter
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any, TypeVar

from jobtail.model.attempts import Attempt
from jobtail.model.changes import Changes, StoredState
from jobtail.model.events import Event
from jobtail.model.metrics import counter
from jobtail.tracking.counters import Counters, Series
from jobtail.tracking.tables import JobTable, Table

T = TypeVar("T")

_event_labels = attrgetter("cluster", "kind")
_job_of = attrgetter("cluster", "key", "incarnation")

EVENTS = counter("events_total", "kind", "Events recorded.")


class UnitOfWork:
    def __init__(self, stored: StoredState, now: float) -> None:
        self.now = now  # the wall clock, set by the caller before each batch
        self._stored = stored
        self._last_id = stored.last_event_id()
        self._events: list[Event] = []
        # By job and number. The flag is false for an attempt that is to be deleted.
        self._attempts: dict[tuple[str, str, int], dict[int, tuple[Attempt, bool]]] = {}
        self._tables: dict[str, Table[Any]] = {}
        self._jobs: dict[str, JobTable] = {}
        self.counters = Counters(self.table("counter", Series))

    def table(self, space: str, kind: type[T], preload: bool = True) -> Table[T]:
        if space not in self._tables:
            table = self._tables[space] = Table(space, kind, self._stored)
            if preload:
                table.live.update(table.load())
        return self._tables[space]

    def jobs(self, cluster: str, count_states: Callable[[], Mapping[str, int]]) -> JobTable:
        """`count_states` gives how many jobs the queue has in each state. It is stored at each commit."""
        if cluster not in self._jobs:
            self._jobs[cluster] = JobTable(cluster, self._stored, count_states)
        return self._jobs[cluster]

    def emit(self, event: Event) -> None:
        self._last_id += 1
        event.id = self._last_id
        self._events.append(event)

    def record_attempt(self, attempt: Attempt) -> None:
        """Add an attempt, or replace the one that has its number."""
        self._attempts.setdefault(_job_of(attempt), {})[attempt.number] = (attempt, True)

    def forget_attempt(self, attempt: Attempt) -> None:
        self._attempts.setdefault(_job_of(attempt), {})[attempt.number] = (attempt, False)

    def attempts_of(self, cluster: str, key: str, incarnation: int) -> list[Attempt]:
        """A job's attempts in order, whether or not they have been committed."""
        stored = self._stored.recall_attempts(cluster, key, incarnation)
        if (changed := self._attempts.get((cluster, key, incarnation))) is None:
            return stored
        by_number = {attempt.number: (attempt, True) for attempt in stored} | changed
        return [by_number[number][0] for number in sorted(by_number) if by_number[number][1]]

    @property
    def pending(self) -> int:
        rows = sum(map(len, self._tables.values())) + sum(map(len, self._jobs.values()))
        return len(self._events) + len(self._attempts) + rows

    def drain(self) -> Changes:
        for labels, count in Counter(map(_event_labels, self._events)).items():
            self.counters.add(EVENTS, labels, count)
        self.counters.save()
        changes = Changes(int(self.now), self._events, [], [], [])
        for attempts in self._attempts.values():
            for attempt, is_kept in attempts.values():
                (changes.attempts if is_kept else changes.deleted_attempts).append(attempt)
        self._events, self._attempts = [], {}
        for table in self._tables.values():
            table.drain_into(changes)
        for jobs in self._jobs.values():
            jobs.drain_into(changes)
        return changes

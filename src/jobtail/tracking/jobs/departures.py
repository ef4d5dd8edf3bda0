"""Jobs that a snapshot no longer holds.

One that had ended is let go. One that had not is marked as missing, so that accounting can be asked about it.
If nothing then says how it ended, it has vanished.
"""

from collections.abc import Iterable

from jobtail.model.policy import Scope
from jobtail.model.states import END_STATES, REVOKED
from jobtail.model.times import DAY, MINUTE
from jobtail.model.tracked import TrackedJob
from jobtail.tracking.jobs.arrays import is_range_key
from jobtail.tracking.jobs.index import JobIndex, QueueSnapshot
from jobtail.tracking.jobs.lifecycle import Lifecycle
from jobtail.tracking.snapshot import Snapshot, source_of

# Pages never say that a job has left, so their jobs leave the gauges after this much snapshot time.
_ENDED_STAYS = 10 * MINUTE
_UNHEARD_STAYS = 7 * DAY
_DONE_HERE = END_STATES | {REVOKED}


class Departures:
    def __init__(self, index: JobIndex, lifecycle: Lifecycle) -> None:
        self._index, self._lifecycle = index, lifecycle
        self._swept_at: dict[str, int] = {}  # by source

    def _in_order(self, keys: Iterable[str]) -> list[TrackedJob]:
        return [self._index.entries.live[key] for key in sorted(keys, key=lambda key: (len(key), key))]

    def missing(self, lister: str) -> list[TrackedJob]:
        """The jobs that have left this lister's queue with no end, and wait for accounting."""
        live, keys = self._index.entries.live, self._index.listing(lister).unfingerprinted
        return self._in_order(key for key in keys if (entry := live.peek(key)) and entry.missing_since)

    def _absent(self, snapshot: Snapshot, keys: Iterable[str]) -> list[TrackedJob]:
        entries = self._in_order(keys)
        if snapshot.origin.live:
            return entries
        return [
            entry
            for entry in entries
            if snapshot.time >= self._index.known_until(entry) or not snapshot.exact
        ]

    def close_queue(self, snapshot: Snapshot, family: str = "", is_whole: bool = True) -> list[TrackedJob]:
        """Let go of ended jobs that have left. Gives those that left with no end, marked as missing."""
        index, missing = self._index, []
        members = index.listing(snapshot.lister).members
        awaited = {*index.begin_snapshot(snapshot).values(), *snapshot.awaited_keys} - snapshot.seen
        for entry in self._absent(snapshot, filter(members.__contains__, awaited)):
            if entry.state in _DONE_HERE or self._is_listed_elsewhere(entry, snapshot):
                self._release(entry, snapshot.time, snapshot.lister)
            elif is_whole:
                entry.missing_since = entry.missing_since or snapshot.time
                index.forget_fingerprints(entry)
                index.entries.put(entry.key, entry)
                missing.append(entry)
        last_queue = index.last_queues.live.get(snapshot.lister)
        if is_whole and (last_queue is None or snapshot.time >= last_queue.time or snapshot.origin.live):
            index.last_queues.put(snapshot.lister, QueueSnapshot(snapshot.time, family))
        return missing

    def close_page(self, snapshot: Snapshot) -> list[TrackedJob]:
        """A page speaks only of its own jobs, but an array's record names all of its waiting tasks."""
        if not snapshot.arrays:
            return []
        members = self._index.listing(snapshot.lister).members
        awaited = (
            members
            if snapshot.awaited is None
            else {*snapshot.awaited.values(), *snapshot.awaited_keys} & members.keys()
        )
        ranges = (key for key in awaited if is_range_key(key) and key.partition("#")[0] in snapshot.arrays)
        return [e for e in self._absent(snapshot, set(ranges) - snapshot.seen) if e.state not in _DONE_HERE]

    def lists_queues(self, lister: str, family: str) -> bool:
        last_queue = self._index.last_queues.live.get(lister)
        return last_queue is not None and last_queue.family == family

    def _is_listed_elsewhere(self, entry: TrackedJob, snapshot: Snapshot) -> bool:
        last_queues = (
            self._index.last_queues.live.get(lister) for lister in entry.listers if lister != snapshot.lister
        )
        return not entry.missing_since and any(queue and queue.time > snapshot.time for queue in last_queues)

    def vanish(self, entries: Iterable[TrackedJob], snapshot: Snapshot) -> None:
        """Stop waiting for these missing jobs. They are remembered, in case one turns up again."""
        for entry in entries:
            if self._index.entries.live.get(entry.key) is entry and entry.state not in END_STATES:
                self._index.lift(entry)
                self._lifecycle.leave(entry, snapshot)
                self._index.delist(entry, *entry.listers)
                entry.observed_at = max(entry.observed_at, snapshot.time)
                self._index.place(entry)

    def _release(self, entry: TrackedJob, now: int, *listers: str) -> None:
        self._index.lift(entry)
        self._index.delist(entry, *listers)
        if not entry.listers:
            entry.observed_at = max(entry.observed_at, now)
        self._index.place(entry)

    def sweep(self, snapshot: Snapshot) -> None:
        """Drop, with no event, what this file source has long stopped mentioning."""
        if abs(snapshot.time - self._swept_at.get(snapshot.origin.name, 0)) < _ENDED_STAYS:
            return
        self._swept_at[snapshot.origin.name] = snapshot.time
        index = self._index

        def is_stale(entry: TrackedJob) -> bool:
            stays = _ENDED_STAYS if entry.state in END_STATES else _UNHEARD_STAYS
            return snapshot.time - index.known_until(entry) > stays

        for lister, listing in list(index.listings.items()):
            last_queue = index.last_queues.live.get(lister)
            if source_of(lister) != snapshot.origin.name or (
                last_queue and snapshot.time - last_queue.time < _ENDED_STAYS
            ):
                continue
            unseen = (key for key in listing.members if key not in snapshot.seen)
            for entry in index.entries.live.picked(unseen, is_stale):
                self._release(entry, entry.observed_at, lister)
            if not listing.members and lister != snapshot.lister:
                del index.listings[lister]

    def forget(self, name: str) -> None:
        """Drop, with no event, the jobs of a source or a lister that is no longer followed."""
        for lister, listing in list(self._index.listings.items()):
            if name in (lister, source_of(lister)):
                for entry in [self._index.entries.live[key] for key in listing.members]:
                    self._release(entry, entry.observed_at, lister)
                del self._index.listings[lister]
                self._index.last_queues.delete(lister)

    def narrow(self, source: str, scope: Scope) -> None:
        """Drop, with no event, the jobs that a source's new filters leave out."""
        live = self._index.entries.live
        for lister, listing in self._index.listings.items():
            if source_of(lister) == source:
                for entry in live.picked(listing.members, lambda entry: not scope.holds_job(entry.job)):
                    self._release(entry, entry.observed_at, lister)

    def rewind(self, lister: str, clock_step: int) -> None:
        """After the clock is put back, what this lister saw must not seem to come from the future."""
        for key in self._index.listing(lister).members:
            self._index.entries.live[key].observed_at += clock_step

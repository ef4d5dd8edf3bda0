"""Jobs that a snapshot no longer holds."""

from collections.abc import Container, Iterable

from jobtail.model.states import END_STATES
from jobtail.model.times import DAY, MINUTE
from jobtail.tracking.jobs.announcer import Announcer
from jobtail.tracking.jobs.arrays import is_range_key
from jobtail.tracking.jobs.book import Book, Roll
from jobtail.tracking.jobs.entry import Entry
from jobtail.tracking.view import View, source_of

# Pages never say that a job has left, so their jobs leave the gauges after this much snapshot time.
_ENDED_STAYS = 10 * MINUTE
_UNHEARD_STAYS = 7 * DAY


class Departures:
    def __init__(self, book: Book, announcer: Announcer) -> None:
        self._book, self._announcer = book, announcer
        self._swept_at = 0

    def _absent(self, view: View, keys: Iterable[str]) -> list[Entry]:
        entries = [self._book.entries.live[key] for key in sorted(keys, key=lambda key: (len(key), key))]
        if view.origin.live:
            return entries
        return [entry for entry in entries if view.time >= self._book.known_until(entry) or not view.exact]

    def close_queue(self, view: View, family: str = "", is_whole: bool = True) -> list[Entry]:
        """Let go of ended jobs that have left. Gives those that left with no end, marked as missing."""
        book, missing = self._book, []
        members = book.listing(view.lister).members
        awaited = {*book.call_roll(view).values(), *view.awaited_keys} - view.seen
        for entry in self._absent(view, filter(members.__contains__, awaited)):
            if entry.state in END_STATES or self._is_listed_elsewhere(entry, view):
                self._release(entry, view.time, view.lister)
            elif is_whole:
                entry.missing_since = entry.missing_since or view.time
                book.forget_fingerprints(entry)
                book.entries.put(entry.key, entry)
                missing.append(entry)
        roll = book.rolls.live.get(view.lister)
        if is_whole and (roll is None or view.time >= roll.time or view.origin.live):
            book.rolls.put(view.lister, Roll(view.time, family))
        return missing

    def close_page(self, view: View) -> list[Entry]:
        """A page speaks only of its own jobs, but an array's record names all of its waiting tasks."""
        if not view.arrays:
            return []
        members = self._book.listing(view.lister).members
        awaited = (
            members if view.awaited is None else {*view.awaited.values(), *view.awaited_keys} & members.keys()
        )
        ranges = (key for key in awaited if is_range_key(key) and key.partition("#")[0] in view.arrays)
        return [e for e in self._absent(view, set(ranges) - view.seen) if e.state not in END_STATES]

    def lists_queues(self, lister: str, family: str) -> bool:
        roll = self._book.rolls.live.get(lister)
        return roll is not None and roll.family == family

    def _is_listed_elsewhere(self, entry: Entry, view: View) -> bool:
        rolls = (self._book.rolls.live.get(lister) for lister in entry.listers if lister != view.lister)
        return not entry.missing_since and any(roll and roll.time > view.time for roll in rolls)

    def vanish(self, entries: Iterable[Entry], view: View) -> None:
        """Those still here have no known outcome. They are remembered, in case one turns up."""
        for entry in entries:
            if self._book.entries.live.get(entry.key) is entry and entry.state not in END_STATES:
                self._announcer.vanish(entry, view)
                entry.vanished = True
                self._release(entry, view.time, *entry.listers)

    def _release(self, entry: Entry, now: int, *listers: str) -> None:
        self._book.lift(entry)
        self._book.delist(entry, *listers)
        if not entry.listers:
            entry.observed_at = max(entry.observed_at, now)
        self._book.place(entry)

    def sweep(self, view: View) -> None:
        """Drop, with no event, what this file source has long stopped mentioning."""
        if abs(view.time - self._swept_at) < _ENDED_STAYS:
            return
        self._swept_at = view.time
        book = self._book
        for lister, listing in list(book.listings.items()):
            roll = book.rolls.live.get(lister)
            if source_of(lister) != view.origin.name or (roll and view.time - roll.time < _ENDED_STAYS):
                continue
            for entry in [book.entries.live[key] for key in listing.members if key not in view.seen]:
                stays = _ENDED_STAYS if entry.state in END_STATES else _UNHEARD_STAYS
                if view.time - book.known_until(entry) > stays:
                    self._release(entry, entry.observed_at, lister)
            if not listing.members and lister != view.lister:
                del book.listings[lister]

    def keep_only(self, sources: Container[str]) -> None:
        """Drop, with no event, the jobs of sources that are no longer configured."""
        for lister, listing in list(self._book.listings.items()):
            if source_of(lister) not in sources:
                for entry in [self._book.entries.live[key] for key in listing.members]:
                    self._release(entry, entry.observed_at, lister)
                del self._book.listings[lister]
                self._book.rolls.delete(lister)

    def rewind(self, lister: str, clock_step: int) -> None:
        """After the clock is put back, what this lister saw must not seem to come from the future."""
        for key in self._book.listing(lister).members:
            self._book.entries.live[key].observed_at += clock_step

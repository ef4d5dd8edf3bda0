"""The jobs of one cluster, and who lists which."""

from sys import intern

from msgspec import Struct

from jobtail.model.records import Job
from jobtail.model.times import MINUTE
from jobtail.tracking.jobs.census import Census
from jobtail.tracking.jobs.entry import Entry
from jobtail.tracking.ledger import Ledger
from jobtail.tracking.view import View

_LOOK_AHEAD = 30 * MINUTE
_SHARED_TEXT = ("state", "name", "user", "account", "partition", "reason", "exit_code", "node_list")


class Roll(Struct, array_like=True):
    """A lister's last snapshot of the whole queue."""

    time: int
    family: str  # of the file that held it


class Listing:
    """The jobs that one lister is known to hold, each with the fingerprint of its last record if any."""

    def __init__(self) -> None:
        self.members: dict[str, int | None] = {}
        self.keys: dict[int, str] = {}  # by fingerprint
        self.unprinted: set[str] = set()

    def enrol(self, key: str, fingerprint: int | None) -> None:
        if key in self.members:
            self.remove(key)
        self.members[key] = fingerprint
        if fingerprint is None:
            self.unprinted.add(key)
        else:
            self.keys[fingerprint] = key

    def remove(self, key: str) -> None:
        if (fingerprint := self.members.pop(key, None)) is None:
            self.unprinted.discard(key)
        else:
            self.keys.pop(fingerprint, None)


class Book:
    """To change an entry: lift it, change it, and place it."""

    def __init__(self, cluster: str, ledger: Ledger) -> None:
        self.entries = ledger.table(f"job/{cluster}", Entry, preload=False)
        self.rolls = ledger.table(f"roll/{cluster}", Roll)
        self.census = Census()
        self.listings: dict[str, Listing] = {}
        self.noteworthy: dict[str, Entry] = {}  # watched for a stall, or with a usage block
        self.array_entries: dict[str, int] = {}  # how many live entries each array has
        self.emptied_arrays: set[str] = set()
        self._due_soon: set[str] = set()
        self._soon = 0  # every entry that is due before then is in _due_soon
        self._lister_sets: dict[tuple[str, ...], tuple[str, ...]] = {}
        for _, entry in self.entries.load():
            self._share_text(entry)
            self.entries.live[entry.key] = entry
            self._count(entry)
            for lister in entry.listers:
                self.listing(lister).enrol(entry.key, None)

    def _share_text(self, entry: Entry) -> None:
        """Decoding gives every entry its own copy of text that thousands have in common."""
        job: Job = entry.job
        for name in _SHARED_TEXT:
            if (text := getattr(job, name)) is not None:
                setattr(job, name, intern(text))
        if entry.key == job.job_id:
            entry.key = job.job_id
        entry.state, entry.witness = entry.state and intern(entry.state), intern(entry.witness)
        entry.listers = self._lister_sets.setdefault(entry.listers, entry.listers)

    def listing(self, lister: str) -> Listing:
        listing = self.listings.get(lister)
        if listing is None:
            listing = self.listings[lister] = Listing()
        return listing

    def known_until(self, entry: Entry) -> int:
        """Unchanged records are skipped, so each whole snapshot confirms all that its lister holds."""
        rolls = (self.rolls.live.get(lister) for lister in entry.listers)
        return max([entry.observed_at, *(roll.time for roll in rolls if roll and not entry.missing_since)])

    def call_roll(self, view: View) -> dict[int, str]:
        """Begin to tick off a lister's jobs. Gives those, by fingerprint, whose records can be skipped."""
        if view.awaited is None:
            self._reopen_due(view.time)
            listing = self.listing(view.lister)
            view.awaited = listing.keys.copy()
            view.awaited_keys |= listing.unprinted
        return view.awaited

    def _reopen_due(self, now: int) -> None:
        """Time alone may have stalled these jobs, so their next records must be read."""
        live = self.entries.live
        if now >= self._soon:
            self._soon = now + _LOOK_AHEAD
            self._due_soon = {key for key, entry in live.items() if entry.due < self._soon}
        self._due_soon = {key for key in self._due_soon if key in live and live[key].due < self._soon}
        for key in self._due_soon:
            if live[key].due <= now:
                self.forget_fingerprints(live[key])

    def retimed(self) -> None:
        """Call after changing `due` without placing the entry."""
        self._soon = 0

    def lift(self, entry: Entry) -> None:
        if entry.listers:
            self.census.add(entry, -1)
            self.noteworthy.pop(entry.key, None)
            if array := entry.job.array:
                self.array_entries[array.job_id] -= 1
                if not self.array_entries[array.job_id]:
                    del self.array_entries[array.job_id]
                    self.emptied_arrays.add(array.job_id)

    def place(self, entry: Entry) -> None:
        if entry.listers:
            self.entries.put(entry.key, entry)
            self._count(entry)
        else:
            entry.watches, entry.phase, entry.missing_since = (), None, None
            self.entries.retire(entry.key, entry, entry.observed_at)

    def _count(self, entry: Entry) -> None:
        self.census.add(entry, 1)
        job = entry.job
        if entry.due < self._soon:
            self._due_soon.add(entry.key)
        if entry.watches or job.usage:
            self.noteworthy[entry.key] = entry
        if job.array:
            self.array_entries[job.array.job_id] = self.array_entries.get(job.array.job_id, 0) + 1

    def enlist(self, entry: Entry, lister: str, fingerprint: int | None) -> None:
        if lister not in entry.listers:
            listers = (*entry.listers, lister)
            entry.listers = self._lister_sets.setdefault(listers, listers)
        self.listing(lister).enrol(entry.key, fingerprint)

    def delist(self, entry: Entry, *listers: str) -> None:
        for lister in listers:
            self.listing(lister).remove(entry.key)
        entry.listers = tuple(lister for lister in entry.listers if lister not in listers)

    def forget_fingerprints(self, entry: Entry) -> None:
        """Have every lister read the job's next record, changed or not."""
        for lister in entry.listers:
            self.listing(lister).enrol(entry.key, None)

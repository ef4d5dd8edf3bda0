"""Arrays by task. A task with a record of its own has an entry; tasks that share a record share one.

Slurm renumbers freely (the range's JobId ends up as the last task's), so JobId is no key here.
"""

import copy

from msgspec import Struct, field, structs

from jobtail.model.records import ArrayPart, Job
from jobtail.model.tasks import TaskSet
from jobtail.model.times import HOUR
from jobtail.tracking.jobs.book import Book
from jobtail.tracking.jobs.entry import Entry
from jobtail.tracking.ledger import Ledger
from jobtail.tracking.view import View


class StoredIndex(Struct, array_like=True):
    submit_time: int | None
    last_seen: int
    singles: str
    ranges: dict[str, str]
    serial: int


class Index(Struct):
    """Where each task of one array is."""

    submit_time: int | None = None
    last_seen: int = 0
    singles: TaskSet = field(default_factory=TaskSet)
    ranges: dict[str, TaskSet] = field(default_factory=dict)
    serial: int = 0


def is_range(array: ArrayPart) -> bool:
    return array.count > 1 or array.cut


def task_key(array: ArrayPart) -> str:
    return f"{array.job_id}_{array.tasks}"


def is_range_key(key: str) -> bool:
    return "#" in key


def with_tasks(job: Job, tasks: TaskSet) -> Job:
    assert job.array is not None
    return structs.replace(job, array=structs.replace(job.array, tasks=str(tasks), count=len(tasks)))


class Arrays:
    def __init__(self, cluster: str, ledger: Ledger, book: Book) -> None:
        self._book = book
        self._stored = ledger.table(f"array/{cluster}", StoredIndex)
        self._open: dict[str, Index] = {}

    def _index(self, array_id: str) -> Index:
        index = self._open.get(array_id)
        if index is None:
            index = self._open[array_id] = Index()
            if stored := self._stored.get(array_id):
                index.submit_time, index.last_seen, index.serial = (
                    stored.submit_time,
                    stored.last_seen,
                    stored.serial,
                )
                index.singles = TaskSet.parse(stored.singles)
                index.ranges = {key: TaskSet.parse(tasks) for key, tasks in stored.ranges.items()}
        return index

    def _index_for(self, job: Job, array: ArrayPart, now: int) -> Index:
        index = self._index(array.job_id)
        index.last_seen = max(index.last_seen, now)
        if not job.restarts and job.submit_time:
            # More than a change of the clocks: the id has been recycled.
            if index.submit_time and job.submit_time > index.submit_time + HOUR:
                index.singles = TaskSet()
                index.submit_time = None
            index.submit_time = index.submit_time or job.submit_time
        return index

    def save(self) -> None:
        """An index stays live as long as any of its tasks does."""
        for array_id in self._book.emptied_arrays - self._book.array_entries.keys():
            self._index(array_id)
        self._book.emptied_arrays.clear()
        for array_id, index in self._open.items():
            ranges = {key: str(tasks) for key, tasks in index.ranges.items()}
            stored = StoredIndex(index.submit_time, index.last_seen, str(index.singles), ranges, index.serial)
            if array_id in self._book.array_entries:
                self._stored.put(array_id, stored)
            else:
                self._stored.retire(array_id, stored, index.last_seen)
        self._open.clear()

    def single(self, job: Job, array: ArrayPart, view: View) -> Entry | None:
        """The entry for a task with its own record, carved from its range if it was in one."""
        key = task_key(array)
        if (entry := self._book.entries.live.get(key)) is not None:
            return entry
        index = self._index_for(job, array, view.time)
        task = int(array.tasks)
        if task in index.singles:
            return self._book.entries.get(key)
        for range_key, tasks in index.ranges.items():
            if task in tasks and (whole := self._book.entries.get(range_key)):
                index.singles = index.singles.plus(task)
                return self._carve(index, whole, TaskSet().plus(task), key, view)
        return None

    def shared(self, job: Job, array: ArrayPart, view: View, frozen: str | None) -> list[Entry | TaskSet]:
        """The entries for a range's tasks, one for each history they have; and the tasks that are new.

        Tasks that the lister `frozen` still holds are left out.
        """
        index = self._index_for(job, array, view.time)
        listed = TaskSet.parse(array.tasks)
        new = listed - index.singles
        by_history: dict[tuple[object, ...], Entry] = {}
        for key, tasks in list(index.ranges.items()):
            common = tasks & listed
            if array.cut:
                common |= tasks.beyond(listed)
            if not common or (entry := self._book.entries.get(key)) is None:
                continue
            new -= common
            if frozen in entry.listers and entry.missing_since is None:
                continue
            if rest := tasks - common:
                self._carve(index, entry, rest, self._new_key(index, array), view)
            history = (entry.state, entry.job.restarts, entry.job.submit_time, entry.vanished, entry.listers)
            if (twin := by_history.setdefault(history, entry)) is not entry:
                self._resize(index, twin, index.ranges[twin.key] | common)
                self._resize(index, entry, TaskSet())
        return [*by_history.values(), *([new] if new else [])]

    def register(self, array: ArrayPart) -> str:
        """The key for tasks that are new."""
        index = self._index(array.job_id)
        if not is_range(array):
            index.singles = index.singles.plus(int(array.tasks))
            return task_key(array)
        key = self._new_key(index, array)
        index.ranges[key] = TaskSet.parse(array.tasks)
        return key

    @staticmethod
    def _new_key(index: Index, array: ArrayPart) -> str:
        index.serial += 1
        return f"{array.job_id}#{index.serial}"

    def _carve(self, index: Index, whole: Entry, tasks: TaskSet, key: str, view: View) -> Entry:
        piece = structs.replace(whole, key=key, job=with_tasks(whole.job, tasks))
        piece.watches = tuple(map(copy.copy, whole.watches))
        for lister in piece.listers:
            self._book.enlist(piece, lister, None)
        self._book.place(piece)
        view.awaited_keys.add(key)
        if is_range_key(key):
            index.ranges[key] = tasks
        # An array that is losing tasks is moving, however long the rest have waited.
        whole.waiting_since = view.time
        self._resize(index, whole, index.ranges[whole.key] - tasks)
        return piece

    def _resize(self, index: Index, entry: Entry, tasks: TaskSet) -> None:
        self._book.lift(entry)
        if tasks:
            index.ranges[entry.key] = tasks
            entry.job = with_tasks(entry.job, tasks)
            self._book.forget_fingerprints(entry)
            self._book.place(entry)
        else:
            del index.ranges[entry.key]
            self._book.delist(entry, *entry.listers)
            self._book.entries.delete(entry.key)

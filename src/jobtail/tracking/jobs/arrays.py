"""Follows job arrays task by task.

A task with a record of its own has a TrackedJob, under a key such as "10_7". Tasks that share a record share
one, under a key such as "10#1", and a task is carved out of it when it gets its own. A TaskMap for each array
says where each task is. The record's JobId ends up as the last task's, so JobId is no key here.

The first attempts of an array's tasks share one submit time, which tells the array from others that have had
its id. The newest array's TaskMap is stored under the id, and an earlier one's under the id and that time.
"""

import copy

from msgspec import Struct, field, structs

from jobtail.model.records import ArrayPart, Job
from jobtail.model.states import END_STATES, WAITING_STATES
from jobtail.model.tasks import TaskSet
from jobtail.model.times import DAY, HOUR, MINUTE
from jobtail.model.tracked import NEVER, TrackedJob
from jobtail.tracking.jobs.index import JobIndex
from jobtail.tracking.jobs.order import may_be_a_zone
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.unit_of_work import UnitOfWork

_TASKS_SEARCHED = 1000
_WAIT_FOR_A_ROW = 3 * MINUTE  # well within Slurm's default MinJobAge, in case none ever comes


class StoredTaskMap(Struct, array_like=True):
    submit_time: int | None
    last_seen: int
    singles: str
    ranges: dict[str, str]
    serial: int
    incarnation: int = 0
    is_dated: bool = False


class TaskMap(Struct):
    """Where each task of one array is."""

    submit_time: int | None = None
    last_seen: int = 0
    singles: TaskSet = field(default_factory=TaskSet)
    ranges: dict[str, TaskSet] = field(default_factory=dict)
    serial: int = 0  # of the last range key that was given out
    incarnation: int = 0
    is_dated: bool = False  # `submit_time` is certain to be the array's, and not that of a task's requeue
    before: int = NEVER  # its entries are the newest of the incarnations before this


def is_range(array: ArrayPart) -> bool:
    return array.count > 1 or array.cut


def task_key(array: ArrayPart) -> str:
    return f"{array.job_id}_{array.tasks}"


def is_range_key(key: str) -> bool:
    return "#" in key


def with_tasks(job: Job, tasks: TaskSet) -> Job:
    assert job.array is not None
    return structs.replace(job, array=structs.replace(job.array, tasks=str(tasks), count=len(tasks)))


def may_be_an_array(job: Job, snapshot: Snapshot) -> bool:
    """Whether a cancelled job, seen for the first time, may be an array. If so, accounting decides.

    squeue prints an array that was cancelled by name before any task started as a plain job.
    """
    if (accounting := snapshot.accounting) is None:
        return False
    if job.array or job.node_list or job.het_job_id or job.reason == "DependencyNeverSatisfied":
        return False
    if rows := accounting.rows.get(job.job_id):
        last = rows[-1].job
        return last.array is not None and last.submit_time == job.submit_time
    return accounting.may_be_late and snapshot.time - (job.end_time or 0) < _WAIT_FOR_A_ROW


def _as_folded(entry: TrackedJob, row: Job, is_live: bool) -> Job | None:
    """A task's record, made from its array's row. The row's restart count and times are not the task's."""
    task = structs.replace(
        entry.job,
        state=row.state,
        reason=row.reason,
        start_time=None,
        end_time=None,
        node_list=None,
        run_time_seconds=row.run_time_seconds,
        captured_at=row.captured_at,
    )
    if entry.job.state in WAITING_STATES or entry.state is None or row.restarts is None:
        return task
    if not is_live:  # a capture may be older than the start
        return None
    return structs.replace(task, restarts=entry.attempt_number, submit_time=None, eligible_time=None)


class Arrays:
    def __init__(self, cluster: str, work: UnitOfWork, index: JobIndex) -> None:
        self._cluster, self._work, self._index = cluster, work, index
        self._stored = work.table(f"array/{cluster}", StoredTaskMap)
        self._open: dict[str, TaskMap] = {}
        self._unspelt: dict[tuple[str, int], tuple[TrackedJob, TaskSet]] = {}  # by key and incarnation

    def _task_map(self, array_id: str) -> TaskMap:
        task_map = self._open.get(array_id)
        if task_map is None:
            task_map = self._open[array_id] = TaskMap()
            if stored := self._stored.get(array_id):
                task_map.submit_time, task_map.last_seen = stored.submit_time, stored.last_seen
                task_map.serial, task_map.incarnation = stored.serial, stored.incarnation
                task_map.is_dated = stored.is_dated
                task_map.singles = TaskSet.parse(stored.singles)
                task_map.ranges = {key: TaskSet.parse(tasks) for key, tasks in stored.ranges.items()}
        return task_map

    def _shift(self, first: Job) -> int:
        """The seconds from the known array's submit time to this one's, or 0 if they are the same array.

        A record with no restart count may be that of a requeued task, which has a later submit time.
        """
        array_id = first.public_id
        task_map = self._task_map(array_id)
        if first.restarts or not first.submit_time:
            return 0
        shift = first.submit_time - (task_map.submit_time or task_map.incarnation or first.submit_time)
        if may_be_a_zone(shift):
            return 0
        if shift < 0:
            return shift if task_map.is_dated or (task_map.submit_time and shift < -DAY) else 0
        has_left = array_id not in self._index.array_entries
        return shift if first.restarts == 0 or (has_left and shift > HOUR) else 0

    def task_map(self, first: Job, snapshot: Snapshot) -> TaskMap:
        """The TaskMap of this attempt's array. If the id is reused, retire the `outgoing` entries first."""
        array_id, submitted = first.public_id, first.submit_time
        task_map, shift = self._task_map(array_id), self._shift(first)
        if shift > 0:
            self._open[f"{array_id}@{task_map.submit_time or task_map.incarnation}"] = task_map
            task_map.before = task_map.incarnation + 1
            task_map = self._open[array_id] = TaskMap(serial=task_map.serial)
        elif shift < 0 and snapshot.via:
            task_map = self._task_map(f"{array_id}@{submitted}")
            task_map.before = (task_map.incarnation or submitted or 0) + 1
        if not task_map.last_seen:
            task_map.incarnation = submitted or snapshot.time
        task_map.last_seen = max(task_map.last_seen, snapshot.time)
        if submitted and not first.restarts and not task_map.is_dated:
            task_map.is_dated = first.restarts == 0
            if task_map.is_dated or not task_map.submit_time:
                task_map.submit_time = submitted
        return task_map

    def outgoing(self, first: Job) -> list[TrackedJob]:
        """The live entries of an earlier array whose id this one has taken."""
        array_id = first.public_id
        if array_id not in self._index.array_entries or self._shift(first) <= 0:
            return []
        self.spell_ranges()
        task_map = self._task_map(array_id)
        keys = [*task_map.ranges, *(f"{array_id}_{task}" for task in task_map.singles)]
        return list(filter(None, map(self._index.entries.live.get, keys)))

    def begins_at(self, job: Job) -> bool:
        """Whether this row is certainly a task's first attempt, in the newest array that has its id."""
        task_map = self._task_map(job.public_id)
        return task_map.is_dated and task_map.submit_time == job.submit_time

    def save(self) -> None:
        """A task map stays live as long as any of its tasks does."""
        self.spell_ranges()
        for array_id in self._index.emptied_arrays - self._index.array_entries.keys():
            self._task_map(array_id)
        self._index.emptied_arrays.clear()
        for array_id, task_map in self._open.items():
            ranges = {key: str(tasks) for key, tasks in task_map.ranges.items()}
            stored = StoredTaskMap(
                submit_time=task_map.submit_time,
                last_seen=task_map.last_seen,
                singles=str(task_map.singles),
                ranges=ranges,
                serial=task_map.serial,
                incarnation=task_map.incarnation,
                is_dated=task_map.is_dated,
            )
            if array_id in self._index.array_entries:
                self._stored.put(array_id, stored)
            else:
                self._stored.retire(array_id, stored, task_map.last_seen)
        self._open.clear()

    def has_lost_task_list(self, job: Job) -> bool:
        """Waiting tasks that are cancelled by name or by user keep only the array's id.

        squeue and sacct print such a record as a plain job, so only what is known of that id gives it away.
        """
        if job.array is not None:
            return job.array.count == 0 and not job.array.cut
        if (
            job.state not in ("CANCELLED", "COMPLETING")
            or job.node_list
            or job.job_id in self._index.entries.live
        ):
            return False
        if job.job_id not in self._open and self._stored.get(job.job_id) is None:
            return False
        task_map = self._task_map(job.job_id)
        if (shift := self._shift(job)) < 0:
            earlier = f"{job.job_id}@{job.submit_time}"
            return earlier in self._open or self._stored.get(earlier) is not None
        return not shift and 0 < task_map.last_seen >= (job.submit_time or 0) - HOUR

    def waiting(self, job: Job) -> list[TrackedJob]:
        """Given an array's own record: the entries of the tasks that were last seen waiting in it."""
        array_id, live = job.public_id, self._index.entries.live
        if array_id not in self._index.array_entries or self._shift(job):
            return []
        task_map = self._task_map(array_id)
        self.spell_ranges()
        # With one task left, the record names it alone. That is the highest, unless others were cancelled.
        keys = [*task_map.ranges, *(f"{array_id}_{task}" for task in task_map.singles.last(_TASKS_SEARCHED))]
        entries = (live[key] for key in keys if key in live)
        return [e for e in entries if e.job.job_id == array_id and e.job.state in WAITING_STATES]

    def ended_ranges(self, job: Job, array: ArrayPart) -> list[TrackedJob]:
        """The ranges that hold any of these tasks and have ended, in the newest array of the id."""
        self.spell_ranges()
        tasks, task_map = TaskSet.parse(array.tasks), self._task_map(array.job_id)
        ranges = {} if self._shift(job) else task_map.ranges
        entries = (self._index.entries.get(key) for key, held in ranges.items() if held & tasks)
        return [entry for entry in entries if entry and entry.state in END_STATES]

    def folded_tasks(self, job: Job, snapshot: Snapshot) -> list[Job]:
        """A record for each task that has its own entry, and that this row of waiting tasks lists.

        squeue folds a waiting task into its array's row whenever the two have the same reason.
        """
        array = job.array
        if not (
            array and is_range(array) and job.state == "PENDING" and array.job_id in self._index.array_entries
        ):
            return []
        if self._shift(job):
            return []
        tasks = TaskSet.parse(array.tasks) & self._task_map(array.job_id).singles
        entries = filter(None, (self._index.entries.live.get(f"{array.job_id}_{task}") for task in tasks))
        listed = (e for e in entries if snapshot.lister in e.listers and e.job.state not in END_STATES)
        return [task for entry in listed if (task := _as_folded(entry, job, snapshot.origin.live))]

    def single(self, task_map: TaskMap, array: ArrayPart, snapshot: Snapshot) -> TrackedJob | None:
        """The entry for a task with its own record, carved from its range if it was in one."""
        key, task = task_key(array), int(array.tasks)
        if task in task_map.singles or (task_map.before == NEVER and key in self._index.entries.live):
            return self._index.entries.get(key, task_map.before)
        for range_key, tasks in task_map.ranges.items():
            if task in tasks and (whole := self._index.entries.get(range_key, task_map.before)):
                task_map.singles.add(task)
                tasks.remove(task)
                return self._carve(task_map, whole, TaskSet([range(task, task + 1)]), key, snapshot)
        return None

    def ranges(self, task_map: TaskMap, array: ArrayPart, snapshot: Snapshot) -> list[TrackedJob | TaskSet]:
        """The entries that hold a record's tasks, and then the set of its tasks that have no entry yet.

        Accounting's task lists can be out of date, so they split no range that has ended or is still queued.
        """
        listed = TaskSet.parse(array.tasks)
        new = listed - task_map.singles
        by_history: dict[tuple[object, ...], TrackedJob] = {}
        for key, tasks in list(task_map.ranges.items()):
            common = tasks & listed
            if array.cut:
                common |= tasks.beyond(listed)
            if not common or (entry := self._index.entries.get(key, task_map.before)) is None:
                continue
            new -= common
            is_queued = snapshot.lister in entry.listers and entry.missing_since is None
            if snapshot.via and (is_queued or entry.state in END_STATES):
                continue
            if rest := tasks - common:
                task_map.ranges[key] = common
                self._carve(task_map, entry, rest, self._new_key(task_map, array), snapshot)
            history = (entry.state, entry.job.restarts, entry.job.submit_time, entry.vanished, entry.listers)
            if entry.state in END_STATES:  # each has its own attempt on record
                by_history[key,] = entry
            elif (twin := by_history.setdefault(history, entry)) is not entry:
                task_map.ranges[twin.key] |= common
                self._resize(task_map, twin, len(task_map.ranges[twin.key]))
                self._resize(task_map, entry, 0)
        self.spell_ranges()
        return [*by_history.values(), *([new] if new else [])]

    def register(self, task_map: TaskMap, array: ArrayPart) -> str:
        """Add new tasks to the map, and give the key for their entry."""
        if not is_range(array):
            task_map.singles.add(int(array.tasks))
            return task_key(array)
        key = self._new_key(task_map, array)
        task_map.ranges[key] = TaskSet.parse(array.tasks)
        return key

    @staticmethod
    def _new_key(task_map: TaskMap, array: ArrayPart) -> str:
        task_map.serial += 1
        return f"{array.job_id}#{task_map.serial}"

    def _carve(
        self, task_map: TaskMap, whole: TrackedJob, tasks: TaskSet, key: str, snapshot: Snapshot
    ) -> TrackedJob:
        """Give an entry to tasks that have just been taken out of `whole`'s set."""
        rest = task_map.ranges[whole.key]
        if whole.state in END_STATES or whole.job.restarts:
            self._share_attempts(whole, key, tasks, rest)
        piece = structs.replace(whole, key=key, job=with_tasks(whole.job, tasks), open_ends=())
        piece.timers = tuple(map(copy.copy, whole.timers))
        for lister in piece.listers:
            self._index.enlist(piece, lister, None)
        self._index.place(piece)
        snapshot.awaited_keys.add(key)
        if is_range_key(key):
            task_map.ranges[key] = tasks
        # An array that is losing tasks is moving, however long the rest have waited.
        whole.waiting_since = snapshot.time
        self._resize(task_map, whole, whole.count - len(tasks) if rest else 0)
        return piece

    def _share_attempts(self, whole: TrackedJob, key: str, tasks: TaskSet, rest: TaskSet) -> None:
        """Tasks that leave a range take their part of its attempts with them."""
        for attempt in self._work.attempts_of(self._cluster, whole.key, whole.incarnation):
            self._work.record_attempt(structs.replace(attempt, key=key, job=with_tasks(attempt.job, tasks)))
            if rest:
                self._work.record_attempt(structs.replace(attempt, job=with_tasks(attempt.job, rest)))
            else:
                self._work.forget_attempt(attempt)

    def _resize(self, task_map: TaskMap, entry: TrackedJob, count: int) -> None:
        assert entry.job.array is not None
        self._index.lift(entry)
        if count:
            entry.job = structs.replace(entry.job, array=structs.replace(entry.job.array, count=count))
            self._unspelt[entry.key, entry.incarnation] = entry, task_map.ranges[entry.key]
            self._index.forget_fingerprints(entry)
            self._index.place(entry)
        else:
            del task_map.ranges[entry.key]
            self._index.delist(entry, *entry.listers)
            self._index.entries.delete(entry)

    def spell_ranges(self) -> None:
        """Write the task lists of the ranges that have changed. Call it before handing out a range's entry.

        A list can be as long as its array, so it is not written again for each task that leaves it.
        """
        for entry, tasks in self._unspelt.values():
            entry.job = with_tasks(entry.job, tasks)
        self._unspelt.clear()

"""The order of a list of jobs, and the cursor that leads to its next page.

A cursor names the last row that was shown, and the next page begins after it. A job that starts or ends
meanwhile would move, and could be shown twice. So later pages sort it as it was when the first was made,
which the events since then tell.
"""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Annotated, Any, Final, NamedTuple, Self

from msgspec import DecodeError, Meta, Struct, msgpack

from jobtail.api.job_rows import RUNNING_FROM, STATE_RANK
from jobtail.api.job_selection import Selection
from jobtail.api.question import Limit
from jobtail.api.sql import Where, quoted_states
from jobtail.api.stored_jobs import HAS_ENDED, Submission, with_tasks
from jobtail.api.view import View
from jobtail.model.errors import RequestError
from jobtail.model.states import PHASES, WAITING_STATES
from jobtail.model.text import quoted, suggest
from jobtail.model.tracked import NEVER
from jobtail.store.functions import event_field

# `earlier` is the state of a job that has changed since the first page. No event tells of a phase.
_STATE = f"coalesce(earlier, CASE WHEN state IN ({quoted_states(PHASES)}) THEN 'RUNNING' ELSE state END)"
_WAITS = f"in_queue + (earlier NOT NULL) AND {_STATE} IN ({quoted_states(WAITING_STATES)})"
_RUN_TIME = (
    f"CASE WHEN {_WAITS} THEN 0 WHEN earlier NOT NULL THEN {{seen_at}} - start_time "
    f"ELSE max(coalesce({{seen_at}} - {RUNNING_FROM}, 0), coalesce(run_time_seconds, 0)) END"
)
_END_TIME = (  # a job that has not ended comes after all that have
    f"CASE WHEN earlier NOT NULL THEN {NEVER} WHEN {HAS_ENDED} THEN coalesce(end_time, present_until) "
    "ELSE present_until END"
)
# What a job or a task is sorted by, and how an array's tasks are folded into one value.
SORT_KEYS: Final = {
    "job_id": ("public_id", ""),
    "name": ("name", "min"),
    "user": ("user", "min"),
    "account": ("account", "min"),
    "partition": ('"partition"', "min"),
    "state": (_STATE, "min"),
    "cause": ("CASE WHEN earlier IS NULL THEN cause END", "min"),
    "submit_time": ("submit_time", "min"),
    "start_time": (f"CASE WHEN NOT ({_WAITS}) THEN start_time END", "min"),
    "end_time": (_END_TIME, "max"),
    "run_time_seconds": (_RUN_TIME, "max"),
    "cpus": ("cpus", "max"),
    "gpu_efficiency": ("gpu_efficiency", "avg"),
}
_IDS_TRIED_FOR_EACH = 100


class Position(NamedTuple):
    """A job, a folded array, or the tasks of an unfolded array that sort alike."""

    value: Annotated[int, Meta(ge=-NEVER, le=NEVER)] | float | str | None
    public_id: Limit
    cluster: str
    incarnation: Limit
    number: Limit  # an attempt's

    @property
    def submission(self) -> Submission:
        return Submission(str(self.public_id), self.cluster, self.incarnation)


class Listed(NamedTuple):
    """A position in the list, with what is needed to read its rows."""

    position: Position
    is_array: bool
    keys: str | None  # of its parts, as JSON, unless it has all that were selected


class Cursor(Struct, array_like=True):
    """The first two fields say when the first page was made."""

    event_id: Limit
    seen_at: Limit
    position: Position | None = None
    task: int = -1

    @classmethod
    def read(cls, text: str) -> Self:
        try:
            return msgpack.decode(urlsafe_b64decode(text + "=="), type=cls)
        except (DecodeError, ValueError):
            raise RequestError(f"after cannot be {quoted(text)}; copy it from the page before") from None

    def __str__(self) -> str:
        return urlsafe_b64encode(msgpack.encode(self)).decode().rstrip("=")


def in_order(
    view: View, selection: Selection, sort: str, unfolds: bool, cursor: Cursor, most: int | None
) -> list[Listed]:
    """The next positions in the list. The cursor's own is included, as its array may have more tasks."""
    if (field := sort.removeprefix("-")) not in SORT_KEYS:
        raise RequestError(f"cannot sort by {quoted(sort)}; {suggest(sort, SORT_KEYS)}")
    direction, beyond = ("DESC", "<") if sort.startswith("-") else ("ASC", ">")
    source, where, position = _source(selection.table, cursor), selection.where, cursor.position
    key = SORT_KEYS[field][0].format(seen_at=cursor.seen_at)
    is_split = "1" if unfolds else f"public_id IN ({', '.join(str(int(one)) for one in selection.unfolded)})"
    value = Where(key)
    if field != "job_id":
        whole = _of_whole_array(source, field, key, selection)
        value = Where(f"CASE WHEN tasks IS NULL OR {is_split} THEN {key} ELSE {whole.sql} END", whole.values)
    elif most and sort == "-job_id" and selection.table == "jobs" and not selection.tasks:
        where = _among_highest_ids(view, where, most + 1, position.public_id if position else NEVER)
    may_split = field != "job_id" and (unfolds or selection.unfolded)
    # The plus keeps SQLite from walking the whole table in the order of its key.
    groups = (
        f"SELECT {value.sql} AS value, public_id, cluster, incarnation, number, tasks NOT NULL, "
        f"{'json_group_array(key)' if may_split else 'NULL'} FROM {source} AS jobs WHERE {where.sql} "
        "GROUP BY +public_id, cluster, incarnation, number"
    ) + (f", CASE WHEN {is_split} THEN {key} END" if may_split else "")
    onward = Where()
    if position:
        tie = f"value IS ? AND (+public_id, cluster, incarnation, number) {beyond}= (?, ?, ?, ?)"
        test = f"(value IS NULL AND ? NOT NULL) OR value {beyond} ? OR ({tie})"
        onward = onward.also(test, position.value, position.value, *position)
    order = ", ".join(f"{column} {direction} NULLS LAST" for column in Position._fields)
    rows: list[Any] = view.rows(
        f"SELECT * FROM ({groups}) WHERE {onward.sql} ORDER BY {order} LIMIT ?",
        (*value.values, *where.values, *onward.values, most + 1 if most else -1),
    )
    return [Listed(Position(*row[:5]), *row[5:]) for row in rows]


def _source(table: str, cursor: Cursor) -> str:
    """The table, with the columns that the keys need."""
    if table == "attempts":
        return "(SELECT *, NULL AS earlier, 0 AS in_queue, ended_at AS present_until FROM attempts)"
    if cursor.position is None:
        return "(SELECT *, NULL AS earlier, 0 AS number FROM jobs)"
    earlier = f"coalesce({event_field('from')}, {event_field('to')}, 'RUNNING')"
    changes = (
        f"SELECT job_id, cluster, min(id), {earlier} AS earlier FROM events WHERE id > {cursor.event_id:d} "
        "AND kind IN ('job_state_changed', 'job_requeued', 'job_vanished') GROUP BY +job_id, cluster"
    )
    return f"(SELECT jobs.*, earlier, 0 AS number FROM jobs LEFT JOIN ({changes}) USING (job_id, cluster))"


def _of_whole_array(source: str, field: str, key: str, selection: Selection) -> Where:
    """The value that a whole array is sorted by.

    As in its row, all tasks count, whatever the filter, and those in its own state give the cause.
    """
    same = Where("(public_id, cluster, incarnation) = (jobs.public_id, jobs.cluster, jobs.incarnation)")
    where = same.unindexed(with_tasks(Where(), selection.tasks))
    query = f"SELECT {SORT_KEYS[field][1]}({key}) FROM {source} WHERE {where.sql}"
    if field in ("state", "cause"):
        query += f" GROUP BY {_STATE} ORDER BY {STATE_RANK.format(_STATE)}, sum(task_count) DESC, {_STATE}"
    return Where(f"({query} LIMIT 1)", where.values)


def _among_highest_ids(view: View, where: Where, count: int, top: int) -> Where:
    """Narrow a test to its `count` highest ids up to `top`, if they are near it. That spares the others."""
    ids = view.rows(
        "SELECT DISTINCT public_id FROM jobs WHERE public_id <= ? "
        "AND public_id > (SELECT max(public_id) FROM jobs WHERE public_id <= ?) - ? "
        f"AND +({where.sql}) ORDER BY public_id DESC LIMIT ?",
        (top, top, count * _IDS_TRIED_FOR_EACH, *where.values, count),
    )
    return (
        Where("public_id BETWEEN ? AND ?", (*ids[-1], top)).unindexed(where) if len(ids) == count else where
    )

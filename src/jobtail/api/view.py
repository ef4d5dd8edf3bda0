"""The store as one viewer sees it. Every question is answered from a View, and from nothing else.

A question writes plain SQL over `jobs`, `attempts`, `sums` and `events`. For a viewer who may not see all,
temporary SQL views of the same names stand in front of those tables and hold only the rows that the viewer
may see. SQLite merges them into the query, so its indexes are still used, though `INDEXED BY` is not
possible. An authorizer refuses every other way into the store. Tracking's state is not in columns, so
`_visible_state` restricts it after decoding.

Whatever has no rule here is hidden, so a new table or space is private until it is given one.
"""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from datetime import date
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import Any, TypeVar

from msgspec import Struct, msgpack, structs

from jobtail.model.attempts import Attempt
from jobtail.model.changes import TOTALS_SPACE
from jobtail.model.events import StoredEvent
from jobtail.model.filter import NODE_KINDS, Filter
from jobtail.model.hostlist import hosts
from jobtail.model.job_use import JobUse, UseGroup, find_use, use_group, use_space
from jobtail.model.limits import EVENTS_PER_PAGE
from jobtail.model.managers import RUN_SPACE, Run
from jobtail.model.records import WaitingJob
from jobtail.model.states import REJECTED, is_failure_on_node, waits_in_line
from jobtail.model.stored import SOURCE_SPACE, Health
from jobtail.model.times import HOUR, MINUTE
from jobtail.model.tracked import NEVER
from jobtail.model.viewer import Viewer
from jobtail.store.event_index import term
from jobtail.store.functions import event_field, json_list
from jobtail.store.job_rows import StoredJob
from jobtail.store.reader import Parameters, StoreReader

T = TypeVar("T")

_SOURCE_KINDS = ("source_down", "source_up")
_EVENT_COLUMNS = "id, recorded_at, time, kind, user, job_id, array_job_id, cluster"
_LATEST_JOBS = 100
_ENDED = (
    "FROM main.attempts WHERE ended_at BETWEEN ? AND ? AND +cluster = ? "
    "AND +user NOT NULL AND node_list NOT NULL"
)


class NodeFailures(Struct):
    """Counts of the attempts that ended on one node. They name no job and no user."""

    node: str
    failed: int  # of other users
    failed_users: int
    ended: int  # of other users
    own_completed: int


class JobsAhead(Struct):
    """Counts of what waits ahead of a job in one partition. They name no job and no other user."""

    jobs: int
    own: int  # of the job's owner
    cpus: int
    gpus: int
    is_by_priority: bool  # or else by time of submission


class View:
    def __init__(self, store: StoreReader, viewer: Viewer, now: int) -> None:
        self.viewer, self.now = viewer, now
        self._store = store
        self._restrictions = _restrictions(viewer)
        self._is_reading = False
        self._runs_question_sql = False

    def read(self, use: Callable[[], T]) -> T:
        """Run several reads that must agree with each other. `use` may be run again, so it must only read."""
        if self._is_reading:
            return use()
        return self._store.with_connection(lambda connection: self._restricted(connection, use))

    def _restricted(self, connection: sqlite3.Connection, use: Callable[[], T]) -> T:
        self._is_reading = True
        try:
            if self._restrictions:
                for table, query in self._restrictions.items():
                    connection.execute(f"CREATE TEMP VIEW {table} AS {query}")
                tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
                connection.set_authorizer(lambda *access: self._authorize(tables, *access))
            return use()
        finally:
            self._is_reading = False
            connection.set_authorizer(None)
            for table in self._restrictions:
                connection.execute(f"DROP VIEW IF EXISTS temp.{table}")

    def _authorize(
        self, tables: set[str], action: int, table: str | None, _: object, schema: str | None, via: str | None
    ) -> int:
        """A question's SQL may read a stored table only through the view in front of it."""
        if not self._runs_question_sql or action != sqlite3.SQLITE_READ or table not in tables:
            return sqlite3.SQLITE_OK
        is_restricted = table in self._restrictions and (schema != "main" or via == table)
        return sqlite3.SQLITE_OK if is_restricted else sqlite3.SQLITE_DENY

    def _run(self, read: Callable[[str, Parameters], T], sql: str, parameters: Parameters) -> T:
        def run() -> T:
            self._runs_question_sql = True
            try:
                return read(sql, parameters)
            finally:
                self._runs_question_sql = False

        return self.read(run)

    # Jobs and attempts

    def rows(self, query: str, parameters: Parameters = ()) -> list[Any]:
        return self._run(self._store.rows, query, parameters)

    def jobs(self, where: str, parameters: Parameters = ()) -> list[StoredJob]:
        return self._run(self._store.jobs, where, parameters)

    def attempts(self, where: str, parameters: Parameters = ()) -> list[Attempt]:
        return self._run(self._store.attempts, where, parameters)

    def summed_days(self) -> tuple[int, int, dict[date, int]]:
        """From when `sums` has single days, until when it has ended attempts, and when its blocks begin."""
        ((days_since, mark),) = self._store.rows("SELECT days_since, summed_until FROM writer")
        query = "SELECT day, time FROM midnights WHERE time >= ? OR day LIKE '%-01' ORDER BY day"
        days = self._store.rows(query, (days_since,))
        return days_since, mark, {date.fromisoformat(day): time for day, time in days}

    def queue_totals(self) -> dict[str, dict[str, int]]:
        """How many jobs each cluster's queue has in each state."""
        if self.viewer.sees_all_jobs:
            return self._store.space(TOTALS_SPACE, dict[str, int])
        totals: dict[str, dict[str, int]] = {}
        listed = "FROM jobs WHERE present_until = ? AND cause IS NOT ?"
        query = f"SELECT cluster, state, sum(task_count) {listed} GROUP BY 1, 2"
        for cluster, state, count in self.rows(query, (NEVER, REJECTED)):
            totals.setdefault(cluster, {})[state] = count
        return totals

    # Events

    def events(
        self, wanted: Filter, after: int = 0, limit: int = EVENTS_PER_PAGE, before: int | None = None
    ) -> list[StoredEvent]:
        """The first events after an id; or with `before`, the last ones below it, newest first."""
        terms = _visible_terms(self.viewer)
        return self.read(lambda: self._store.page(wanted, after, limit, before, terms)[0])

    def events_by_time(
        self, wanted: Filter, start: int | None, limit: int, backwards: bool = True
    ) -> list[StoredEvent]:
        """By their own times, not by their arrival: back or on from an event's id, or from the end."""
        terms = _visible_terms(self.viewer)
        return self.read(lambda: self._store.by_time(wanted, start, limit, backwards, terms))

    def events_where(self, where: str, parameters: Parameters = ()) -> list[StoredEvent]:
        bodies = self.rows(f"SELECT body FROM events WHERE {where}", parameters)
        return self._store.decode_events(body for (body,) in bodies)

    def first_event_id(self) -> int:
        """The oldest event that is kept, whether or not the viewer may see it."""
        return self._store.first_event_id()

    def last_event_id(self) -> int:
        return self._store.last_event_id()

    # Tracking's state

    def space(self, space: str, kind: type[T], retired: bool = False) -> dict[str, T]:
        """The live rows of a space, or else its retired ones."""
        rows = self._store.space(space, kind, retired).items()
        return {key: seen for key, row in rows if (seen := self._visible_state(space, key, row)) is not None}

    def recall(self, space: str, key: str, kind: type[T]) -> T | None:
        """One row, live or retired."""
        data = self._store.recall(space, key)
        return None if data is None else self._visible_state(space, key, msgpack.decode(data, type=kind))

    def job_use(self, stored: StoredJob) -> JobUse | None:
        """What a running attempt used when it was last measured, and in the hours before."""
        job = stored.entry.job
        return find_use(self.recall(use_space(stored.cluster), use_group(job.job_id), UseGroup), job)

    def _visible_state(self, space: str, key: str, row: Any) -> Any:
        """As much of a row as the viewer may see, or None."""
        viewer, (subject, _, cluster) = self.viewer, space.partition("/")
        if subject in ("node", "capacity", "suspect") and not viewer.sees_nodes:
            return None
        if subject == "reservations":
            return row if viewer.sees_reservations else None
        if subject == "policies":  # answers name only the partition of a job that the viewer sees
            return row if viewer.sees_nodes else structs.replace(row, partitions={})
        if viewer.sees_all_jobs or subject in ("sweep", "licenses", "node", "capacity"):
            return row
        match subject:
            case "source":  # an error may quote a file's name, or a job's record
                return structs.replace(row, error=row.error and "only operators see it", scope=None)
            case "suspect":
                return structs.replace(row, evidence=structs.replace(row.evidence, failed_jobs=()))
            case "shares":
                return [share for share in row if viewer.sees(share.user, share.account)]
            case "accounts":
                return {account: parent for account, parent in row.items() if parent in viewer.accounts}
            case "resource_limits":  # answers name only a job's accounts, which Slurm shows to its owner
                return row.seen_by(viewer)
            case "job_use":
                return {job_id: use for job_id, use in row.items() if viewer.sees(use.user, use.account)}
            case "manager":
                return row if viewer.sees(row.manager.owner) else None
            case "manager_history":
                return row if key in self._own_run_ids(cluster) else None
            case "factory":
                return row if viewer.sees(row.factory.owner) else None
        return None

    def _own_run_ids(self, cluster: str) -> Iterator[str]:
        for retired in (False, True):
            yield from (run.id for run in self.space(RUN_SPACE + cluster, Run, retired).values())

    def sources(self, cluster: str | None = None) -> dict[str, Health]:
        """Each source's health, in the order of their names."""
        sources = sorted(self.space(SOURCE_SPACE, Health).items())
        return {name: health for name, health in sources if cluster in (None, health.cluster)}

    def clusters(self, only: str | None = None) -> list[str]:
        """The one that is named, or else every cluster that has a source or has had jobs."""
        return self._store.clusters() if only is None else [only]

    def spaces(self, prefix: str) -> list[str]:
        return self._store.spaces(prefix)

    def horizon(self, prefix: str, cluster: str | None) -> tuple[int, str | None] | None:
        """The latest time of which retention has deleted something, and under which setting."""
        return self._store.latest_horizon(prefix, cluster)

    def has_daemon(self) -> bool:
        return self._store.has_daemon()

    def write_error(self) -> str | None:
        """Why the daemon cannot commit, as on a full disk."""
        return self._store.write_error()

    def written_at(self) -> int:
        """The time of the last commit."""
        return self._store.written_at() or int(self._store.path.stat().st_mtime)

    # Counts across users. These alone read past the restrictions, and they show no one's jobs.

    def node_failures(
        self, cluster: str, nodes: Collection[str], user: str, since: int, until: int
    ) -> NodeFailures | None:
        """Of these nodes, the one on which most attempts of users other than `user` failed, if any did."""
        period = _ends_in(self._store, cluster, since, until, (self.last_event_id(), self.now // MINUTE))
        failed = {
            node: period.failures[node] - period.by_user[node][user]
            for node in sorted(nodes)
            if node in period.failures
        }
        if not any(failed.values()):
            return None
        node = max(failed, key=failed.__getitem__)
        query = (
            "SELECT count(*), total(succeeded) FROM main.attempts "
            "WHERE user = ? AND +ended_at BETWEEN ? AND ? AND +cluster = ? AND on_any_node(node_list, ?)"
        )
        ((own, completed),) = self._store.rows(query, (user, since, until, cluster, json_list([node])))
        users = len(period.by_user[node]) - (user in period.by_user[node])
        return NodeFailures(node, failed[node], users, period.ends[node] - own, int(completed))

    def jobs_ahead(self, stored: StoredJob, partition: str) -> JobsAhead:
        job, own_id = stored.entry.job, int(stored.entry.public_id)
        waiting = "FROM main.jobs WHERE present_until = ? AND +cluster = ? AND +state = 'PENDING'"
        values = (NEVER, stored.cluster)
        line, is_by_priority = self._line_by_priority(stored.cluster, partition), True
        if all(other.public_id != own_id for other in line):
            query = (
                "SELECT reason, public_id, task_count, coalesce(cpus, 0), coalesce(gpus, 0) "
                f"{waiting} AND instr(',' || partition || ',', ?) AND (+incarnation, +public_id) < (?, ?)"
            )
            rows = self._store.rows(query, (*values, f",{partition},", stored.entry.incarnation, own_id))
            line, is_by_priority = [WaitingJob(*row[1:]) for row in rows if waits_in_line(row[0])], False
        ahead = list(takewhile(lambda other: other.public_id != own_id, line))
        own = {
            row[0]
            for row in self._store.rows(f"SELECT public_id {waiting} AND user = ?", (*values, job.user))
        }
        return JobsAhead(
            sum(other.count for other in ahead),
            sum(other.count for other in ahead if other.public_id in own),
            sum(other.count * other.cpus for other in ahead),
            sum(other.count * other.gpus for other in ahead),
            is_by_priority,
        )

    def _line_by_priority(self, cluster: str, partition: str) -> list[WaitingJob]:
        sources = self.sources()
        for source, lines in self._store.space(f"priorities/{cluster}", dict[str, list[WaitingJob]]).items():
            if source in sources and sources[source].queries.get("priorities", True):
                return lines.get(partition, [])
        return []

    def have_ids_restarted(self, cluster: str, job_id: int, submitted: int) -> bool:
        """Whether a job with a lower id was submitted well after this one."""
        latest = "SELECT * FROM main.jobs ORDER BY present_until DESC, public_id DESC LIMIT ?"
        query = f"SELECT 1 FROM ({latest}) WHERE cluster = ? AND public_id < ? AND incarnation > ?"
        return bool(self._store.rows(query, (_LATEST_JOBS, cluster, job_id, submitted + HOUR)))


class _EndsOnNodes:
    """The attempts of all users that ended in a period, counted by node."""

    def __init__(self, store: StoreReader, cluster: str, since: int, until: int) -> None:
        self._store, self._values = store, (since, until, cluster)
        self.failures = Counter[str]()
        self.by_user = defaultdict[str, Counter[str]](Counter)  # the same failures, by node and user
        query = (
            f"SELECT node_list, user, state, cause, count(*) {_ENDED} AND NOT succeeded GROUP BY 1, 2, 3, 4"
        )
        for node_list, user, state, cause, count in store.rows(query, self._values):
            for node in hosts(node_list) if is_failure_on_node(state, cause) else ():
                self.failures[node] += count
                self.by_user[node][user] += count

    @cached_property
    def ends(self) -> Counter[str]:
        ends = Counter[str]()
        for node_list, count in self._store.rows(
            f"SELECT node_list, count(*) {_ENDED} GROUP BY 1", self._values
        ):
            for node in hosts(node_list):
                ends[node] += count
        return ends


@lru_cache(maxsize=4)
def _ends_in(store: StoreReader, cluster: str, since: int, until: int, version: object) -> _EndsOnNodes:
    """Cached until `version` changes: when many owners' jobs fail at once, each one's message asks this."""
    return _EndsOnNodes(store, cluster, since, until)


def _restrictions(viewer: Viewer) -> dict[str, str]:
    """For each table that questions may read, the rows that the viewer sees. Empty if they see them all."""
    if viewer.sees_everything:
        return {}
    if viewer.sees_all_jobs:
        jobs, body = "1", "body"
        events = "1" if viewer.sees_nodes else f"kind NOT IN {NODE_KINDS}"
    else:
        user, accounts = _literal(viewer.user), ", ".join(map(_literal, viewer.accounts))
        # The hint makes SQLite prefer an id or a short period to the index by user, and that to a scan.
        jobs = f"likelihood(user = {user}, 0.05)" if viewer.user else "0"
        events = f"user = {user} OR kind IN {_public_kinds(viewer)}"
        if accounts:
            jobs += f" OR account IN ({accounts})"
            events += f" OR {event_field('account')} IN ({accounts})"
        text = "CAST(body AS TEXT)"
        body = (
            f"CASE WHEN kind IN {NODE_KINDS} THEN CAST(json_remove({text}, '$.failed_jobs') AS BLOB) "
            f"WHEN kind IN {_SOURCE_KINDS} THEN CAST(json_replace({text}, '$.reason', NULL) AS BLOB) "
            "ELSE body END"
        )
    return {
        "jobs": f"SELECT * FROM main.jobs WHERE {jobs}",
        "attempts": f"SELECT * FROM main.attempts WHERE {jobs}",
        "sums": f"SELECT * FROM main.sums WHERE {jobs}",
        "events": f"SELECT {_EVENT_COLUMNS}, {body} AS body FROM main.events WHERE {events}",
    }


def _public_kinds(viewer: Viewer) -> tuple[str, ...]:
    """The kinds of event that have no owner, and that the viewer sees."""
    return _SOURCE_KINDS + NODE_KINDS if viewer.sees_nodes else _SOURCE_KINDS


def _visible_terms(viewer: Viewer) -> list[str]:
    """Index terms, of which each event that the viewer sees has one. Empty if they see every job."""
    if viewer.sees_all_jobs:
        return []
    return [
        *([term("user", viewer.user)] if viewer.user else []),
        *(term("account", account) for account in viewer.accounts),
        *(term("kind", kind) for kind in _public_kinds(viewer)),
    ]


def _literal(text: str | None) -> str:
    """An SQL view takes no parameters. In hexadecimal, no name can be read as SQL."""
    return f"CAST(x'{text.encode(errors='replace').hex()}' AS TEXT)" if text else "NULL"

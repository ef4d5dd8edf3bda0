"""Finds events. Every filter is part of the SQL, so that a limit counts only the events that match."""

import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence

from jobtail.model.filter import NODE_KINDS, STALL_KINDS, TASK_FAILURE_KINDS, Filter
from jobtail.model.states import JOB_STATES, REJECTED, UNSUCCESSFUL_ENDS
from jobtail.model.times import iso
from jobtail.model.tracked import NEVER
from jobtail.store.event_index import BLOCK, NAME_START, PAIRED_WITH_USER, first_unindexed, pair, term
from jobtail.store.functions import event_field, json_list

_WILDCARD = re.compile(r"[*?\[]")
_ANY = "(SELECT value FROM json_each(?))"  # one parameter holds a list of any length
_GLOB = "replace(value, '[!', '[^')"


def _any_value(test: str) -> str:
    return f"EXISTS (SELECT 1 FROM json_each(?) WHERE {test})"


class Search:
    def __init__(self, connection: sqlite3.Connection, wanted: Filter, any_term: Sequence[str] = ()) -> None:
        """With `any_term`, only the blocks that have one of those terms are searched."""
        self._connection, self._wanted, self._any_term = connection, wanted, any_term
        self._users, self._jobs = wanted.users, wanted.jobs
        self._since = "" if wanted.since is None else iso(wanted.since)
        self._until = "~" if wanted.until is None else iso(wanted.until)
        self._tests: list[str] = []
        self._values: list[object] = []
        self._terms: list[list[str]] = []  # a block must have one of each list
        self._add_tests(wanted)
        if self._jobs:
            self._add_job_tests()

    def _require(self, test: str, *values: object) -> None:
        self._tests.append(f"({test})")
        self._values += values

    def _add_tests(self, wanted: Filter) -> None:
        clusters = () if wanted.cluster is None else (wanted.cluster,)
        runs = () if wanted.manager_run is None else (wanted.manager_run,)
        node = (
            f"CASE WHEN kind IN {NODE_KINDS} THEN {event_field('name')} ELSE {event_field('node_list')} END"
        )
        partition = f"instr(',' || {event_field('partition')} || ',', ',' || value || ',')"
        for field, values, test in (
            ("kind", wanted.kinds, f"kind IN {_ANY}"),
            ("user", wanted.users, f"user IN {_ANY}"),
            ("cluster", clusters, f"{event_field('cluster')} IN {_ANY}"),
            ("account", wanted.accounts, f"{event_field('account')} IN {_ANY}"),
            ("cause", wanted.causes, f"{event_field('cause')} IN {_ANY}"),
            ("run", runs, f"{event_field('manager_run')} IN {_ANY}"),
            ("partition", wanted.partitions, _any_value(partition)),
            ("node", wanted.nodes, f"on_any_node({node}, ?)"),
        ):
            if values:
                self._require(test, json_list(values))
                self._terms.append([term(field, value) for value in values])
        if wanted.users and wanted.kinds:  # most blocks may have each, and none both
            self._terms.append(
                [term("user-kind", f"{user} {kind}") for user in wanted.users for kind in wanted.kinds]
            )
        if wanted.states:
            self._add_state_test(wanted.states)
        if wanted.names:
            name = f"coalesce({event_field('project')}, {event_field('name')})"
            self._require(_any_value(f"{name} = value OR {name} GLOB {_GLOB}"), json_list(wanted.names))
        if wanted.reasons:
            self._require(f"{event_field('reason')} IN {_ANY}", json_list(wanted.reasons))
        if wanted.except_causes:
            self._require(
                f"coalesce({event_field('cause')}, '') NOT IN {_ANY}", json_list(wanted.except_causes)
            )
        if wanted.failed:
            self._require(
                f"kind = 'job_state_changed' AND {event_field('to')} IN {_ANY} "
                f"AND {event_field('cause')} IS NOT '{REJECTED}' OR kind IN {TASK_FAILURE_KINDS} "
                f"OR kind = 'job_requeued' AND {event_field('cause')} IS NOT NULL",
                json_list(UNSUCCESSFUL_ENDS),
            )
            kinds = [term("kind", kind) for kind in ("job_requeued", *TASK_FAILURE_KINDS)]
            self._terms.append([*(term("state", state) for state in UNSUCCESSFUL_ENDS), *kinds])
        if wanted.stalled:
            self._require(f"kind IN {STALL_KINDS}")
            self._terms.append([term("kind", kind) for kind in STALL_KINDS])
        if wanted.since is not None or wanted.until is not None:
            self._require("time BETWEEN ? AND ?", self._since, self._until)

    def _add_state_test(self, states: Sequence[str]) -> None:
        self._require(
            f"CASE kind WHEN 'node_state_changed' THEN node_in_any_state({event_field('to')}, ?) "
            f"ELSE {event_field('to')} IN {_ANY} OR {event_field('attempt_state')} IN {_ANY} END",
            *[json_list(states)] * 3,
        )
        # The index lacks the words that Slurm does not print, such as DRAINED.
        of_nodes = [] if JOB_STATES.issuperset(states) else [term("kind", "node_state_changed")]
        self._terms.append([*(term("state", state) for state in states), *of_nodes])

    def _add_job_tests(self) -> None:
        whole = json_list(job.id for job in self._jobs if job.tasks is None)
        tasks = [(job.id, str(job.tasks)) for job in self._jobs if job.tasks is not None]
        by_id = f"job_id IN {_ANY} OR array_job_id IN {_ANY}"
        self._require(by_id, whole, json_list(job.id for job in self._jobs))
        if tasks:
            test = f"{by_id} OR has_any_task(array_job_id, {event_field('array_tasks')}, ?)"
            self._require(test, whole, whole, json_list(tasks))

    def _spans(self, after: int, before: int, direction: str) -> Iterator[tuple[int, int]]:
        """The first and last ids of each stretch that may hold a wanted event."""
        if self._jobs:
            yield 0, NEVER
            return
        unfinished = first_unindexed(self._connection) * BLOCK  # the newest events are in no block yet
        if direction:
            yield unfinished, NEVER
        if after < unfinished:
            for block, _, _ in self._blocks(after // BLOCK, before // BLOCK, f"number{direction}"):
                yield block * BLOCK, (block + 1) * BLOCK - 1
        if not direction:
            yield unfinished, NEVER

    def _blocks(self, first: int, last: int, order: str) -> Iterator[tuple[int, str, str]]:
        """The number, and the earliest and latest times, of each block that may hold a wanted event."""
        wanted = self._wanted
        if self._since:
            query = "SELECT min(number) FROM event_blocks INDEXED BY event_blocks_by_end WHERE latest >= ?"
            if (oldest := self._connection.execute(query, (self._since,)).fetchone()[0]) is None:
                return
            first = max(first, oldest)
        tests = ["number BETWEEN ? AND ?", "latest >= ?", "earliest <= ?"]
        values: list[object] = [first, last, self._since, self._until]
        for terms in self._terms:
            if not (seen := self._seen(terms)) or not self._users_may_have(seen):
                return
            tests.append(_any_value("instr(terms, value)"))
            values.append(json_list(f"\n{found}\n" for found in seen))
        if self._any_term:
            tests.append(_any_value("instr(terms, value)"))
            values.append(json_list(f"\n{one}\n" for one in self._any_term))
        if wanted.names:
            if not any(map(self._may_have_name, wanted.names)):
                return
            tests.append(_any_value(f"instr(names, value) OR names GLOB '*' || {_GLOB} || '*'"))
            values.append(json_list(f"\n{name}\n" for name in wanted.names))
        query = f"SELECT number, earliest, latest FROM event_blocks WHERE {' AND '.join(tests)}"
        yield from self._connection.execute(f"{query} ORDER BY {order}", values)

    def _seen(self, terms: Iterable[str]) -> list[str]:
        query = f"SELECT term FROM event_terms WHERE term IN {_ANY}"
        return [found for (found,) in self._connection.execute(query, (json_list(terms),))]

    def _users_may_have(self, terms: list[str]) -> bool:
        if not self._users or terms[0].partition(" ")[0] not in PAIRED_WITH_USER:
            return True
        return bool(self._seen(pair(user, one) for user in self._users for one in terms))

    def _may_have_name(self, pattern: str) -> bool:
        start = term("name", _WILDCARD.split(pattern)[0][:NAME_START])
        query = "SELECT term FROM event_terms WHERE term >= ? ORDER BY term LIMIT 1"
        row = self._connection.execute(query, (start,)).fetchone()
        return row is not None and row[0].startswith(start)

    def by_id(self, after: int, before: int | None, limit: int) -> list[bytes]:
        """The first events after an id; or with `before`, the last ones below it, newest first."""
        direction, end = ("", NEVER) if before is None else (" DESC", min(before, NEVER))
        column = "+id" if self._jobs else "id"  # the plus keeps SQLite from reading by id where it can by job
        tests = " AND ".join([f"{column} BETWEEN ? AND ?", *self._tests])
        query = f"SELECT body FROM events WHERE {tests} ORDER BY {column}{direction} LIMIT ?"
        bodies: list[bytes] = []
        for first, last in self._spans(after, end, direction):
            values = [max(first, after + 1), min(last, end - 1), *self._values, limit - len(bodies)]
            bodies += [body for (body,) in self._connection.execute(query, values)]
            if len(bodies) == limit:
                break
        return bodies

    def by_time(self, start: int | None, backwards: bool, limit: int) -> list[bytes]:
        """The events that come next in time after, or before, the one with the id `start`.

        Sources report late, so blocks overlap in time. They are read until none can hold a nearer event.
        """
        query = "SELECT time, ? FROM events WHERE id <= ? ORDER BY id DESC LIMIT 1"
        place = ("~" if backwards else "", 0)
        if start is not None:
            place = self._connection.execute(query, (start, start)).fetchone() or ("", 0)
        beyond, direction = ("<", " DESC") if backwards else (">", "")
        column = "+id" if self._jobs else "id"
        tests = [f"{column} BETWEEN ? AND ?", "time BETWEEN ? AND ?", f"(time, id) {beyond} (?, ?)"]
        query = f"SELECT time, id, body FROM events WHERE {' AND '.join([*tests, *self._tests])}"
        query += f" ORDER BY time{direction}, id{direction} LIMIT ?"
        found: list[tuple[str, int, bytes]] = []
        for first, last, earliest, latest in self._spans_by_time(backwards):
            farthest = found[-1][0] if len(found) == limit else "" if backwards else "~"
            low, high = (farthest, place[0]) if backwards else (place[0], farthest)
            if latest < low if backwards else earliest > high:
                break
            if earliest <= high and latest >= low:
                found += self._connection.execute(
                    query, (first, last, low, high, *place, *self._values, limit)
                )
                found = sorted(found, reverse=backwards)[:limit]
        return [body for _, _, body in found]

    def _spans_by_time(self, backwards: bool) -> Iterator[tuple[int, int, str, str]]:
        """First and last ids, and earliest and latest times."""
        yield 0 if self._jobs else first_unindexed(self._connection) * BLOCK, NEVER, "", "~"
        if not self._jobs:
            for block, earliest, latest in self._blocks(0, NEVER, "latest DESC" if backwards else "earliest"):
                yield block * BLOCK, (block + 1) * BLOCK - 1, earliest, latest

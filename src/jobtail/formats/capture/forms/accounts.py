"""What the forms of accounting have in common: rows are gathered by job before they are handed on.

sacct sorts by submit time, which a requeue resets, so one job's attempts can be far apart. Rows are held
to the end of the table. In a very long one the oldest are let go early, unless they seem to await a retry.
"""

import copy
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Self, TypeAlias

from msgspec import structs

from jobtail.formats.capture.markers import CLUSTER_NAME
from jobtail.formats.capture.snapshot import OpenSnapshot
from jobtail.formats.items import Sighting
from jobtail.formats.slurm.attempt_rows import add_usage, as_attempts
from jobtail.model.attempts import AccountingRow, Step
from jobtail.model.errors import SourceError
from jobtail.model.limits import JOBS_PER_SNAPSHOT
from jobtail.model.states import RETRIED

_JOBS_HELD = 10_000
_JOBS_LET_GO = 500
_GOES_ON = RETRIED | {"RESIZING"}
_Key: TypeAlias = tuple[str | None, str, str | None]  # cluster, id, and the tasks of an array


def accounted(
    ids: Iterable[list[AccountingRow]], snapshot: OpenSnapshot, cluster: str | None
) -> list[Sighting]:
    """One batch of sightings, from the rows of each id."""
    jobs = [attempts for rows in ids for attempts in as_attempts(map(_copied, rows))]
    sightings = []
    for attempts in jobs:
        for number, row in enumerate(attempts):
            add_usage(row)
            if len(attempts) > 1:
                row.job.restarts = max(row.job.restarts or 0, number)
            sightings.append(structs.replace(snapshot.sight(row.job), cluster=cluster, accounts=[]))
    sightings[-1].accounts = jobs
    return sightings


def _copied(row: AccountingRow) -> AccountingRow:
    """A row that is given early, at a pause, is given again later."""
    return AccountingRow(copy.copy(row.job), row.steps, row.is_stub)


class HeldRows:
    """The last row is kept apart, as its steps may still be coming."""

    def __init__(self) -> None:
        self._last: tuple[_Key, AccountingRow] | None = None
        self._recent: dict[_Key, list[AccountingRow]] = {}
        self._retried: dict[_Key, list[AccountingRow]] = {}
        self._clusters: frozenset[str] = frozenset()

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._recent = {key: rows.copy() for key, rows in self._recent.items()}
        twin._retried = {key: rows.copy() for key, rows in self._retried.items()}
        if self._last:
            key, row = self._last
            twin._last = key, AccountingRow(row.job, row.steps.copy(), row.is_stub)
        return twin

    def add(self, row: AccountingRow, cluster: str | None) -> None:
        self._put_last_away()
        cluster = cluster if cluster and CLUSTER_NAME.fullmatch(cluster) else None
        array = row.job.array
        self._last = (cluster, array.job_id if array else row.job.job_id, array.tasks if array else None), row
        if cluster and cluster not in self._clusters and len(self._clusters) < 2:
            self._clusters |= {cluster}

    def add_step(self, step: Step) -> None:
        assert self._last is not None
        self._last[1].steps.append(step)

    def _put_last_away(self) -> None:
        if self._last:
            (key, row), self._last = self._last, None
            rows = self._retried.pop(key, None) or self._recent.pop(key, [])
            rows.append(row)
            (self._retried if row.job.state in _GOES_ON else self._recent)[key] = rows
            if len(self._retried) > JOBS_PER_SNAPSHOT:
                raise SourceError(f"one table holds over {JOBS_PER_SNAPSHOT:,} requeued jobs")

    def let_go_oldest(self, snapshot: OpenSnapshot) -> list[Sighting]:
        if len(self._recent) <= _JOBS_HELD:
            return []
        oldest = {key: self._recent.pop(key) for key in list(islice(self._recent, _JOBS_LET_GO))}
        return list(self._by_cluster(oldest, snapshot))

    def let_go_all(self, snapshot: OpenSnapshot) -> Iterator[Sighting]:
        self._put_last_away()
        return self._by_cluster(self._recent | self._retried, snapshot)

    def _by_cluster(
        self, held: dict[_Key, list[AccountingRow]], snapshot: OpenSnapshot
    ) -> Iterator[Sighting]:
        for name in dict.fromkeys(key[0] for key in held):
            cluster = snapshot.cluster_for(name, among_others=len(self._clusters) > 1)
            yield from accounted((rows for key, rows in held.items() if key[0] == name), snapshot, cluster)

"""Finds the run that a status record or a log belongs to.

A record is known by its port, start, owner and project. A manager's logs hold none of these but the start,
so a log is joined to the run that started just before its first line. A run keeps the key of whichever came
first, and the others become aliases of that key.
"""

import json
from typing import Literal, TypeAlias

from jobtail.model.limits import MANAGERS
from jobtail.model.managers import RUN_SPACE, Run, run_id
from jobtail.model.metrics import OVERFLOW
from jobtail.model.records import Manager
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.unit_of_work import UnitOfWork

Part: TypeAlias = Literal["status", "performance", "transactions"]

# In microseconds. TaskVine opens its logs as it starts; Work Queue, when the application asks for them.
_JOIN_WITHIN = {"taskvine": 250_000, "work_queue": 1_000_000}


def are_apart(one: Manager, other: Manager) -> bool:
    """A catalog's address and a configured host name cannot be compared, so those are not apart."""
    if one.address or other.address:
        return bool(one.address and other.address and one.address != other.address)
    return bool(one.host and other.host and one.host != other.host)


class RunIndex:
    def __init__(self, cluster: str, work: UnitOfWork) -> None:
        self._cluster, self._work = cluster, work
        self.runs = work.table(RUN_SPACE + cluster, Run)
        self._aliases = work.table(f"manager_alias/{cluster}", str, preload=False)
        self._last_alias = ("", "")  # saves a look-up for each line of a log

    def known(self, identity: str) -> tuple[str, Run | None]:
        key = identity
        if identity == self._last_alias[0]:
            key = self._last_alias[1]
        elif identity not in self.runs.live and (alias := self._aliases.get(identity)):
            self._last_alias = identity, (key := alias)
        run = self.runs.get(key)
        if run and not run.id:
            run.id = run_id(key)
        return key, run

    def of_record(self, manager: Manager, snapshot: Snapshot) -> tuple[str, Run | None]:
        """Its key, and its run if that is not new."""
        if manager.is_anonymous:
            identity = f"performance {manager.start_microseconds}"
        else:
            identity = json.dumps([manager.port, manager.start_time, manager.owner, manager.project])
        key, run = self.known(identity)
        if run and are_apart(run.manager, manager):
            identity += f" {manager.address or manager.host}"  # a twin, started in the same second elsewhere
            key, run = self.known(identity)
        part: Part = "performance" if manager.is_anonymous else "status"
        return (key, run) if run else self.join(part, identity, manager, snapshot)

    def join(self, part: Part, identity: str, manager: Manager, snapshot: Snapshot) -> tuple[str, Run | None]:
        """Take it for a part of the run that started at the same moment, if one lacks such a part."""
        gaps = {
            key: gap
            for key, run in self.runs.live.items()
            if _lacks(run, part, identity) and (gap := _gap(run.manager, manager)) is not None
        }
        if not gaps:
            return identity, None
        key = min(gaps, key=gaps.__getitem__)
        self._aliases.retire(identity, key, snapshot.time)
        run = self.runs.live[key]
        run.id, run.joined[part] = run.id or run_id(key), identity
        self.runs.put(key, run)
        return key, run

    def new_run(self, key: str, part: Part, manager: Manager, time: int, snapshot: Snapshot) -> Run | None:
        """None if it is one too many, or so old that the store may have let go of it."""
        if not snapshot.origin.live and time <= self.runs.horizon:
            return None
        if len(self.runs.live) >= MANAGERS:
            self._work.counters.add(OVERFLOW, (self._cluster, "jobtail_manager_info"))
            return None
        run = Run(manager, snapshot.origin.name, time, snapshot.time, first_seen=snapshot.time)
        run.id, run.joined[part] = run_id(key), key
        return run


def _lacks(run: Run, part: Part, identity: str) -> bool:
    return run.manager.is_anonymous if part == "status" else run.joined.get(part, identity) == identity


def _gap(one: Manager, other: Manager) -> int | None:
    """The microseconds between two starts, if they are close enough to be the same."""
    if one.system != other.system or one.start_time is None or other.start_time is None:
        return None
    if one.start_microseconds and other.start_microseconds:
        gap = abs(one.start_microseconds - other.start_microseconds)
        return gap if gap <= _JOIN_WITHIN[one.system] else None
    return 10**6 if one.start_time == other.start_time else None  # a lean record has only the second

"""MAQAO runs: each is recorded once, and compared with the last run of the same command."""

import hashlib
import json
from statistics import fmean

from msgspec import Struct

from jobtail.model.events import ProfileEvent
from jobtail.model.records import Profile
from jobtail.model.times import iso
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.unit_of_work import UnitOfWork

RUNS_SHOWN = 20


class RecordedRun(Struct, array_like=True):
    profile: Profile
    event_id: int
    change_ratio: float | None


def wall_seconds(profile: Profile) -> float:
    return max(process.seconds for process in profile.processes)


def thread_count(profile: Profile) -> int:
    return sum(process.threads for process in profile.processes)


def imbalance(profile: Profile) -> tuple[float | None, float | None]:
    """The slowest over the mean: of all threads, and of the processes."""
    processes = profile.processes
    thread_mean = fmean([p.thread_seconds_mean for p in processes], [p.threads for p in processes])
    return (
        _ratio(max(process.thread_seconds_max for process in processes), thread_mean),
        _ratio(wall_seconds(profile), fmean(process.seconds for process in processes)),
    )


def _ratio(part: float, whole: float | None) -> float | None:
    return round(part / whole, 4) if whole else None


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]


class ProfileTracker:
    def __init__(self, cluster: str, work: UnitOfWork) -> None:
        self._cluster, self._work = cluster, work
        self.runs = work.table(f"profile/{cluster}", RecordedRun)
        # Never retired: a page has no date, so nothing else could tell that an old one is old.
        self._told = work.table(f"profile-id/{cluster}", bool)
        self._last_seconds = work.table(f"profile-command/{cluster}", float, preload=False)

    def observe(self, profile: Profile, snapshot: Snapshot) -> None:
        run = _digest(profile.command, [(p.host, p.pid, p.threads, p.seconds) for p in profile.processes])
        if run in self._told.live:
            return
        seconds, command = wall_seconds(profile), _digest(profile.command, profile.mpi_command)
        previous = self._last_seconds.get(command) if profile.command else None
        nodes, processes = len({process.host for process in profile.processes}), len(profile.processes)
        claims = (("processes", profile.header_processes, processes), ("nodes", profile.header_nodes, nodes))
        mismatches = [
            f"{what}: the header says {claimed}, the table has {found}"
            for what, claimed, found in claims
            if claimed not in (None, found)
        ]
        thread_imbalance, process_imbalance = imbalance(profile)
        event = ProfileEvent(
            *(
                0,
                "profile_recorded",
                snapshot.origin.name,
                self._cluster,
                1,
                iso(snapshot.time),
                iso(snapshot.time),
            ),
            run=run,
            command=profile.command,
            mpi_command=profile.mpi_command,
            nodes=nodes,
            processes=processes,
            threads=thread_count(profile),
            seconds=seconds,
            imbalance=thread_imbalance,
            process_imbalance=process_imbalance,
            header_mismatch="; ".join(mismatches) or None,
            previous_seconds=previous,
            change_seconds=None if previous is None else round(seconds - previous, 2),
            change_ratio=_ratio(seconds, previous),
        )
        self._work.emit(event)
        self._told.put(run, True)
        self._last_seconds.retire(command, seconds, snapshot.time)
        self.runs.put(run, RecordedRun(profile, event.id, event.change_ratio))
        if len(self.runs.live) > RUNS_SHOWN:
            self.runs.delete(min(self.runs.live, key=lambda key: self.runs.live[key].event_id))

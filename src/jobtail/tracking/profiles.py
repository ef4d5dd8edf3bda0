"""MAQAO runs: each is recorded once, and compared with the last run of the same command."""

import json

from jobtail.model.events import ProfileEvent
from jobtail.model.metrics import (
    Labels,
    Samples,
    gauge,
)
from jobtail.model.ratios import ratio
from jobtail.model.records import Profile
from jobtail.model.stored import RecordedProfile, profile_space
from jobtail.model.times import iso
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.unit_of_work import UnitOfWork

RUNS_SHOWN = 20
_PROCESSES_SHOWN = 256  # of each run, the slowest first

PROFILE_SECONDS = gauge("profile_seconds", "run", "Wall time of a MAQAO run.")
PROFILE_PROCESSES = gauge("profile_processes", "run", "Processes in a run.")
PROFILE_THREADS = gauge("profile_threads", "run", "Threads in a run.")
PROFILE_IMBALANCE = gauge("profile_imbalance_ratio", "run level", "Slowest over mean thread or process.")
PROFILE_CHANGE = gauge("profile_change_ratio", "run", "Wall time over that of the command's last run.")
PROCESS_SECONDS = gauge("profile_process_seconds", "run host pid", "Time of one process.")
PROCESS_THREADS = gauge("profile_process_threads", "run host pid", "Threads of one process.")


def wall_seconds(profile: Profile) -> float:
    return max(process.seconds for process in profile.processes)


def thread_count(profile: Profile) -> int:
    return sum(process.threads for process in profile.processes)


def imbalance(profile: Profile) -> tuple[float | None, float | None]:
    """The slowest over the mean: of all threads, and of the processes."""
    from statistics import fmean

    processes = profile.processes
    thread_mean = fmean([p.thread_seconds_mean for p in processes], [p.threads for p in processes])
    return (
        ratio(max(process.thread_seconds_max for process in processes), thread_mean),
        ratio(wall_seconds(profile), fmean(process.seconds for process in processes)),
    )


def _digest(*parts: object) -> str:
    from hashlib import sha256

    return sha256(json.dumps(parts).encode()).hexdigest()[:12]


class ProfileTracker:
    def __init__(self, cluster: str, work: UnitOfWork) -> None:
        self._cluster, self._work = cluster, work
        self.runs = work.table(profile_space(cluster), RecordedProfile)
        # These rows are never retired. A profile has no date, so only its row shows that it was seen before.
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
            change_ratio=ratio(seconds, previous),
        )
        self._work.emit(event)
        self._told.put(run, True)
        self._last_seconds.retire(command, seconds, snapshot.time)
        self.runs.put(run, RecordedProfile(profile, event.id, event.change_ratio))
        if len(self.runs.live) > RUNS_SHOWN:
            oldest = min(self.runs.live, key=lambda key: self.runs.live[key].event_id)
            self.runs.retire(oldest, self.runs.live[oldest], snapshot.time)  # its page still shows it

    def fill(self, page: Samples) -> None:
        for run, recorded in self.runs.live.items():
            _add_profile(page, (self._cluster, run), recorded)


def _add_profile(page: Samples, labels: Labels, run: RecordedProfile) -> None:
    profile = run.profile
    page.set(PROFILE_SECONDS, labels, wall_seconds(profile))
    page.set(PROFILE_PROCESSES, labels, len(profile.processes))
    page.set(PROFILE_THREADS, labels, thread_count(profile))
    page.set(PROFILE_CHANGE, labels, run.change_ratio)
    for level, value in zip(("thread", "process"), imbalance(profile), strict=True):
        page.set(PROFILE_IMBALANCE, (*labels, level), value)
    slowest = sorted(profile.processes, key=lambda process: -process.seconds)
    for process in slowest[:_PROCESSES_SHOWN]:
        page.set(PROCESS_SECONDS, (*labels, process.host, str(process.pid)), process.seconds)
        page.set(PROCESS_THREADS, (*labels, process.host, str(process.pid)), process.threads)
    if len(slowest) > _PROCESSES_SHOWN:
        page.leave_out(labels[0], PROCESS_SECONDS, len(slowest) - _PROCESSES_SHOWN)

"""`profiles`: MAQAO runs, and the jobs in which they may have run.

A profile names no job. It has its hosts, its length and its folder, and those are matched against the jobs.
"""

import re
from pathlib import PurePosixPath

from msgspec import Struct

from jobtail.api.question import Answer, Request
from jobtail.api.sql import Where
from jobtail.api.view import View
from jobtail.model.errors import NotFoundError
from jobtail.model.events import StoredEvent
from jobtail.model.filter import Filter
from jobtail.model.hostlist import hosts
from jobtail.model.records import Profile
from jobtail.model.stored import RecordedProfile, profile_space
from jobtail.model.times import DAY, unix_time
from jobtail.model.tracked import NEVER
from jobtail.store.functions import json_list
from jobtail.store.job_rows import StoredJob

_STAMPED_FOLDER = re.compile(r"oneview_run_([0-9]{10})\b")


class ProfileJobs(Struct):
    """Each of the jobs held all of the profile's hosts for long enough."""

    jobs: list[StoredJob]
    ran_at: int | None  # from the folder's name. Without it, they ran in the day before the profile was read
    shares_folder: bool  # the profile's folder is in each job's own


class Profiles(Answer):
    events: list[StoredEvent]  # the newest first
    # For the one run that was asked about, if it is still stored.
    profile: Profile | None = None
    match: ProfileJobs | None = None


class ProfilesRequest(Request[Profiles], frozen=True, kw_only=True):
    """Of `wanted`, only the cluster counts."""

    run: str | None = None


def answer(view: View, request: ProfilesRequest) -> Profiles:
    events = view.events(Filter(kinds=("profile_recorded",), cluster=request.wanted.cluster), limit=NEVER)
    events.sort(key=lambda event: (event["time"], event["id"]), reverse=True)
    if request.run is None:
        return Profiles(events)
    if (event := next((event for event in events if event["run"] == request.run), None)) is None:
        raise NotFoundError(f"no profile {request.run} is known; it may be too new, or too old")
    run = view.recall(profile_space(event["cluster"]), request.run, RecordedProfile)
    return Profiles([event], run.profile, _find_jobs(view, event, run.profile)) if run else Profiles([event])


def _find_jobs(view: View, event: StoredEvent, profile: Profile) -> ProfileJobs:
    folder = PurePosixPath(profile.run_directory or "")
    stamp = _STAMPED_FOLDER.search(str(folder))
    ran_at, read_at = int(stamp[1]) if stamp else None, unix_time(event["time"])
    # Slurm mostly knows a node by its short name.
    spellings = [{host, host.partition(".")[0]} for host in {process.host for process in profile.processes}]
    names = json_list(set().union(*spellings))
    where = Where().also("+cluster = ? AND start_time <= ?", event["cluster"], ran_at or read_at)
    where = where.also("present_until >= ?", ran_at or read_at - DAY)
    where = where.also("min(coalesce(end_time, present_until), present_until) >= ?", ran_at or read_at - DAY)
    where = where.also("min(present_until, ?) - start_time >= ?", read_at + DAY, int(event["seconds"]))
    where = where.also(
        "node_list IN (SELECT value FROM json_each(?)) "
        "OR (node_list GLOB '*[[,]*' AND on_any_node(node_list, ?))",
        *(names, names),
    )

    def holding_every_host(among: Where) -> list[StoredJob]:
        found = view.jobs(f"{among.sql} ORDER BY start_time DESC", among.values)
        held = (set(hosts(stored.entry.job.node_list or "")) for stored in found)
        return [
            job for job, nodes in zip(found, held, strict=True) if all(nodes & host for host in spellings)
        ]

    def in_folder(jobs: list[StoredJob]) -> list[StoredJob]:
        return [
            job
            for job in jobs
            if (own := job.entry.job.work_dir) and own != "/" and folder.is_relative_to(own)
        ]

    # The folder's path nearly always holds its owner's name, and a search by user is quick.
    if folder.parts and (jobs := in_folder(holding_every_host(where.among("user", folder.parts)))):
        return ProfileJobs(jobs, ran_at, True)
    jobs = holding_every_host(where)
    return ProfileJobs(in_folder(jobs) or jobs, ran_at, bool(in_folder(jobs)))

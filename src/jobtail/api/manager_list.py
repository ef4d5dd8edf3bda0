"""The runs of managers that pass a filter of jobs."""

from fnmatch import fnmatchcase

from jobtail.api.managers import StoredRun, all_runs
from jobtail.api.view import View
from jobtail.model.filter import Filter

MANAGER_FILTERS = ("cluster", "user", "name", "failed", "stalled", "since", "until")


def matching_runs(view: View, wanted: Filter) -> list[StoredRun]:
    """A user is an owner, and a name a project. A filter that only a job could pass leaves none."""
    if any((wanted.jobs, wanted.accounts, wanted.partitions, wanted.nodes, wanted.states, wanted.causes)):
        return []
    return [stored for stored in all_runs(view, wanted.cluster) if _passes(stored, wanted)]


def _passes(stored: StoredRun, wanted: Filter) -> bool:
    run = stored.run
    if wanted.users and run.manager.owner not in wanted.users:
        return False
    if wanted.names and not any(run.name == name or fnmatchcase(run.name, name) for name in wanted.names):
        return False
    if (wanted.failed and not run.counts.failed) or (wanted.stalled and not stored.stalls):
        return False
    if wanted.since is not None and max(run.counts.time, run.record_time) < wanted.since:
        return False
    return wanted.until is None or (run.manager.start_time or run.first_seen) <= wanted.until

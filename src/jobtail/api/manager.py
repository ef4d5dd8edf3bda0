"""`manager`: all that is known of the current runs of one manager."""

from msgspec import Struct

from jobtail.api.managers import ManagerRow, StoredRun, counts_over_time, current, failure_groups, find_runs
from jobtail.api.notices import Reach, Topic
from jobtail.api.question import Answer, Request
from jobtail.api.view import View
from jobtail.api.why.explanation import Explanation
from jobtail.api.why.managers import explain_manager_run
from jobtail.model.errors import NotFoundError
from jobtail.model.managers import Counts, FailureGroup
from jobtail.model.records import Category
from jobtail.model.times import unix_time


class RunDetails(Struct):
    row: ManagerRow
    explanation: Explanation
    counts: list[Counts]  # over time
    failures: list[FailureGroup]
    categories: tuple[Category, ...]


class CurrentRuns(Answer):
    runs: list[RunDetails]  # never empty; the newest first
    total: int  # of all the runs with that name


class ManagerRequest(Request[CurrentRuns], frozen=True, kw_only=True):
    """Of `wanted`, only the cluster counts."""

    name: str  # a run's id, its project or its source

    def topics(self) -> tuple[Topic, ...]:
        return ("managers",)

    def reach(self, view: View, found: CurrentRuns) -> Reach:
        starts = (run.row.start_time for run in found.runs)
        return {"events": min(unix_time(start) if start else 0 for start in starts)}


def answer(view: View, request: ManagerRequest) -> CurrentRuns:
    if not (runs := find_runs(view, request.name, request.wanted.cluster)):
        raise NotFoundError(f"no manager {request.name} is known; it may be too new, or too old")
    return CurrentRuns([_details(view, stored) for stored in current(runs, view.viewer.user)], len(runs))


def _details(view: View, stored: StoredRun) -> RunDetails:
    row, explanation = explain_manager_run(view, stored, groups_shown=0)
    run = stored.run
    return RunDetails(
        row, explanation, counts_over_time(view, stored), failure_groups(run), run.manager.categories
    )

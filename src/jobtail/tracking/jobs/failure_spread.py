"""Are many users' jobs failing, or many jobs of one user?

A share of all ends cannot say: one broken array outweighs everybody else, and one scancel hides an outage. So
each user has one vote, and ends that say nothing of the cluster, such as cancellations, have none.
"""

from msgspec import Struct

from jobtail.model.metrics import Samples, gauge
from jobtail.model.records import Job
from jobtail.model.times import MINUTE
from jobtail.tracking.jobs.totals import UNKNOWN
from jobtail.tracking.unit_of_work import UnitOfWork

_WINDOW = 15 * MINUTE
_MOST_FAILURES_OF_A_USER = 10

USERS = gauge("recent_users", "", "Users with a job that completed or failed in the last 15 minutes.")
FAILING_USERS = gauge("recent_failing_users", "kind", "Those with more failures than completions.")
FAILURES = gauge(
    "recent_failures", "kind", f"Those users' failures, counting at most {_MOST_FAILURES_OF_A_USER} for each."
)

_OUTCOMES = {
    "COMPLETED": "completed",
    "FAILED": "job",
    "OUT_OF_MEMORY": "job",
    "NODE_FAIL": "node",
    "BOOT_FAIL": "node",
}


class _Ends(Struct, array_like=True):
    """One user's ends in one minute. Stored by position: add a field at the end."""

    user: str
    minute: int  # its start
    outcomes: dict[str, int]


class FailureSpread:
    def __init__(self, cluster: str, work: UnitOfWork) -> None:
        self._cluster, self._work = cluster, work
        self._table = work.table(f"spread/{cluster}", _Ends)

    def record(self, job: Job, count: int) -> None:
        if outcome := _OUTCOMES.get(job.state):
            user, minute = job.user or UNKNOWN, int(self._work.now) // MINUTE * MINUTE
            key = f"{minute} {user}"
            ends = self._table.live.get(key) or _Ends(user, minute, {})
            ends.outcomes[outcome] = ends.outcomes.get(outcome, 0) + count
            self._table.put(key, ends)

    def expire(self) -> None:
        now = self._work.now
        for key in [key for key, ends in self._table.live.items() if abs(now - ends.minute) >= _WINDOW]:
            self._table.delete(key)

    def fill(self, page: Samples) -> None:
        users: dict[str, dict[str, int]] = {}
        for ends in self._table.live.values():
            sums = users.get(ends.user) or users.setdefault(ends.user, dict.fromkeys(_OUTCOMES.values(), 0))
            for outcome, count in ends.outcomes.items():
                sums[outcome] += count
        page.set(USERS, (self._cluster,), len(users))
        for kind in ("job", "node"):
            failures = [sums[kind] for sums in users.values() if sums[kind] > sums["completed"]]
            page.set(FAILING_USERS, (self._cluster, kind), len(failures))
            page.set(FAILURES, (self._cluster, kind), sum(min(n, _MOST_FAILURES_OF_A_USER) for n in failures))

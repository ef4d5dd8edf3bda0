"""Takes accounting's rows from a capture, where no live queue stands beside them.

A row that has ended ends its job, though the file's last queue table still listed it. The exception is an
end that a requeue may follow: if the file lists the queue, only the queue can say that it is final. A row
that waits or runs is a sighting like any other, but of a page of its own, so that no queue table can make
that job vanish.
"""

from msgspec import structs

from jobtail.model.attempts import JobRows
from jobtail.model.states import END_STATES
from jobtail.tracking.jobs.tracker import JobTracker
from jobtail.tracking.snapshot import Snapshot

_MAY_BE_REQUEUED = frozenset({"NODE_FAIL", "PREEMPTED"})


def take_captured_accounts(tracker: JobTracker, jobs: list[JobRows], snapshot: Snapshot) -> None:
    """`snapshot` has the lister of the file's queue tables."""
    listing = tracker.index.listings.get(snapshot.lister)
    in_doubt = _MAY_BE_REQUEUED if listing and listing.members else frozenset()
    tracker.account([rows for rows in jobs if rows[-1].job.state in in_doubt], snapshot)
    no_queue = structs.replace(snapshot, lister=f"{snapshot.lister} (ends)")
    tracker.account([rows for rows in jobs if rows[-1].job.state not in in_doubt], no_queue)
    page = structs.replace(snapshot, lister=f"{snapshot.lister} (accounting)")
    for last in (rows[-1] for rows in jobs):
        if not (last.is_stub or last.job.state in END_STATES or last.job.state == "REQUEUED"):
            tracker.observe(last.job, page)

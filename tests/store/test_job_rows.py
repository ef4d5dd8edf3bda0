"""A job comes back from its row as it went in, however the row was written before."""

from hypothesis import given
from hypothesis import strategies as st

from jobtail.model.attempts import Attempt
from jobtail.model.changes import Changes, JobChanges
from jobtail.model.records import ArrayPart, Job, Usage
from jobtail.model.tracked import NEVER, StallTimer, TrackedJob
from jobtail.store import Store
from tests.support.slurm import T0

NUMBER, TEXT = st.none() | st.integers(0, 2**61), st.none() | st.sampled_from(["", "007", "1e3", "é\n'"])
KINDS = {int | None: NUMBER, str | None: TEXT, float | None: st.none() | st.just(1.5), bool: st.booleans()}
JOBS = st.builds(
    Job,
    st.just("5"),
    st.sampled_from(["PENDING", "FAILED"]),
    array=st.none() | st.just(ArrayPart("5", "1-3", 3, throttled=True)),
    usage=st.none() | st.builds(Usage, NUMBER),
    **{name: KINDS[kind] for name, kind in Job.__annotations__.items() if kind in KINDS},
)
TIMERS = st.sampled_from([(), (StallTimer("suspended", T0, announced=True),)])
ENTRIES = st.builds(TrackedJob, st.just("5"), JOBS, TEXT, st.just(T0), timers=TIMERS)


@given(st.lists(st.tuples(ENTRIES, st.booleans()), min_size=1, max_size=3))
def test_the_last_write_of_a_job_is_what_is_read(writes):
    store = Store.scratch()
    for entry, in_queue in writes:
        attempt = Attempt("c", "5", 0, 1, entry.job, in_queue)
        jobs = JobChanges("c", queued=[entry]) if in_queue else JobChanges("c", retired=[entry])
        store.commit(Changes(T0, [], [], [], [attempt], [jobs]))
        (stored,) = store.jobs("user IS ?", (entry.job.user,))
        assert (stored.entry, stored.in_queue) == (entry, in_queue)
        assert (stored.present_until == NEVER) == in_queue
        assert stored.stall == ("suspended" if in_queue and entry.timers else None)
        assert store.attempts("public_id = 5") == [attempt]

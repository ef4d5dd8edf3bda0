"""A viewer sees only what is theirs, whatever SQL a question writes."""

import pytest
from msgspec import json

from jobtail.model.errors import StoreError
from jobtail.model.filter import Filter
from jobtail.model.managers import HISTORY_SPACE, RUN_SPACE, Counts, Run
from jobtail.model.records import Reservation, Share
from jobtail.model.stored import Suspect, TrackedNode, node_space, suspect_space
from jobtail.model.tracked import NEVER
from jobtail.model.viewer import Viewer
from jobtail.store import Store, StoreReader
from jobtail.store.event_index import BLOCK
from tests.support.managers import listing, status
from tests.support.questions import OPERATOR, view_of
from tests.support.replaying import Bench
from tests.support.slurm import T0, J, dump, node

ANN = Viewer("ann", sees_nodes=True)
COORDINATOR = Viewer("ann", accounts=("chem",))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Ann has jobs 1 and 2, and Bob 3 and 4. Many users' jobs failed on the node `bad`."""
    folder = tmp_path_factory.mktemp("store")
    bench = Bench(Store.open(folder))
    jobs = [
        J(1, user="ann"),
        J(2, "FAILED", "1:0", user="ann", end=T0 - 5, node="bad"),
        J(3, user="bob", account="chem"),
        J(4, "FAILED", "1:0", user="bob", end=T0 - 5, node="bad"),
        *(J(100 + n, "FAILED", "1:0", user=f"u{n % 6}", end=T0 - 5, node="bad") for n in range(30)),
        *(J(200 + n, "COMPLETED", user=f"u{n % 6}", end=T0 - 5, node=f"n{n % 9}") for n in range(BLOCK * 2)),
    ]
    bench.replay(dump(0, *jobs) + node("bad", "IDLE"), dump(1, *jobs) + node("bad", "DOWN", "broken"))
    for minute in range(3):
        owners = enumerate(("ann", "bob"))
        bench.poll_catalog(
            minute, listing(*(status(minute, owner=o, project=o, port=9 + n) for n, o in owners))
        )
    work = bench.pipeline.tracker.work
    shares = [Share("physics", user, None, None, None, None, None) for user in ("ann", "bob")]
    work.table("shares/default", list[Share]).put("live", shares)
    reservation = Reservation("upgrade", None, None, None, None, None, (), (), (), None, True)
    work.table("reservations/default", list[Reservation]).put("live", [reservation])
    work.table("new/default", str).put("key", "has no rule yet")
    bench.pipeline.commit()
    yield StoreReader.open(folder)
    bench.store.close()


@pytest.mark.parametrize(
    ("viewer", "ids"),
    [
        (ANN, [1, 2]),
        (COORDINATOR, [1, 2, 3]),
        (Viewer(), []),
        (Viewer(""), []),
        (Viewer("ann' OR '1' = '1"), []),
        (Viewer("ann\0bob"), []),
    ],
)
@pytest.mark.parametrize(
    "query",
    [
        "SELECT public_id FROM jobs WHERE 1 OR 1",
        'WITH every AS (SELECT * FROM "jobs") SELECT public_id FROM every',
        "SELECT public_id FROM attempts UNION SELECT public_id FROM jobs",
        "SELECT value FROM json_each('[1,2,3,4]') WHERE value IN (SELECT public_id FROM jobs)",
        "SELECT DISTINCT CAST(job_id AS INTEGER) FROM events WHERE job_id NOT NULL",
    ],
)
def test_any_query_finds_only_the_viewers_jobs(store, viewer, ids, query):
    assert sorted(found for (found,) in view_of(store, viewer).rows(query)) == ids


def test_counts_and_records_are_the_viewers(store):
    view = view_of(store, ANN)
    assert view.rows("SELECT count(*) FROM jobs") == [(2,)]
    assert [stored.entry.key for stored in view.jobs("1 ORDER BY public_id")] == ["1", "2"]
    assert [attempt.key for attempt in view.attempts("1")] == ["2"]
    assert view.queue_totals()["default"]["RUNNING"] == 1
    assert view_of(store).queue_totals()["default"]["RUNNING"] == 2


@pytest.mark.parametrize(
    "query",
    [
        "SELECT user FROM main.jobs",
        "SELECT count(*) FROM main.attempts",
        "SELECT count(*) FROM state",
        "SELECT data FROM state",
        "SELECT names FROM event_blocks",
        "SELECT 1 FROM jobs WHERE EXISTS (SELECT 1 FROM event_terms WHERE term = 'user bob')",
    ],
)
def test_there_is_no_way_around(store, query):
    assert view_of(store).rows(query)
    with pytest.raises(StoreError, match=r"prohibited|not authorized"):
        view_of(store, ANN).rows(query)


@pytest.mark.parametrize(
    ("query", "index"),
    [
        ("jobs WHERE public_id = 1", "PRIMARY KEY"),
        ("jobs WHERE public_id IN (SELECT value FROM json_each('[1]'))", "PRIMARY KEY"),
        ("jobs WHERE present_until >= 5", "jobs_by_user"),
        ("attempts WHERE ended_at BETWEEN 1 AND 2", "attempts_by_end"),
        ("events WHERE job_id = '1'", "events_by_job"),
    ],
)
def test_indexes_are_still_used(store, query, index):
    assert index in str(view_of(store, ANN).rows(f"EXPLAIN QUERY PLAN SELECT * FROM {query}"))


@pytest.mark.parametrize("viewer", [ANN, COORDINATOR, Viewer(), Viewer(sees_all_jobs=True)])
def test_events_are_the_viewers_and_nobodys(store, viewer):
    def is_visible(event):
        if event["kind"].startswith("node_"):
            return viewer.sees_nodes
        return viewer.sees(event.get("user") or event.get("owner"), event.get("account"))

    expected = [event["id"] for event in view_of(store).events(Filter(), limit=NEVER) if is_visible(event)]
    view = view_of(store, viewer)
    assert [event["id"] for event in view.events(Filter(), limit=NEVER)] == expected
    assert sorted(event["id"] for event in view.events_by_time(Filter(), None, 10**6)) == expected


def test_a_suspect_node_names_nobodys_jobs(store):
    def named(viewer):
        view = view_of(store, viewer)
        (event,) = view.events(Filter(kinds=("node_suspect",)))
        (suspect,) = view.space(suspect_space("default"), Suspect).values()
        assert event["failures"] == suspect.evidence.failures > 5
        return bool(event.get("failed_jobs")), bool(suspect.evidence.failed_jobs)

    assert (named(OPERATOR), named(ANN)) == ((True, True), (False, False))


def test_managers_and_shares_are_the_viewers(store):
    view, runs = view_of(store, ANN), view_of(store).space(RUN_SPACE + "default", Run).values()
    assert [run.name for run in view.space(RUN_SPACE + "default", Run).values()] == ["ann"]
    histories = {run.name: view.recall(HISTORY_SPACE + "default", run.id, list[Counts]) for run in runs}
    assert (bool(histories["ann"]), histories["bob"]) == (True, None)
    assert [share.user for share in view.space("shares/default", list[Share])["live"]] == ["ann"]


@pytest.mark.parametrize(
    ("space", "kind", "allowed"),
    [
        (node_space("default"), TrackedNode, ANN),
        (suspect_space("default"), Suspect, ANN),
        ("reservations/default", list[Reservation], Viewer(sees_reservations=True)),
        ("new/default", str, OPERATOR),
    ],
)
def test_state_is_hidden_unless_allowed(store, space, kind, allowed):
    assert view_of(store, allowed).space(space, kind)
    assert view_of(store, Viewer("ann")).space(space, kind) == {}


def test_a_sources_error_is_for_operators():
    bench = Bench()
    for minute in range(3):
        bench.fail(minute)
    for viewer, is_told in ((OPERATOR, True), (ANN, False)):
        view = view_of(bench.store, viewer)
        (event,) = view.events(Filter())
        assert ("no answer" in str(event), "no answer" in str(view.sources())) == (is_told, is_told)


def test_failures_on_a_node_are_counted_across_users(store):
    view = view_of(store, ANN)
    counts = view.read(lambda: view.node_failures("default", ["bad"], "ann", T0 - 60, T0))
    assert json.decode(json.encode(counts)) == {
        "node": "bad",
        "failed": 31,
        "failed_users": 7,
        "ended": 31,
        "own_completed": 0,
    }


def test_a_connection_keeps_nothing_of_the_last_viewer():
    bench = Bench()
    bench.replay(dump(0, J(1, user="ann"), J(2, user="bob")))
    with pytest.raises(StoreError):
        view_of(bench.store, ANN).rows("SELECT user FROM main.jobs")
    for viewer, users in ((OPERATOR, ["ann", "bob"]), (ANN, ["ann"]), (Viewer("bob"), ["bob"])):
        assert view_of(bench.store, viewer).rows("SELECT user FROM jobs ORDER BY 1") == [(u,) for u in users]
    assert bench.replay(dump(1, J(1, user="ann"), J(2, "FAILED", user="bob")))

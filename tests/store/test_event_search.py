"""Filters find what a plain reading of every event finds, with work that does not follow the history."""

import random
import sqlite3
from contextlib import closing

import pytest

from benchmarks.big_store import BIG_ARRAY_FAILURES, big_array_id, build_store
from jobtail.api.job_selection import select_jobs
from jobtail.model.filter import Filter, JobId, read_job_id
from jobtail.model.times import unix_time
from jobtail.model.tracked import NEVER
from jobtail.store import Store, StoreReader, writer
from jobtail.store.event_index import BLOCK
from tests.support import story
from tests.support.questions import status_of, view_of
from tests.support.replaying import Bench
from tests.support.slurm import T0, J, dump

FEW, MANY = 1366, 13_654  # each leaves about as many events after its last full block


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    built = {ended: tmp_path_factory.mktemp("store") for ended in (FEW, MANY)}
    for ended, folder in built.items():
        build_store(folder, ended, 30, now=T0)
    return built


def random_filter(pick, events):
    """Some fields of a filter, each with a plain test that means the same."""
    one, other = pick.sample(events, 2)
    node, cause = one.get("node_list", "node0001"), pick.choice(["time_limit", "exit_status"])
    fields = {
        "users": ((one["user"], other["user"]), lambda e: e["user"] in (one["user"], other["user"])),
        "accounts": ((one["account"],), lambda e: e["account"] == one["account"]),
        "partitions": ((one["partition"],), lambda e: e["partition"] == one["partition"]),
        "names": ((f"{one['name']}*",), lambda e: e["name"].startswith(one["name"])),
        "nodes": ((node,), lambda e: e.get("node_list") == node),
        "states": ((one["to"],), lambda e: e["to"] == one["to"]),
        "causes": ((cause,), lambda e: e.get("cause") == cause),
        "failed": (True, lambda e: e["to"] not in ("PENDING", "RUNNING", "COMPLETED")),
        "since": (unix_time(one["time"]), lambda e: e["time"] >= one["time"]),
        "until": (unix_time(other["time"]), lambda e: e["time"] <= other["time"]),
        "jobs": ((JobId(one["job_id"]),), lambda e: one["job_id"] in (e["job_id"], e.get("array_job_id"))),
    }
    chosen = pick.sample(sorted(fields), pick.randint(1, 3))
    wanted = Filter(**{name: fields[name][0] for name in chosen})
    return wanted, [event for event in events if all(fields[name][1](event) for name in chosen)]


def test_random_filters_agree_with_a_plain_reading(folders):
    reader, pick, found = StoreReader.open(folders[FEW]), random.Random(1), 0
    events = list(reader.events(Filter()))
    for _ in range(60):
        wanted, expected = random_filter(pick, events)
        found += bool(expected)
        assert list(reader.events(wanted)) == expected == list(filter(wanted.matches, events))
        assert reader.page(wanted, limit=5, before=NEVER)[0] == expected[::-1][:5]
    assert found > 30


def test_events_by_time_agree_with_a_plain_sorting(folders):
    reader, pick = StoreReader.open(folders[FEW]), random.Random(2)
    events = list(reader.events(Filter()))

    def place(event):
        return event["time"], event["id"]

    assert sorted(events, key=place) != events
    for wanted, expected in [(Filter(), events)] * 10 + [random_filter(pick, events) for _ in range(40)]:
        start, expected = pick.choice(events), sorted(expected, key=place)
        older = [event for event in expected if place(event) < place(start)]
        newer = [event for event in expected if place(event) > place(start)]
        assert reader.by_time(wanted, None, 40) == expected[::-1][:40]
        assert reader.by_time(wanted, start["id"], 400) == older[::-1][:400]
        assert reader.by_time(wanted, start["id"], 400, backwards=False) == newer[:400]


def test_failed_jobs_are_found_through_their_index(folders):
    reader = StoreReader.open(folders[FEW])
    where = select_jobs(view_of(reader), Filter(failed=True)).where
    assert "jobs_by_failure" in str(
        reader.rows(f"EXPLAIN QUERY PLAN SELECT * FROM jobs WHERE {where.sql}", where.values)
    )


def test_a_limit_counts_only_the_events_of_the_task_asked_for(folders):
    reader, array = StoreReader.open(folders[MANY]), big_array_id(MANY)
    assert story(reader.page(Filter(jobs=(read_job_id(f"{array}_1300"),)), limit=2)[0]) == [
        f"{array}_1300 >PENDING",
        f"{array}_1300 PENDING>RUNNING",
    ]
    failures, more = reader.page(Filter(jobs=(read_job_id(str(array)),), failed=True), limit=5)
    assert ([int(event["array_tasks"]) for event in failures], more) == (list(BIG_ARRAY_FAILURES), None)


@pytest.fixture
def steps(monkeypatch):
    """Gives how many instructions SQLite runs for a call."""
    connect, count = sqlite3.connect, []

    def counting(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_progress_handler(lambda: count.append(1), 10)
        return connection

    def measure(call):
        count.clear()
        call()
        return 10 * len(count)

    monkeypatch.setattr(sqlite3, "connect", counting)
    return measure


@pytest.mark.parametrize(
    "wanted",
    [
        Filter(users=("nobody",)),
        Filter(kinds=("source_down",)),
        Filter(jobs=(read_job_id("7"),)),
        Filter(cluster="elsewhere"),
        Filter(names=("other*",)),
        Filter(nodes=("gpu01",)),
        Filter(causes=("preempted",)),
        Filter(stalled=True),
        Filter(since=T0 + 1),
        Filter(users=("user007",), accounts=("group08",)),
    ],
)
def test_a_filter_that_matches_nothing_does_not_grow_with_the_history(folders, steps, wanted):
    def ask(folder):
        assert StoreReader.open(folder).page(wanted) == ([], None)

    assert steps(lambda: ask(folders[MANY])) < 1.5 * steps(lambda: ask(folders[FEW])) + 500


def test_a_user_and_a_kind_that_never_meet_read_no_block(store, steps):
    stuck = J(1, "PENDING", reason="DependencyNeverSatisfied", user="bob")
    Bench(store).replay(dump(0, stuck, *map(J, range(2, BLOCK + 1))))
    reader = StoreReader.open(store.path.parent)

    def stalls(user):
        return story(reader.page(Filter(users=(user,), kinds=("job_stalled",)))[0])

    assert (stalls("bob"), stalls("alice")) == (["1 stalled dependency_never_satisfied"], [])
    assert steps(lambda: stalls("alice")) < BLOCK


@pytest.mark.parametrize("other", [{"failed": True}, {"states": ("FAILED",)}, {"partitions": ("gpu",)}])
def test_what_only_other_users_have_reads_no_block(store, steps, other):
    bobs = J(1, "FAILED", user="bob", partition="gpu")
    Bench(store).replay(dump(0, bobs, *map(J, range(2, BLOCK + 1))))
    reader = StoreReader.open(store.path.parent)

    def found(user):
        return [event["job_id"] for event in reader.page(Filter(users=(user,), **other))[0]]

    assert (found("bob"), found("alice")) == (["1"], [])
    assert steps(lambda: found("alice")) < BLOCK


def test_neither_a_start_nor_the_status_grows_with_the_history(folders, steps, monkeypatch):
    monkeypatch.setattr(writer, "_CHECKED_AT_START", 2**20)

    def start(folder):
        with closing(Store.open(folder)) as store:
            assert "jobtail_jobs{" in Bench(store).metrics()
            assert not store.prune(0, 2**30)
            assert sum(status_of(store).jobs["default"].values()) == 30

    assert steps(lambda: start(folders[MANY])) < 1.2 * steps(lambda: start(folders[FEW]))

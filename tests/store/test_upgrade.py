"""A store that the released daemon wrote, on good days and bad ones. busy_day.py tells what is in it."""

import gzip
import json
import resource
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from click.testing import CliRunner

from jobtail.api.history import HistoryRequest
from jobtail.api.question import ask
from jobtail.cli import main
from jobtail.intake.pruning import FORGOTTEN
from jobtail.model.filter import Filter, JobId
from jobtail.model.states import ATTEMPT_ENDS
from jobtail.store import Store, StoreReader, sums
from jobtail.store.schema import VERSION
from tests.store.busy_day import CROWD, RELEASED, settings, write_captures
from tests.support import require, story, until
from tests.support.commands import jobtail, json_lines
from tests.support.process import RunningDaemon
from tests.support.questions import status_of, view_of
from tests.support.replaying import Bench
from tests.support.web_server import WebServer

STORE = gzip.decompress((RELEASED / "version-1-busy.db.gz").read_bytes())
# Opens a store, and is killed after so many thousand steps of SQLite's. A small cache makes it write early.
KILLED_UPGRADE = """
import itertools, os, pathlib, signal, sqlite3, sys
from jobtail.store import Store, writer

folder, last_step = pathlib.Path(sys.argv[1]), int(sys.argv[2])
steps, connect = itertools.count(), sqlite3.connect

def step():
    if connection.in_transaction and next(steps) == last_step:
        os.kill(os.getpid(), signal.SIGKILL)

def watched(*arguments, **options):
    global connection
    connection = connect(*arguments, **options)
    connection.execute("PRAGMA cache_size = 5")
    connection.set_progress_handler(step, 1000)
    return connection

sqlite3.connect, writer.is_local = watched, lambda _: sys.argv[3] == "log"
Store.open(folder)
"""


each_release = pytest.mark.parametrize("version", range(1, VERSION))


def released(version, suffix):
    return gzip.decompress((RELEASED / f"version-{version}-busy.{suffix}.gz").read_bytes())


@pytest.fixture
def version():
    return 1


@pytest.fixture
def state(tmp_path, version):
    (tmp_path / "state").mkdir()
    (tmp_path / "state/jobtail.db").write_bytes(released(version, "db"))
    return tmp_path / "state"


def sql(state, query):
    with closing(sqlite3.connect(state / "jobtail.db", isolation_level=None)) as connection:
        return connection.execute(query).fetchall()


@pytest.fixture
def events(state):
    return [json.loads(body) for (body,) in sql(state, "SELECT body FROM events ORDER BY id")]


def assert_whole(state, events):
    with closing(Store.open(state)) as store:
        assert list(store.events(Filter())) == events
        assert store.rows("SELECT count(*), sum(in_queue) FROM jobs") == [(len(CROWD) + 11, 5)]
        assert store.rows("SELECT count(*) FROM attempts") == [(len(CROWD) + 6,)]
        assert store.rows("PRAGMA integrity_check") == [("ok",)]


def test_jobs_and_attempts_are_filled_from_the_events(state, events):
    upgrades = []
    with closing(Store.open(state, lambda: upgrades.append(1))) as store:
        query = "SELECT cluster, key, name, state, in_queue FROM jobs WHERE public_id < 9 ORDER BY 2, 1, 3"
        assert store.rows(query) == [
            ("north", "1", "second", "RUNNING", 1),
            ("north", "1", "work", "FAILED", 0),
            ("south", "1", "southern", "RUNNING", 1),
            ("north", "2", "work", "PENDING", 1),
            ("south", "3", "work", "PENDING", 1),
            ("north", "7", "work", "COMPLETED", 0),
            ("north", "8", "work", "VANISHED", 0),
        ]
        query = "SELECT public_id, tasks, number, state, cause FROM attempts WHERE public_id < 99"
        assert store.rows(f"{query} ORDER BY 1, 2, 3") == [
            (1, None, 1, "FAILED", "command_not_found"),
            (7, None, 1, "REQUEUED", None),
            (7, None, 2, "COMPLETED", None),
            (9, None, 1, "FAILED", "exit_status"),
            (50, "1", 1, "TIMEOUT", "time_limit"),
            (50, "2-9", 1, "CANCELLED", "cancelled"),
        ]
        assert store.rows("SELECT node_list FROM attempts WHERE public_id = 7") == [("node01",), ("node02",)]
    Store.open(state, lambda: upgrades.append(2)).close()
    assert upgrades == [1]
    assert_whole(state, events)


@each_release
def test_every_counter_keeps_its_value(state, version):
    counted = [
        line
        for line in released(version, "metrics").decode().splitlines()
        if line.partition('{cluster="')[0].endswith(("_total", "_bucket", "_sum", "_count"))
    ]
    assert len(counted) > 100
    assert any(FORGOTTEN.name in line for line in counted) == (version > 1)
    for _ in range(2):  # the first start upgrades the store
        with closing(Store.open(state)) as store:
            bench = Bench(store)
            assert set(counted) - set(bench.metrics().splitlines()) == set()
            bench.pipeline.commit()


@each_release
def test_the_daemon_sends_what_was_undelivered_and_repeats_nothing(state, events, tmp_path, version):
    write_captures(tmp_path, version)
    with WebServer() as webhook, RunningDaemon(tmp_path, settings(webhook.url, version)) as daemon:
        assert story(until(lambda: webhook.posts)[0]["events"]) == ["9 >FAILED"]
        daemon.wait_until_idle()
        assert daemon.events() == events


def test_a_reader_sees_what_the_release_saw_and_changes_nothing(state, events):
    with closing(StoreReader.open(state)) as reader:
        before = json.loads((RELEASED / "version-1-busy.status.json").read_text())
        status = json.loads(jobtail("status", "--json", "--state-dir", state).stdout)
        for rows in ("sources", "managers", "stalls"):  # these have gained fields
            for old, new in zip(before.pop(rows), status[rows], strict=True):
                assert old.items() <= new.items()
        assert {key: status[key] for key in before} == before
        found = ask(view_of(reader), HistoryRequest(Filter(cluster="north"), job=JobId("1")))
        assert [history.events[0]["name"] for _, history in found.jobs] == ["work", "second"]
    assert json_lines(jobtail("events", "--json", "--state-dir", state).stdout) == events
    (row,) = json_lines(jobtail("jobs", "9", "--json", "--state-dir", state).stdout)
    assert (row["state"], row["cause"]) == ("FAILED", "exit_status")
    assert [path.name for path in state.iterdir()] == ["jobtail.db"]
    assert (state / "jobtail.db").read_bytes() == STORE


@pytest.mark.parametrize("version", [2])
def test_commands_give_the_answers_that_version_2_gave(state, version):
    for question, before in json.loads(released(version, "answers.json")).items():
        # A report then had only the attempts that had ended.
        ended = [f"--state={','.join(ATTEMPT_ENDS)}"] if question.startswith("report") else []
        run = CliRunner().invoke(main, [*question.split(), *ended, "--json", "--state-dir", str(state)])
        rows = json_lines(run.stdout)
        assert len(rows) == len(before) > 0
        assert [{key: row[key] for key in old} for old, row in zip(before, rows, strict=True)] == before
    assert (state / "jobtail.db").read_bytes() == released(version, "db")


@pytest.mark.parametrize("version", [2])
def test_every_row_of_version_2_is_kept(state, events):
    jobs, attempts = (sql(state, f"SELECT * FROM {table}") for table in ("jobs", "attempts"))
    keys = sql(state, "SELECT space, key FROM state WHERE space != 'outbox'")
    with closing(Store.open(state)) as store:
        assert list(store.events(Filter())) == events
        assert (len(store.jobs("1")), len(store.attempts("1"))) == (len(jobs), len(attempts))
        for table, before in (("jobs", jobs), ("attempts", attempts)):
            assert [row[: len(before[0])] for row in store.rows(f"SELECT * FROM {table}")] == before
        assert set(keys) <= set(store.rows("SELECT space, key FROM state"))


def test_a_reader_knows_when_an_older_store_was_written(state):
    reader = StoreReader.open(state)
    assert reader.clusters() == ["north", "south"]
    assert status_of(reader).freshness.written_at == reader.written_at()
    assert reader.written_at() >= sql(state, "SELECT max(recorded_at) FROM events")[0][0]
    assert story(reader.events(Filter(users=("carol",), cluster="north"))) == ["9 >FAILED"]


def test_an_open_reader_follows_an_upgrade(state):
    with closing(StoreReader.open(state)) as reader:
        assert len(reader.jobs("in_queue")) == 5
        with closing(Store.open(state)) as store:
            store.rows("DELETE FROM jobs WHERE cluster = 'south'")
            assert len(reader.jobs("in_queue")) == 3


def test_a_damaged_event_does_not_bar_the_upgrade(state):
    sql(state, "UPDATE events SET body = x'ff' WHERE job_id = '1000'")
    with closing(Store.open(state)) as store:
        assert store.rows("SELECT state FROM jobs WHERE public_id = 1000") == [("COMPLETED",)]


@pytest.mark.parametrize("journal", ["log", "none"])
def test_an_upgrade_that_is_killed_again_and_again_loses_nothing(state, events, journal):
    for last_step in (5, 60, 150, 220):
        run = subprocess.run([sys.executable, "-c", KILLED_UPGRADE, state, str(last_step), journal])
        assert run.returncode == -signal.SIGKILL
        assert max(path.stat().st_size for path in state.glob("*-[wj]*")) > 0
        assert list(StoreReader.open(state).events(Filter())) == events
        assert sql(state, "PRAGMA user_version") == [(1,)]
    assert_whole(state, events)


def test_an_upgrade_past_a_quota_loses_nothing(state, events):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(STORE) // 2, len(STORE) // 2))

    command = [sys.executable, "-m", "jobtail", "run", "--state-dir", state]
    run = subprocess.run(command, preexec_fn=limit, capture_output=True, text=True, timeout=60)
    assert run.returncode == 1
    assert "Free some space" in run.stderr
    assert "It has lost nothing" in run.stderr
    assert_whole(state, events)


@pytest.mark.parametrize(("kilobytes_free", "words"), [(0, "the disk is full"), (600, "It has lost nothing")])
def test_a_start_on_a_full_disk_says_so_and_loses_nothing(state, events, tmp_path, kilobytes_free, words):
    require("unshare", root=True)
    script = """
        mkdir disk && mount -t tmpfs -o size=$1 none disk && cp state/* disk || exit
        timeout 60 "$0" -m jobtail run --state-dir disk
        "$0" -m jobtail events --json --state-dir disk
        cp disk/* state
    """
    command = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        script,
        sys.executable,
        str(len(STORE) + kilobytes_free * 1024),
    ]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert "the disk is full" in run.stderr
    assert words in run.stderr
    assert "Traceback" not in run.stderr
    assert json_lines(run.stdout) == events
    assert_whole(state, events)


@each_release
def test_an_upgrade_builds_the_daily_sums(state, monkeypatch):
    monkeypatch.setattr(sums, "_MOST_UNSUMMED", 100)
    with closing(Store.open(state)) as store:
        summed = store.rows("SELECT total(ends), total(cpu) FROM sums WHERE length(block) = 7")
        query = "SELECT total(task_count), total(task_count * cpus * run_time_seconds) FROM attempts"
        assert summed == store.rows(query) != [(0, 0)]


@pytest.mark.parametrize("version", [2])
def test_a_report_says_what_was_deleted_before_there_were_sums(state):
    sql(state, "INSERT OR REPLACE INTO horizons VALUES ('job/north', 1780000000)")
    for since, is_said in (("2020-01-01", True), ("2026-09-01", False)):
        run = CliRunner().invoke(main, ["report", "--since", since, "--state-dir", str(state)])
        assert ("deleted before daily sums were kept" in run.stderr) == is_said

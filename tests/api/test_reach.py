"""An answer that reaches back past what retention has kept says so, and names the setting."""

import json
import time
from contextlib import closing
from http.client import HTTPConnection

import pytest
from click.testing import CliRunner

from jobtail.cli import main
from jobtail.model.times import DAY
from jobtail.store import Store
from tests.support.process import RunningDaemon
from tests.support.replaying import Bench
from tests.support.slurm import T0, J, dump

NOW = int(time.time())


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    fill(folder)
    with RunningDaemon(folder, '[[source]]\nname = "captures"\nkind = "file"\npath = "none"\n') as daemon:
        yield daemon


def fill(folder):
    """Job 1 ended nine days ago, and is gone. Job 2 has run since then, and has lost its first event."""
    with closing(Store.open(folder / "state")) as store:
        bench, long = Bench(store), J(2, submit=NOW - 10 * DAY, start=NOW - 10 * DAY)
        for job_id, at in ((1, NOW - 9 * DAY), (3, NOW - 100)):
            bench.now, minute = at, (at - T0) // 60
            ended = J(job_id, "FAILED", submit=at - 90, start=at - 80, end=at - 70)
            bench.replay(dump(minute, ended, long) + dump(minute + 1, long), "")
        while store.prune(NOW - 5 * DAY, 2**30):
            pass


def deleted(text):
    kinds = {kind for kind in ("jobs", "events") if f"Older {kind} have been deleted" in text}
    assert not kinds or "max_age under [retention]" in text
    return " ".join(sorted(kinds))


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("jobs", ""),
        ("jobs 3", ""),
        ("jobs --since 2d", ""),
        ("jobs --since 30d", "jobs"),
        ("jobs --until 2d", "jobs"),
        ("jobs --at 2d", ""),
        ("jobs --at 10d", "jobs"),
        ("nodes --at 1h", ""),
        ("nodes --at 10d", "events jobs"),
        ("jobs 1", "jobs"),
        ("why 1", "jobs"),
        ("why an-old-name", "jobs"),
        ("why 3", ""),
        ("report --since 2d", ""),
        ("report --since 30d", ""),
        ("report --by name --since 30d", "jobs"),
        ("nodes --since 30d", "jobs"),
        ("events", "events"),
        ("events --since 2d", ""),
        ("events --job 3", ""),
        ("show 2", "events"),
        ("show 3", ""),
        ("status", ""),
    ],
)
def test_commands(site, command, expected):
    words = [*command.split(), "--state-dir", str(site.state_dir)]
    assert deleted(CliRunner().invoke(main, words).output) == expected
    for flag in ("--json", "--csv")[: 1 if words[0] in ("show", "status") else 2]:
        done = CliRunner().invoke(main, [*words, flag])
        assert (deleted(done.stdout), deleted(done.stderr)) == ("", expected)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/jobs", ""),
        ("/jobs?since=2020-01-01", "jobs"),
        ("/report?by=name&since=2020-01-01", "jobs"),
        ("/nodes?since=2020-01-01", "jobs"),
        ("/?since=2020-01-01", "events jobs"),
        ("/events", "events"),
        ("/job/1", "jobs"),
        ("/job/2", "events"),
        ("/job/3", ""),
    ],
)
def test_pages(site, path, expected):
    assert deleted(site.get(path)[1]) == expected


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("jobs", ""),
        ("jobs?since=30d", "jobs"),
        ("nodes?since=30d", "jobs"),
        ("events", "events"),
        ("events?after=2", ""),
    ],
)
def test_the_api(site, path, expected):
    assert deleted(" ".join(json.loads(site.get(f"/api/v1/{path}")[1])["notices"])) == expected


@pytest.mark.parametrize(("job", "expected"), [("1", "jobs"), ("2", "")])
def test_wait_while_the_daemon_is_down(tmp_path, job, expected):
    fill(tmp_path)
    done = CliRunner().invoke(main, ["wait", job, "--timeout", "0", "--state-dir", str(tmp_path / "state")])
    assert (done.exit_code, deleted(done.stderr)) == (125, expected)


def test_a_mistyped_filter_of_events_is_named(site):
    assert "usr" in json.loads(site.get("/api/v1/events?usr=ann")[1])["notices"][-1]


@pytest.mark.parametrize("name", ["jobs.csv?", "nodes.csv?", "report.csv?by=name&"])
def test_a_download_has_it_in_a_header(site, name):
    with closing(HTTPConnection("127.0.0.1", site.port)) as connection:
        connection.request("GET", f"/{name}since=2020-01-01")
        assert deleted(connection.getresponse().headers["Jobtail-Notices"]) == "jobs"

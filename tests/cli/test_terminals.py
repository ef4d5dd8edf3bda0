"""What a terminal gets, and what a pipe gets."""

import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import pytest

from jobtail.model.text import width_of
from tests.support.commands import jobtail
from tests.support.slurm import T0, J, dump

NAME = "[red]解析 " + "a-very-long-name-" * 6
STUCK = [J(n, "PENDING", reason="DependencyNeverSatisfied", name=NAME) for n in range(100, 160)]
COLOUR = r"\x1b\[[0-9;]*m"


@pytest.fixture(autouse=True)
def _queue(bench, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    jobs = (
        J(1, "FAILED", "1:0", end=T0, name="\x1b]0;title\x07"),
        J(2, "PENDING", array=(2, "1-1500")),
        *STUCK,
    )
    bench.replay(dump(0, *jobs) + dump(1, *jobs))


@pytest.fixture
def on_terminal(tmp_path):
    def run(*arguments):
        ours, theirs = pty.openpty()
        command = [sys.executable, "-m", "jobtail", *map(str, arguments), "--state-dir", tmp_path]
        with subprocess.Popen(command, stdout=theirs, stderr=theirs), open(ours, "rb", buffering=0) as screen:
            os.close(theirs)
            output = b""
            with suppress(OSError):  # how a terminal says that it is closed
                while chunk := screen.read(65536):
                    output += chunk
        return output.decode()

    return run


@pytest.mark.parametrize("command", ["jobs", "events", "status", "show 100"])
def test_only_a_terminal_shortens_and_it_says_so(on_terminal, ask, command):
    screen, piped = re.sub(COLOUR, "", on_terminal(*command.split())), ask(*command.split()).stdout
    assert max(map(width_of, screen.splitlines())) <= 80
    assert (NAME in screen, screen.count("Shortened to fit"), "[red]解析" in screen) == (False, 1, True)
    assert (NAME in piped, "…" in piped, "\x1b" in piped + screen) == (True, False, False)


def test_status_counts_the_stalls_that_a_terminal_leaves_out(on_terminal, ask):
    assert "and 20 more stalls" in on_terminal("status")
    assert ask("status").stdout.count("dependency_never_satisfied") == 60


def test_a_terminal_gets_the_newest_thousand_rows(on_terminal, ask):
    lines = re.sub(COLOUR, "", on_terminal("jobs", "--tasks")).splitlines()
    assert [lines[at].split()[0] for at in (1, 940, 941, 1000)] == ["2_1", "2_940", "100", "159"]
    assert "more than these 1,000" in lines[1001]
    assert len(ask("jobs", "--tasks").stdout.splitlines()) == 1 + 1561


def test_one_job_is_shown_whole_on_a_terminal(on_terminal):
    screen = on_terminal("jobs", 100)
    assert (NAME in screen, "physics" in screen, "Shortened" in screen) == (True, True, False)


@pytest.mark.parametrize("command", ["jobs", "events"])
@pytest.mark.parametrize(("name", "value"), [("NO_COLOR", "1"), ("TERM", "dumb"), ("TERM", "xterm")])
def test_colour_can_be_turned_off(on_terminal, monkeypatch, command, name, value):
    monkeypatch.setenv(name, value)
    assert ("\x1b" in on_terminal(command)) == (value == "xterm")


@pytest.mark.parametrize("command", ["jobs 1", "jobs", "status", "wait 1", "report"])
def test_a_pipe_loads_neither_richs_console_nor_the_daemon(tmp_path, monkeypatch, command):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    loaded = set(re.findall(r"\| +([\w.]+)", jobtail(*command.split(), "--state-dir", tmp_path).stderr))
    heavy = {"sqlite3", "rich.console", "aiohttp", "asyncio", "structlog", "prometheus_client"}
    assert loaded & heavy == {"sqlite3"}


@pytest.mark.parametrize("form", [(), ("--json",), ("--csv",)])
def test_a_reader_that_leaves_early_causes_no_traceback(tmp_path, form):
    command = [sys.executable, "-m", "jobtail", "jobs", "--tasks", *form, "--state-dir", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""

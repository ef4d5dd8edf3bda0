"""`replay` and `parse`."""

import gzip
import os
import subprocess
import sys
from contextlib import suppress

import pytest

from jobtail.cli import main
from tests.support import CAPTURES, JOB_PAGE, samples, story
from tests.support.commands import jobtail, json_lines
from tests.support.slurm import J, dump

PAGE = CAPTURES / "samples/uct-job-page.txt"


def test_the_job_page_gives_two_events():
    first, second = json_lines(jobtail("replay", "--json", PAGE).stdout)
    assert (first["from"], first["to"]) == (None, "RUNNING")
    assert [second[key] for key in ("from", "to", "exit_code", "signal", "time")] == [
        *("RUNNING", "CANCELLED", "0:15", "SIGTERM", "2025-03-11T12:56:28Z")
    ]


def test_gzip_standard_input_and_a_folder_agree(tmp_path):
    (tmp_path / "page.gz").write_bytes(gzip.compress(JOB_PAGE.encode()))
    expected = jobtail("replay", PAGE).stdout
    assert "RUNNING → CANCELLED 0:15 SIGTERM" in expected
    assert jobtail("replay", tmp_path / "page.gz").stdout == expected
    assert jobtail("replay", tmp_path).stdout == expected
    assert jobtail("replay", "-", input=JOB_PAGE).stdout == expected


def test_metrics_in_place_of_events():
    page = jobtail("replay", "--metrics", PAGE).stdout
    assert samples(page, "jobtail_job_exits_total", state="CANCELLED", exit_code="0:15") == [1]
    assert samples(page, "jobtail_job_end_recorded_timestamp_seconds") == []


@pytest.mark.parametrize("command", ["replay", "parse"])
@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("empty", b"", "it is empty"),
        ("notes", b"to do\n", "nothing was recognised"),
        ("wide", JOB_PAGE.encode("utf-16"), "UTF-16"),
        ("cut.gz", gzip.compress(JOB_PAGE.encode())[:40], "ended before"),
        ("absent", None, "No such file"),
    ],
    ids=["empty", "notes", "wide", "cut", "absent"],
)
def test_a_useless_file_is_named_with_the_cause(tmp_path, command, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    done = jobtail(command, tmp_path / name)
    assert done.returncode == 1
    assert name in done.stderr
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("name", ["uct-job-page.txt", "wq-status-page.txt", "maqao-topology.txt"])
def test_no_break_spaces_and_a_run_of_nuls_change_nothing(name):
    clean = (CAPTURES / "samples" / name).read_text("utf-8")
    awkward = clean.replace(" ", "\xa0").replace("\n", "\n\0\0\0", 1)
    assert jobtail("parse", "-", input=awkward).stdout == jobtail("parse", "-", input=clean).stdout != ""


def test_a_bad_file_does_not_cost_the_next(tmp_path):
    done = jobtail("replay", "--json", tmp_path / "absent", PAGE)
    assert (done.returncode, len(story(json_lines(done.stdout)))) == (1, 2)


@pytest.mark.parametrize("options", [("replay",), ("replay", "--json"), ("parse",)])
def test_a_name_cannot_drive_the_terminal(options):
    output = jobtail(*options, "-", input=dump(0, J(1, name="a\x1b[2J\x9b\u202eb"))).stdout
    assert "[2J" in output
    assert not set(output) & set("\x1b\x9b\u202e")


def test_every_command_has_help():
    assert all(command.help for command in main.commands.values())
    assert {
        "run",
        "demo",
        "replay",
        "parse",
        "events",
        "status",
        "show",
        "check",
        "init",
    } <= main.commands.keys()


def test_a_long_replay_shows_progress_on_a_terminal(tmp_path):
    (tmp_path / "long.txt").write_text(dump(0, *map(J, range(1, 1001))) * 32)
    screen, terminal = os.openpty()
    command = [sys.executable, "-m", "jobtail", "replay", tmp_path / "long.txt"]
    shown = b""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=terminal), suppress(OSError):
        os.close(terminal)
        while piece := os.read(screen, 4096):
            shown += piece
    os.close(screen)
    assert b"Replaying" in shown
    assert b"100%" in shown

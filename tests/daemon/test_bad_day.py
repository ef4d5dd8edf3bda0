"""The daemon goes on working when its log is not read, or its password is guessed at."""

import asyncio
import base64
import os
import threading

import bcrypt
import pytest
from structlog.testing import capture_logs

from jobtail import daemon_log
from jobtail.config import WebSettings
from jobtail.threads import SerialExecutor
from jobtail.web import Access
from tests.support import until
from tests.support.process import RunningDaemon
from tests.support.slurm import T0, J, dump

FILES = '[[source]]\nkind = "file"\npath = "capture.txt"\n'


def test_a_log_that_nobody_reads_holds_up_nothing(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    never_read = os.open(tmp_path / "pipe", os.O_RDWR)
    ends = (J(number, "FAILED", "1:0", end=T0 + 30) for number in range(1, 1001))
    into_the_pipe = ("sh", "-c", 'exec "$@" 2>"$0"', tmp_path / "pipe")
    (tmp_path / "capture.txt").write_text(dump(0, *map(J, range(1, 1001))))
    with RunningDaemon(tmp_path, FILES, wrapper=into_the_pipe) as daemon:
        for total, more in ((1000, dump(1, *ends)), (2000, dump(2, J(5000))), (2001, "")):
            until(lambda total=total: daemon.total("jobtail_job_transitions_total") == total)
            with open(tmp_path / "capture.txt", "a") as capture:
                capture.write(more)
        assert daemon.stop() == 0
    assert len(os.read(never_read, 2**20)) > 60_000, "the pipe never filled"
    os.close(never_read)


def test_dropped_lines_are_counted_and_their_gap_is_marked(monkeypatch):
    monkeypatch.setattr(daemon_log, "_WAITING_BYTES", 4)
    written, is_writing, is_read = bytearray(), threading.Event(), threading.Event()

    def write(lines):
        is_writing.set()
        is_read.wait()
        written.extend(lines)

    def dropped():
        return daemon_log.DROPPED_LINES.collect()[0].samples[0].value

    sink, before = daemon_log.LogSink(write, lambda count: f"{count} dropped"), dropped()
    sink.msg("a")
    is_writing.wait()
    for line in "bcdef":
        sink.msg(line)
    is_read.set()
    sink.flush(30)
    assert written.decode().splitlines() == ["a", "b", "c", "3 dropped"]
    assert dropped() - before == 3


def basic(credentials):
    return f"Basic {base64.b64encode(credentials.encode()).decode()}"


def users(**passwords):
    hashes = {
        name: bcrypt.hashpw(text.encode(), bcrypt.gensalt(4)).decode() for name, text in passwords.items()
    }
    return tuple(hashes.items())


@pytest.fixture
def checks(monkeypatch):
    """The passwords that bcrypt has been run on."""
    seen, real = [], bcrypt.checkpw
    monkeypatch.setattr(bcrypt, "checkpw", lambda text, hashed: seen.append(text) or real(text, hashed))
    return seen


async def test_a_repeated_wrong_password_is_checked_once_and_logged_once(checks):
    access, thread = Access(WebSettings(users=users(ann="right"))), SerialExecutor("test")
    with capture_logs() as lines:
        for _ in range(2):
            assert not any(
                await asyncio.gather(*(access.allows(basic("ann:no"), thread) for _ in range(190)))
            )
    assert await access.allows(basic("ann:right"), thread)
    assert checks == [b"no", b"right"]
    assert [line["event"] for line in lines] == ["password_refused"]


async def test_a_reload_keeps_only_the_passwords_that_did_not_change(checks):
    kept, thread = users(ann="right"), SerialExecutor("test")
    access = Access(WebSettings(users=kept + users(bob="old", eve="gone")))
    credentials = [basic(text) for text in ("ann:right", "bob:old", "eve:gone", "bob:new")]
    assert [await access.allows(one, thread) for one in credentials] == [True, True, True, False]
    checks.clear()
    access = Access(WebSettings(users=kept + users(bob="new")), access)
    assert [await access.allows(one, thread) for one in credentials] == [True, False, False, True]
    assert b"right" not in checks

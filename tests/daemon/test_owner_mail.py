"""A site's daemon mails each owner through a real SMTP server, as they have subscribed."""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from jobtail.api.remote import RemoteClient
from jobtail.model.errors import JobtailError
from jobtail.model.subscriptions import SUBSCRIBE_PATH
from jobtail.notify.digest import next_digest
from tests.daemon.test_notifications import FILES, dropped, end_now, failures
from tests.support import require, until
from tests.support.commands import jobtail
from tests.support.in_process import InProcessDaemon
from tests.support.mail_server import MailServer
from tests.support.process import RunningDaemon
from tests.support.scheduler import Scheduler
from tests.support.slurm import T0, J, dump


@pytest.fixture
def mail(tmp_path, monkeypatch):
    with MailServer(tmp_path) as server:
        monkeypatch.setenv("SSL_CERT_FILE", str(server.certificate))
        yield server


@pytest.fixture
def socket():
    """In a folder that every user may enter."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder) / "jobtail.sock"


def site(mail, socket, keys="", top="", sources=FILES):
    rule = f'[[notify]]\napprise = "{mail.address("{user}@mail.test")}"\nfold = "200ms"\n{keys}\n'
    return f'socket = "{socket}"\n{top}\n{sources}{rule}'


def subscribe(socket, user, *level):
    command = [sys.executable, "-m", "jobtail", "subscribe", f"--server={socket}", *level]
    environment = {"USER": "root", "LOGNAME": "root", "HOME": "/nonexistent"}
    return subprocess.check_output(command, user=user, cwd="/", env=environment, text=True)


def subjects(mail, user):
    return [one["Subject"].removeprefix("jobtail: ") for one in mail.to(f"{user}@mail.test")]


def body(message):
    return message.get_body(["plain"]).get_content().replace("\r\n", "\n")


def test_each_user_chooses_for_themselves_and_it_outlasts_a_crash(tmp_path, mail, socket):
    require(root=True, users=True)

    def both_ends(first):
        users = enumerate(("nobody", "daemon", "bin", "root"))
        ends = (("COMPLETED", "0:0"), ("FAILED", "1:0"))
        return [J(first + 2 * n + m, *end, user=user) for n, user in users for m, end in enumerate(ends)]

    with RunningDaemon(tmp_path, site(mail, socket)) as daemon:
        assert "(all)" in subscribe(socket, "nobody", "all")
        assert "(off)" in subscribe(socket, "daemon", "off")
        assert "(daily)" in subscribe(socket, "bin", "daily")
        daemon.crash()
        daemon.start()
        daemon.started()
        end_now(tmp_path, *both_ends(1))
        until(lambda: subjects(mail, "nobody") and subjects(mail, "root"))
        assert subjects(mail, "bin") == []
        subscribe(socket, "bin", "trouble")  # what waited for the digest comes at once
        until(lambda: subjects(mail, "bin"))
        assert dropped(daemon, "max_age") == 0
    assert subjects(mail, "nobody") == ["1 COMPLETED, 1 FAILED"]
    assert (subjects(mail, "bin"), subjects(mail, "root")) == (["job 6 FAILED 1:0"], ["job 8 FAILED 1:0"])
    assert subjects(mail, "daemon") == []
    text = body(mail.to("nobody@mail.test")[0])
    assert text.startswith("job 2 FAILED")
    assert '(all).\nTo change that, run "jobtail subscribe"' in text


def test_nobody_can_subscribe_in_anothers_name(tmp_path, mail, socket):
    proxy = '[access]\nproxy_users = ["root"]\nproxy_header = "X-User"\n'
    with RunningDaemon(tmp_path, site(mail, socket, 'users = ["ann"]')) as daemon:
        client = RemoteClient(str(socket))
        with pytest.raises(JobtailError, match="unknown field `user`"):
            client.post(SUBSCRIBE_PATH, b'{"level": "off", "user": "ann"}')
        assert "this daemon sends no messages to" in jobtail("subscribe", "off", f"--server={socket}").stderr
        daemon.stop()
        daemon.configure(site(mail, socket, proxy))
        daemon.start()
        daemon.started()
        require("curl")
        for header in ("X-User: ann", "X-Forwarded-For: 10.0.0.1", "Origin: http://localhost"):
            post = [
                "curl",
                "-s",
                "--noproxy",
                "*",
                "-H",
                header,
                "-d",
                '{"level": "off"}',
                "-w",
                "%{http_code}",
            ]
            reply = subprocess.check_output([*post, f"http://127.0.0.1:{daemon.port}{SUBSCRIBE_PATH}"])
            assert reply.endswith(b"403"), header
    assert "subscribed" not in daemon.log()


def test_what_is_over_the_limit_goes_into_the_next_message_even_after_a_restart(tmp_path, mail, socket):
    with RunningDaemon(tmp_path, site(mail, socket, 'max_age = "20s"')) as daemon:
        for number in range(1, 7):
            end_now(tmp_path, *failures([number]))
            until(lambda n=number: daemon.log().count("notification_sent") == min(n, 3))
        end_now(tmp_path, *failures([7], user="bob"))
        until(lambda: subjects(mail, "bob"))
        assert len(subjects(mail, "alice")) == 3
        daemon.stop()
        daemon.configure(site(mail, socket, 'max_age = "20s"\nmax_messages = "4/10m"'))
        daemon.start()
        until(lambda: len(subjects(mail, "alice")) == 4)
    lines = body(mail.to("alice@mail.test")[3]).splitlines()
    assert [line.split()[1] for line in lines if line.startswith("job ")] == ["4", "5", "6"]


def test_a_message_has_the_listed_address_a_link_the_way_to_the_log_and_the_footer(tmp_path, mail, socket):
    (tmp_path / "people.csv").write_text(
        '\ufeff# who is who\r\n"ann@ad.test","a.lee+hpc@lab.test",\r\n,,\r\ncy: c.wu\r\n'
    )
    keys = 'addresses = "people.csv"\nfooter = "Ask help@mail.test, or see https://help.test"'
    with RunningDaemon(tmp_path, site(mail, socket, keys, 'url = "https://hpc.test/jobs/"')) as daemon:
        owners = ("ann@ad.test", "bob", "cy")
        end_now(tmp_path, *(J(n, "FAILED", "1:0", user=user) for n, user in enumerate(owners, 1)))
        until(lambda: len(mail.mails) == 3)
        (tmp_path / "people.csv").write_text("bob two@lab.test addresses@lab.test\n")
        end_now(tmp_path, *failures([4], user="bob"))
        until(lambda: "people.csv, line 1: write a user and one address" in daemon.log())
        (tmp_path / "people.csv").write_text("bob\tmoved@lab.test\n")
        until(lambda: mail.to("moved@lab.test"))
        assert daemon.total('jobtail_pages_info{url="https://hpc.test/jobs"}') == 1
    assert (subjects(mail, "bob"), subjects(mail, "c.wu")) == (["job 2 FAILED 1:0"], ["job 3 FAILED 1:0"])
    text = body(*mail.to("a.lee+hpc@lab.test"))
    assert "\n  https://hpc.test/jobs/job/1?cluster=default\n" in text
    assert 'cannot read job logs. "jobtail why 1" will' in text
    assert text.rstrip().endswith("\nAsk help@mail.test, or see https://help.test")


@pytest.mark.parametrize("private", ["none", "nodes"])
def test_a_message_shows_nothing_that_its_owner_may_not_see(tmp_path, mail, socket, private):
    """One of Ann's jobs waits for Bob's, and another has failed on a suspect node."""
    now, scheduler = int(time.time()), Scheduler(tmp_path / "bin")
    job = J(1, "FAILED", "77:0", submit=now - 90, start=now - 60, end=now, user="bob", name="PRIVATE")
    own = job.but(id=3, user="ann", name="own", code="1:0")
    waiting = own.but(
        id=2, state="PENDING", reason="DependencyNeverSatisfied", dependency="afterok:1(failed)"
    )
    others = [job.but(id=10 + n, user=f"bob{n % 4}", name=f"PRIVATE{n}") for n in range(32)]
    good = [one.but(state="COMPLETED", code="0:0", node="node02") for one in others[12:]]
    scheduler.set(private=private)
    sources = '[[source]]\nkind = "squeue"\naccounting = false\ninterval = "200ms"\n'
    with RunningDaemon(
        tmp_path, site(mail, socket, 'users = ["ann"]', sources=sources), scheduler.path
    ) as daemon:
        until(
            lambda: daemon.total('jobtail_source_query_up{cluster="default",source="squeue",query="privacy"')
        )
        scheduler.hold(job, own, waiting.but(end=None), *others[:12], *good)
        until(lambda: "job 2" in (text := "".join(map(body, mail.to("ann@mail.test")))) and "job 3" in text)
    text = "".join(map(body, mail.to("ann@mail.test")))
    assert [word for word in ("PRIVATE", "bob", "77") if word in text] == [], text
    assert ("node01 is suspect" in text) == (private == "none"), text


def test_an_interactive_jobs_error_exit_is_not_mailed(tmp_path, mail, socket):
    """The queue shows one, and only accounting the other."""
    now, scheduler = int(time.time()), Scheduler(tmp_path / "bin")
    batch = J(1, "FAILED", "1:0", submit=now - 9, start=now - 5, end=now)
    (tmp_path / "queue.txt").write_text(
        dump((now - T0) / 60, batch.but(id=2)).replace("BatchFlag=1", "BatchFlag=0")
    )
    sources = FILES + '[[source]]\nkind = "squeue"\ninterval = "200ms"\naccounting_interval = "200ms"\n'
    with RunningDaemon(tmp_path, site(mail, socket, sources=sources), scheduler.path) as daemon:
        until(lambda: daemon.total("jobtail_source_up") == 2)
        batch, step = batch.but(end=int(time.time()) + 1), ("FAILED", "1:0", "00:01", 1)
        srun = batch.but(id=3, steps=(("0", *step),))
        scheduler.hold(accounts=[batch.but(steps=(("batch", *step), ("0", *step))), srun])
        until(lambda: subjects(mail, "alice") and len(daemon.events()) == 3)
    assert subjects(mail, "alice") == ["job 1 FAILED 1:0"]


def test_a_digest_is_one_message_that_says_what_was_held_and_not_used(tmp_path, mail, socket, monkeypatch):
    require(root=True)
    now, scheduler = int(time.time()), Scheduler(tmp_path / "bin")
    idle = J(1, "COMPLETED", user="root", submit=now - 36_060, start=now - 36_000, end=now)
    idle = idle.but(name="idle", steps=(("batch", "COMPLETED", "0:0", "04:00:00", 2**30),))
    busy = idle.but(id=2, name="busy", state="FAILED", code="1:0")
    busy = busy.but(steps=(("batch", "FAILED", "1:0", "1-12:00:00", 7 * 2**30),))
    task = J(4, "FAILED", "1:0", user="root", array=(3, "1"), submit=now - 9, start=now, end=now)
    rest = task.but(id=3, state="PENDING", array=(3, "2-9"), end=None)
    others = idle.but(id=9, user="bob", state="TIMEOUT")
    monkeypatch.setenv("PATH", scheduler.path)
    monkeypatch.setattr("jobtail.notify.outbox.next_digest", lambda now: now + 4)
    config = site(mail, socket, sources='[[source]]\nkind = "squeue"\ninterval = "300ms"\n')

    async def run():
        async with InProcessDaemon(tmp_path, config) as daemon:
            await asyncio.to_thread(RemoteClient(str(socket)).post, SUBSCRIBE_PATH, b'{"level": "daily"}')
            ended = (idle, busy, task, others)
            scheduler.hold(*ended, rest, accounts=ended)
            await daemon.until(lambda: subjects(mail, "bob"))
            assert subjects(mail, "root") == []
            await daemon.until(lambda: subjects(mail, "root"))

    asyncio.run(run())
    assert subjects(mail, "root") == ["daily digest: 2 FAILED, 1 COMPLETED"]
    text = body(*mail.to("root@mail.test"))
    assert text.splitlines()[:5] == [
        "Your jobs that ended in the last 24 hours held 80.00 CPU-hours.",
        "They used 50% of that: 40.00 CPU-hours were left unused.",
        "At their peaks they used 50% of the memory that they held.",
        "Job 1 (idle) used 10% of its 40.00 CPU-hours, and 1 GB of its 8 GB.",
        "",
    ]
    assert "array 3 is still running: 1 FAILED" in text


@pytest.mark.parametrize(
    ("now", "due"),
    [((2027, 1, 31, 6, 59), (2027, 1, 31, 7, 0)), ((2027, 1, 31, 7, 0), (2027, 2, 1, 7, 0))],
)
def test_a_digest_is_due_at_seven_in_the_morning(now, due):
    assert time.localtime(next_digest(time.mktime((*now, 0, 0, 0, -1))))[:5] == due

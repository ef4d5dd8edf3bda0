import getpass
import gzip
import json
import re
import shutil
import signal
import sqlite3
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import JOB_PAGE, of_kind, require, story, until
from tests.support.commands import json_lines
from tests.support.mail_server import PASSWORD, MailServer
from tests.support.managers import listing, status
from tests.support.process import RunningDaemon
from tests.support.slurm import T0, J, date_line, dump, node
from tests.support.web_server import WebServer

BEGUN = int(time.time()) - 9
FILES = '[[source]]\nkind = "file"\npath = "*.txt"\n'


@pytest.fixture
def webhook():
    with WebServer() as server:
        yield server


def end_now(folder, *jobs):
    now = int(time.time())
    ended = [
        job.but(submit=BEGUN, start=BEGUN + 1, end=None if job.state in ("RUNNING", "PENDING") else now)
        for job in jobs
    ]
    with open(folder / "queue.txt", "a") as capture:
        capture.write(dump((now - T0) / 60, *ended))


def rule(webhook, keys=""):
    return f'{FILES}[[notify]]\nwebhook = "{webhook.url}/hooks/SECRET"\nfold = "300ms"\n{keys}\n'


def test_a_burst_is_one_message_and_old_history_is_none(tmp_path, webhook):
    (tmp_path / "old.txt").write_text(JOB_PAGE)
    with RunningDaemon(tmp_path, rule(webhook)) as daemon:
        until(daemon.events)
        end_now(tmp_path, J(99, "COMPLETED"), *(J(number, "FAILED", "1:0") for number in range(1, 31)))
        until(lambda: webhook.posts)
    (message,) = webhook.posts
    assert message["title"] == "jobtail: 30 FAILED"
    assert len(message["events"]) == 30
    assert message["text"].startswith("job 1 FAILED 1:0 (alice, work")


def test_a_rule_chooses_by_state_and_user(tmp_path, webhook):
    with RunningDaemon(tmp_path, rule(webhook, 'states = ["completed"]\nusers = ["bob"]')):
        end_now(tmp_path, J(1, "COMPLETED"), J(2, "FAILED", user="bob"), J(3, "COMPLETED", user="bob"))
        assert story(until(lambda: webhook.posts)[0]["events"]) == ["3 >COMPLETED"]


def test_a_message_outlasts_refusals_and_a_crash_and_its_address_is_never_logged(tmp_path, webhook):
    webhook.status = 503
    with RunningDaemon(tmp_path, rule(webhook)) as daemon:
        end_now(tmp_path, J(1, "TIMEOUT"))
        until(lambda: len(webhook.refused) >= 2)
        daemon.crash()
        webhook.status = 200
        daemon.start()
        until(lambda: "notification_sent" in daemon.log())
        time.sleep(0.5)
        daemon.stop()
        daemon.start()
        end_now(tmp_path, J(2, "TIMEOUT"))
        until(lambda: len(webhook.posts) == 2)
    assert [story(post["events"]) for post in webhook.posts] == [["1 >TIMEOUT"], ["2 >TIMEOUT"]]
    assert webhook.posts[0] == webhook.refused[0]
    assert "SECRET" not in daemon.log()


def test_apprise_carries_a_name_as_text(tmp_path, webhook):
    config = f'{FILES}[[notify]]\napprise = "json://ann:SECRET@{webhook.address}/"\nfold = "0s"\n'
    with RunningDaemon(tmp_path, config, environment={"no_proxy": "127.0.0.1"}) as daemon:
        end_now(tmp_path, J(1, "CANCELLED", "0:15", name="@everyone <!channel> [a](http://b)"))
        (message,) = until(lambda: webhook.posts)
    assert message["title"] == "jobtail: job 1 CANCELLED 0:15 SIGTERM"
    assert "everyone" in message["message"]
    assert not any(active in message["message"] for active in ("@everyone", "<!channel>", "](", "://"))
    assert "SECRET" not in daemon.log()


def failures(numbers, **more):
    return [J(number, "FAILED", "1:0", **more) for number in numbers]


def jobs_in(messages):
    return [int(event["job_id"]) for message in messages for event in message["events"]]


def reload(daemon, config):
    before = daemon.log().count("reloaded")
    daemon.configure(config)
    daemon.process.send_signal(signal.SIGHUP)
    until(lambda: daemon.log().count("reloaded") > before)


def dropped(daemon, reason):
    return daemon.total(f'jobtail_notification_events_dropped_total{{reason="{reason}"')


def test_a_command_hears_why_a_job_ended_and_what_to_do(tmp_path):
    keep = "import sys; open(sys.argv[1], 'a').write(sys.stdin.read())"
    heard = tmp_path / "heard $HOME"
    command = json.dumps([sys.executable, "-Sc", keep, str(heard)])
    with RunningDaemon(
        tmp_path, f'{FILES}[[notify]]\ncommand = {command}\nfold = "0s"\ncauses = "time_limit"'
    ):
        end_now(tmp_path, J(1, "FAILED", "1:0"), J(2, "TIMEOUT", limit="00:00:05", node="node07"))
        message = json.loads(until(lambda: heard.exists() and heard.read_text()))
    assert jobs_in([message]) == [2]
    for fact in ("ran out of time", "node07", "0:00:05", "--time"):
        assert fact in message["text"]


def test_an_array_gives_an_early_word_and_one_summary(tmp_path, webhook):
    def tasks(array, states):
        return [
            J(array + 1 + task, state, "1:0" if state == "FAILED" else "0:0", array=(array, str(task)))
            for task, state in enumerate(states.split())
        ]

    with RunningDaemon(tmp_path, rule(webhook)) as daemon:
        mixed = tasks(200, "COMPLETED FAILED FAILED FAILED RUNNING")
        end_now(tmp_path, *tasks(100, "FAILED FAILED FAILED RUNNING RUNNING"), *mixed)
        until(lambda: "notification_sent" in daemon.log())
        daemon.stop()
        daemon.start()
        broken = tasks(100, "FAILED FAILED FAILED FAILED RUNNING")
        end_now(tmp_path, *broken, *mixed, J(1, "TIMEOUT"))
        until(lambda: len(webhook.posts) == 2)
        end_now(tmp_path, *broken, *tasks(200, "COMPLETED FAILED FAILED FAILED COMPLETED"))
        until(lambda: len(webhook.posts) == 3)
        end_now(tmp_path, *tasks(100, "FAILED FAILED FAILED FAILED COMPLETED"))
        until(lambda: len(webhook.posts) == 4)
    early, other, summary, last = webhook.posts
    assert early["title"] == "jobtail: array 100 is failing from the start: 3 FAILED"
    assert [jobs_in([post]) for post in webhook.posts] == [[101, 102, 103], [1], [202, 203, 204], [104]]
    assert "array" not in other["text"]
    assert "--array=1-3" in summary["text"]
    assert "--array=0-3" in last["text"]


def test_each_owner_is_mailed_their_own_and_a_bad_address_delays_nobody(tmp_path):
    with MailServer(tmp_path) as mail:
        mail.replies = {"gone@mail.test": "550 No such user", "full@mail.test": "452 Mailbox full"}
        config = f'{FILES}[[notify]]\napprise = "{mail.address("{user}@mail.test")}"\nfold = "300ms"\n'
        with RunningDaemon(tmp_path, config, environment={"SSL_CERT_FILE": str(mail.certificate)}) as daemon:
            owners = ["gone", "full", "x&bcc=eve", "ann", "bob"]
            flood = [J(number, "CANCELLED", user="bob") for number in range(100, 1600)]
            end_now(tmp_path, *(J(n, "FAILED", "1:0", user=user) for n, user in enumerate(owners, 1)), *flood)
            until(lambda: mail.to("ann@mail.test") and mail.to("bob@mail.test") and "452" in daemon.log())
            del mail.replies["full@mail.test"]
            until(lambda: mail.to("full@mail.test") and dropped(daemon, "refused") == 2)
    assert len(mail.mails) == 3
    (to_ann,), (to_bob,) = mail.to("ann@mail.test"), mail.to("bob@mail.test")
    assert to_ann["Subject"].startswith("jobtail: job 4 FAILED")
    assert to_bob["Subject"] == "jobtail: 1500 CANCELLED, 1 FAILED"
    assert to_bob.get_body(["plain"]).get_content().startswith("job 5 FAILED")
    assert "No such user" in daemon.log()
    assert PASSWORD not in daemon.log()


def test_a_receivers_limits_are_met_and_a_lasting_refusal_blocks_nothing(tmp_path, webhook):
    def judge(request):
        if len(webhook.requests) == 1:
            return 429
        return 413 if request.size > 9000 else 400 if jobs_in([request.message]) == [999] else 200

    webhook.judge, webhook.headers = judge, {"Retry-After": "3"}
    with RunningDaemon(tmp_path, rule(webhook)) as daemon:
        end_now(tmp_path, *failures(range(1, 301)))
        until(lambda: len(jobs_in(webhook.posts)) == 300)
        end_now(tmp_path, *failures([999]))
        until(lambda: dropped(daemon, "refused") == 1)
        end_now(tmp_path, *failures([1000]))
        until(lambda: 1000 in jobs_in(webhook.posts))
    assert jobs_in(webhook.posts) == [*range(1, 301), 1000]
    assert webhook.requests[1].at - webhook.requests[0].at >= 3
    assert max(request.size for request in webhook.requests) <= 60_000
    assert [post["title"] for post in webhook.posts[:2]] == [
        "jobtail: 300 FAILED",
        "jobtail: 300 FAILED (part 2)",
    ]
    assert len({post["id"] for post in webhook.posts}) == len(webhook.posts)


def test_a_failing_apprise_address_brings_the_other_no_repeat(tmp_path, webhook):
    with WebServer() as failing:
        failing.status = 503
        addresses = f"json://{failing.address}/, json://{webhook.address}/"
        config = f'{FILES}[[notify]]\napprise = "{addresses}"\nfold = "0s"'
        with RunningDaemon(tmp_path, config, environment={"no_proxy": "127.0.0.1"}):
            end_now(tmp_path, *failures([1]))
            until(lambda: len(failing.refused) >= 2)
            failing.status = 200
            until(lambda: failing.posts)
    assert len(webhook.posts) == 1


def test_a_reload_neither_repeats_nor_loses(tmp_path, webhook):
    def unnamed(path, keys):
        return f'[[notify]]\nwebhook = "{webhook.url}/{path}"\nfold = "0s"\n{keys}\n'

    def got(path):
        return jobs_in(r.message for r in webhook.requests if r.path == f"/{path}" and r.status == 200)

    webhook.judge = lambda request: 503 if request.path == "/first" else webhook.status
    config = FILES + unnamed("first", "") + unnamed("second", 'users = ["alice"]')
    with RunningDaemon(tmp_path, config) as daemon:
        end_now(tmp_path, *failures([1]), *failures([2], user="bob"))
        until(lambda: got("second"))
        webhook.status = 503
        end_now(tmp_path, *failures([3]), *failures([4], user="bob"), *failures([5]))
        until(lambda: 5 in jobs_in(webhook.refused))
        reload(daemon, FILES + unnamed("second", 'users = ["alice", "bob"]'))
        webhook.status = 200
        end_now(tmp_path, *failures([6], user="bob"))
        until(lambda: 6 in got("second"))
        assert dropped(daemon, "rule_changed") == 5
    assert got("second") == [1, 3, 5, 6]


def test_a_tight_store_keeps_what_is_undelivered(tmp_path, webhook):
    webhook.status = 503
    with RunningDaemon(tmp_path, rule(webhook) + '[retention]\nmax_size = "1KB"\n') as daemon:
        end_now(tmp_path, *failures(range(1, 91)))
        until(lambda: webhook.refused)
        daemon.stop()
        daemon.start()  # it prunes at each start
        until(lambda: daemon.started().total("jobtail_store_bytes"))
        daemon.stop()  # so that the message is made again from what is left
        webhook.status = 200
        daemon.start()
        until(lambda: 90 in jobs_in(webhook.posts))
    assert jobs_in(webhook.posts) == list(range(1, 91))


def test_what_is_pruned_all_the_same_is_counted_and_logged(tmp_path, webhook):
    webhook.status = 503
    with RunningDaemon(tmp_path, rule(webhook)) as daemon:
        end_now(tmp_path, *failures(range(1, 51)))
        until(lambda: webhook.refused)
        daemon.stop()
        with closing(sqlite3.connect(daemon.state_dir / "jobtail.db")) as store, store:
            store.execute("DELETE FROM events WHERE id < (SELECT max(id) - 9 FROM events)")
        webhook.status = 200
        daemon.start()
        until(lambda: "pruned before they were sent" in daemon.log())
        assert dropped(daemon.started(), "pruned") == 40
    assert jobs_in(webhook.posts) == list(range(41, 51))


@pytest.mark.parametrize(("name", "has_rule_above"), [("mail", False), ("renamed", False), ("renamed", True)])
def test_what_a_version_1_store_had_not_delivered_is_delivered_once(tmp_path, webhook, name, has_rule_above):
    """In that store the rule "mail" had sent event 1, and no later one."""
    released = Path(__file__).parents[1] / "store/released"
    (tmp_path / "state").mkdir(0o700)
    (tmp_path / "state/jobtail.db").write_bytes(gzip.decompress((released / "version-1.db.gz").read_bytes()))
    stored = json_lines((released / "version-1.events.jsonl").read_text())
    kinds = ["job_state_changed", "job_stalled"]
    unsent = [event for event in stored[1:] if event["kind"] in kinds]
    keys = f'name = "{name}"\nkinds = {kinds}\nmax_age = "36000d"\n[retention]\nmax_age = "36000d"'
    above = '[[notify]]\ncommand = ["true"]\nusers = ["nobody"]\n' * has_rule_above
    with RunningDaemon(tmp_path, above + rule(webhook, keys)) as daemon:
        until(lambda: "notification_sent" in daemon.log())
        daemon.stop()
        daemon.start()
        end_now(tmp_path, *failures([77]))
        until(lambda: 77 in jobs_in(webhook.posts))
    delivered = [event for post in webhook.posts for event in post["events"]]
    assert len(unsent) > 1
    assert [event for event in delivered if event["id"] <= len(stored)] == unsent


def test_after_a_restore_another_message_has_another_id(tmp_path, webhook):
    with RunningDaemon(tmp_path, rule(webhook)) as daemon:
        until(lambda: daemon.total("jobtail_source_up"))
    shutil.copytree(daemon.state_dir, tmp_path / "backup")
    for job_id in (1, 2):
        with RunningDaemon(tmp_path, rule(webhook)):
            end_now(tmp_path, *failures([job_id]))
            until(lambda job_id=job_id: job_id in jobs_in(webhook.posts))
        (tmp_path / "queue.txt").unlink()
        shutil.rmtree(daemon.state_dir)
        shutil.copytree(tmp_path / "backup", daemon.state_dir)
    first, second = webhook.posts
    assert first["events"][0]["id"] == second["events"][0]["id"]
    assert first["id"] != second["id"]


def test_a_rule_for_drained_nodes_fires(tmp_path, webhook):
    def capture(seconds_ago, *nodes):
        with open(tmp_path / "nodes.txt", "a") as file:
            file.write(f"{date_line(int(time.time()) - seconds_ago)}{''.join(nodes)}")

    with RunningDaemon(tmp_path, rule(webhook, 'states = ["DRAIN"]')):
        capture(5, node("n1", "MIXED"), node("n2", "IDLE"))
        capture(0, node("n1", "MIXED+DRAIN"), node("n2", "DOWN"))
        (event,) = until(lambda: webhook.posts)[0]["events"]
    assert (event["name"], event["to"]) == ("n1", "MIXED+DRAIN")


def test_a_flood_is_one_message_for_a_chat(tmp_path, webhook):
    with RunningDaemon(tmp_path, rule(webhook, "every_event = false")):
        end_now(tmp_path, *(J(number, "CANCELLED") for number in range(1, 2501)))
        until(lambda: webhook.posts)
        end_now(tmp_path, *failures([9999]))
        until(lambda: 9999 in jobs_in(webhook.posts))
    assert [post["title"] for post in webhook.posts[:-1]] == ["jobtail: 2500 CANCELLED"]


@pytest.mark.parametrize("log_lines", [0, 1])
def test_an_owners_own_daemon_adds_the_log_and_stores_none_of_it(tmp_path, webhook, log_lines):
    user, wrapper = getpass.getuser(), ()
    if user == "root":
        require("unshare")
        user, wrapper = "nobody", ("unshare", "--map-user=nobody")
    (tmp_path / "1.out").write_text("early\nModuleNotFoundError: No module named PRIVATE\n")
    (tmp_path / "2.out").write_text("Bob's words\nSegmentation fault\n")
    with RunningDaemon(tmp_path, rule(webhook, f"log_lines = {log_lines}"), wrapper=wrapper) as daemon:
        jobs = [*failures([1], user=user), *failures([2], user="bob")]
        text = dump(
            (time.time() - T0) / 60, *(job.but(submit=BEGUN, start=BEGUN, end=BEGUN + 1) for job in jobs)
        )
        (tmp_path / "queue.txt").write_text(re.sub(r"/home/\w+", str(tmp_path), text))
        (message,) = until(lambda: webhook.posts)
    assert message["title"] == "jobtail: 2 FAILED; logs show: a package is missing"
    end = f"The end of {tmp_path}/1.out:\n  ModuleNotFoundError: No module named PRIVATE"
    assert message["text"].endswith(end) if log_lines else "PRIVATE" not in str(message)
    assert "is missing" in message["text"]
    assert "Bob's words" not in message["text"] and "crash" not in message["text"]
    assert not any(
        b"PRIVATE" in path.read_bytes() for path in (*daemon.state_dir.iterdir(), tmp_path / "log")
    )


def test_a_managers_failed_tasks_are_folded(tmp_path, webhook):
    def done(pid, task, status):
        return f"{time.time_ns() // 1000} {pid} TASK {task} DONE SUCCESS {status} {{}}\n"

    with RunningDaemon(tmp_path, rule(webhook, 'kinds = ["task_exited"]')):
        for pid, ends in ((7, [127] * 40 + [0, 42]), (8, [42])):
            (tmp_path / f"{pid}.new").write_text("".join(done(pid, *end) for end in enumerate(ends, 1)))
        for pid in (7, 8):
            (tmp_path / f"{pid}.new").rename(tmp_path / f"{pid}.txt")
        until(lambda: sum(len(post["events"]) for post in webhook.posts) == 42)
    assert sorted(line for post in webhook.posts for line in post["text"].splitlines()) == [
        "  1 task (1): exit 42",
        "  1 task (42): exit 42",
        "  40 tasks (1, 2, 3, 4, 5, …): exit 127, command not found",
        "manager file (pid 7): 41 tasks failed",
        "manager file (pid 8): 1 task failed",
    ]


def test_only_a_manager_that_leaves_tasks_behind_is_trouble(tmp_path, webhook):
    minute = (int(time.time()) - T0) / 60 - 60
    managers = [status(minute, tasks_waiting=3), status(minute, project="done", port=9124, tasks_done=3)]
    pages = [listing(*managers), *(listing(status(minute + later, port=9125)) for later in (20, 40, 59))]
    with RunningDaemon(tmp_path, rule(webhook)) as daemon:
        (tmp_path / "catalog.txt").write_text("".join(pages))
        until(lambda: len(of_kind(daemon.events(), "manager_gone")) == 2)
        until(lambda: of_kind([event for post in webhook.posts for event in post["events"]], "manager_gone"))
    told = [event for post in webhook.posts for event in post["events"]]
    assert [event["port"] for event in of_kind(told, "manager_gone")] == [9123]
    assert "with 3 tasks left" in webhook.posts[-1]["text"]


def test_an_owner_whose_receiver_hangs_delays_no_other(tmp_path, webhook):
    released = threading.Event()
    webhook.judge = lambda request: 200 if request.path == "/ann" or released.wait(60) else 500
    config = f'{FILES}[[notify]]\nwebhook = "{webhook.url}/{{user}}"\nfold = "0s"\n'
    with RunningDaemon(tmp_path, config) as daemon:
        end_now(tmp_path, *(J(number, "FAILED", "1:0", user=f"slow{number}") for number in range(1, 13)))
        until(lambda: len(webhook.requests) == 12)
        end_now(tmp_path, *failures([99], user="ann"))
        assert jobs_in(until(lambda: webhook.posts)) == [99]
        assert "notification_failed" not in daemon.log()  # so the others are still in their first attempt
        released.set()
        until(lambda: len(webhook.posts) == 13)


def test_what_outlives_max_age_is_counted_and_blocks_nothing(tmp_path, webhook):
    webhook.judge = lambda request: 503 if 1 in jobs_in([request.message]) else 200
    with RunningDaemon(tmp_path, rule(webhook, 'max_age = "6s"')) as daemon:
        end_now(tmp_path, *failures([1, 2]))
        until(lambda: dropped(daemon, "max_age") == 2)
        end_now(tmp_path, *failures([3]))
        assert jobs_in(until(lambda: webhook.posts)) == [3]
    assert "older than max_age" in daemon.log()

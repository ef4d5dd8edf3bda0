import time

import pytest

from tests.support import JOB_PAGE, story, until
from tests.support.process import RunningDaemon
from tests.support.slurm import T0, J, dump
from tests.support.web_server import WebServer

FILES = '[[source]]\nkind = "file"\npath = "*.txt"\n'


@pytest.fixture
def webhook():
    with WebServer() as server:
        yield server


def end_now(folder, *jobs):
    now = int(time.time())
    ended = [job.but(submit=now - 9, start=now - 8, end=now - 1) for job in jobs]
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

"""What a rule may say, and which events it then wants."""

import asyncio

import pytest

from jobtail.checkup.rules import try_rules
from jobtail.config import load_config
from jobtail.model.errors import ConfigError
from jobtail.model.times import iso
from jobtail.notify.backlog import RuleFilter

HOOK = 'webhook = "https://hooks.test/SECRET"\n'
FAILURE = {
    "kind": "job_state_changed",
    "to": "FAILED",
    "cause": "exit_status",
    "name": "fit-7",
    "user": "ann",
}
FAILURE |= {"account": "physics", "partition": "gpu,batch", "time": iso(1000), "cluster": "c"}


@pytest.fixture
def rule(tmp_path):
    def load(keys):
        (tmp_path / "config.toml").write_text(f"[[notify]]\n{keys}")
        return load_config(tmp_path / "config.toml").notify[0]

    return load


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        (HOOK + 'states = ["CANCELED"]', "states: 'CANCELED' is not known; did you mean 'CANCELLED'?"),
        (HOOK + 'states = ["IDLE+DRAN"]', "did you mean 'DRAIN'?"),
        (HOOK + 'reasons = ["no_progres"]', "did you mean 'no_progress'?"),
        (HOOK + 'reasons = ["Timelimit"]', "did you mean 'TimeLimit'?"),
        (HOOK + 'except_causes = ["out_of_memroy"]', "did you mean 'out_of_memory'?"),
        (HOOK + 'accounts = "a, b"', "list each in its own quotes"),
        (HOOK + 'command = ["true"]', "set either"),
        (HOOK + "max_messages = 6", 'max_messages: must be messages in a period, such as "6/h"'),
        (HOOK + 'max_messages = "0/h"', "or false for no limit"),
        (HOOK + 'headers = { A = "SECRET\\nB: c" }', "headers: A: must be one line"),
        (HOOK + 'addresses = "people.txt"', "the rule's own address needs {user}"),
        ('apprise = "mailto://{user}@mail.test"\naddresses = "people.txt"', "cannot stand before the host"),
        ('command = ["mail", "{user}"]', "{user} is not filled in here"),
        ('command = ["true"]\nheaders = { A = "SECRET" }', "only a webhook"),
        ('webhook = "https://{user}.hooks.test/SECRET"', "cannot be in a host's name"),
        ('webhook = "https://hooks.test{user}/SECRET"', "cannot be in a host's name"),
        ('apprise = "mailto://a:SECRET@mail.test?to=ann@{user}.test"', "cannot be in a host's name"),
        ('apprise = "mailto://a:SECRET@mail.test?smtp={user}"', "cannot be in a host's name"),
        ('apprise = "mailto://a:SECRET@mail.test?to={USER}@mail.test"', "write the owner's name as {user}"),
    ],
)
def test_a_mistake_is_refused_at_load(rule, keys, complaint):
    with pytest.raises(ConfigError) as caught:
        rule(keys)
    assert complaint in str(caught.value)
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize(
    ("keys", "change", "is_wanted"),
    [
        ("", {}, True),
        ("", {"to": "COMPLETED", "cause": None}, False),
        ('causes = "step_failed"', {"to": "COMPLETED", "cause": "step_failed"}, True),
        ('causes = "time_limit"', {}, False),
        ('except_causes = "exit_status"', {}, False),
        ('except_causes = "cancelled_by_owner"', {"cause": None}, True),
        ('names = "fit-*"', {}, True),
        ('names = "fit"', {}, False),
        ('accounts = "physics"\npartitions = "batch"', {}, True),
        ('accounts = "biology"', {}, False),
        ('partitions = "debug"', {}, False),
        (
            'states = "NODE_FAIL"',
            {"kind": "job_requeued", "to": "PENDING", "attempt_state": "NODE_FAIL"},
            True,
        ),
        ('states = "drain"', {"kind": "node_state_changed", "to": "MIXED+DRAIN"}, True),
        ('states = "DOWN"', {"kind": "node_state_changed", "to": "DOWN*"}, True),
        ('states = "DRAIN"', {"kind": "node_state_changed", "to": "IDLE"}, False),
        ('states = "DOWN"\nreasons = "bad disk"', {"kind": "node_state_changed", "to": "DOWN"}, False),
        ('max_age = "1m"', {"time": iso(900)}, False),
    ],
)
def test_an_event_must_suit_every_filter(rule, keys, change, is_wanted):
    assert RuleFilter.of(rule(HOOK + keys)).wants(FAILURE | change, 1000) is is_wanted


COMPLETION = {"to": "COMPLETED", "cause": None}
SECOND_STALL = {"kind": "job_stalled", "reason": "no_progress", "after": "idle_gpus"}


@pytest.mark.parametrize(
    ("keys", "level", "change", "is_wanted"),
    [
        ("", None, {"interactive": True}, False),
        ("", None, {"interactive": True, "to": "OUT_OF_MEMORY", "cause": "out_of_memory"}, True),
        ('states = "FAILED"', None, {"interactive": True}, True),
        ("", "all", {"interactive": True}, True),
        ("", "all", COMPLETION, True),
        ("", "all", {"to": "RUNNING", "cause": None}, False),
        ('states = "FAILED"', "daily", COMPLETION, True),
        ('partitions = "debug"', "all", COMPLETION, False),
        ('states = "COMPLETED"', "trouble", COMPLETION, False),
        ("", "off", {}, False),
        ("", None, SECOND_STALL, False),
        ('reasons = "no_progress"', "trouble", SECOND_STALL, True),
    ],
)
def test_what_a_subscription_takes(rule, keys, level, change, is_wanted):
    assert RuleFilter.of(rule(HOOK + keys)).wants(FAILURE | change, 1000, level) is is_wanted


@pytest.mark.parametrize(
    ("own", "keys", "note"),
    [
        (None, "", "can add nothing: no log is read by a daemon that runs as root"),
        ("jobtail", "", "can add nothing for other users' jobs"),
        ("jobtail", 'users = ["ann"]', "can add nothing: the daemon reads only the logs of jobtail"),
        ("ann", 'users = ["ann"]', None),
    ],
)
def test_check_says_when_log_lines_can_add_nothing(tmp_path, monkeypatch, own, keys, note):
    monkeypatch.setattr("jobtail.checkup.rules.daemon_user", lambda: own)
    source = f'[[source]]\nkind = "squeue"\n{keys}\n'
    (tmp_path / "config.toml").write_text(f"{source}[[notify]]\n{HOOK}log_lines = 5")
    _, *notes = asyncio.run(try_rules(load_config(tmp_path / "config.toml"), send=False))
    assert [note in finding.text for finding in notes] == ([True] if note else [])

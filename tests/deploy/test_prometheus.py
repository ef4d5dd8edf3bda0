import re
import shlex
import subprocess

import pytest
import yaml
from click import Context

from jobtail.cli.root import main
from tests.metrics.test_metrics_manual import shipped_metrics
from tests.support import ROOT, require

FOLDER = ROOT / "deploy/prometheus"
ROUTES = ROOT / "deploy/alertmanager/alertmanager.yml"
RUNBOOK = (ROOT / "docs/alerts.md").read_text("utf-8")
CHECKS = [
    check
    for test in yaml.safe_load((FOLDER / "jobtail.rules.test.yml").read_text())["tests"]
    for check in test["alert_rule_test"]
]
RULES = [
    rule
    for group in yaml.safe_load((FOLDER / "jobtail.rules.yml").read_text())["groups"]
    for rule in group["rules"]
    if "alert" in rule
]


@pytest.mark.parametrize(
    "command",
    [
        "promtool check config prometheus.yml",
        "promtool test rules jobtail.rules.test.yml",
        "amtool check-config ../alertmanager/alertmanager.yml",
    ],
)
def test_the_tools_accept_the_files(command):
    require(command.split()[0])
    done = subprocess.run(command.split(), cwd=FOLDER, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule["alert"])
def test_an_alert_is_tested_both_ways_and_has_a_runbook_entry(rule):
    checks = [check for check in CHECKS if check["alertname"] == rule["alert"]]
    assert {bool(check.get("exp_alerts")) for check in checks} == {True, False}
    assert rule["annotations"]["runbook_url"] == f"docs/alerts.md#{rule['alert'].lower()}"
    entry = RUNBOOK.partition(f"\n### {rule['alert']}\n")[2].partition("\n#")[0]
    assert re.search(rf"(?s)\w.*\n- Run: `.*\n- Silence: `alertname={rule['alert']}\b", entry)
    names = re.findall(r"jobtail_\w+", rule["expr"].replace("_seconds_count", "_seconds"))
    assert set(names) <= shipped_metrics().keys()


def test_the_commands_that_alerts_suggest_exist():
    told = re.findall(r'Run: jobtail (.*)"', (FOLDER / "jobtail.rules.test.yml").read_text())
    in_runbook = re.findall(r"`jobtail ([^`]+)`", RUNBOOK)
    assert min(len(told), len(in_runbook)) > 10
    for name, *arguments in map(shlex.split, {*told, *in_runbook}):
        command = main.get_command(Context(main), name)
        options = {option for parameter in command.params for option in parameter.opts}
        assert {word for word in arguments if word.startswith("--")} <= options, name


def receiver(config, *labels):
    require("amtool")
    command = ["amtool", "config", "routes", "test", f"--config.file={config}", *labels]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def test_no_alert_about_one_users_work_reaches_an_operator():
    for rule in RULES:
        is_personal = re.search(r"by \([^)]*\b(user|owner)\b", rule["expr"]) is not None
        assert rule["labels"]["audience"] == ("owner" if is_personal else "operator"), rule["alert"]
        assert not (is_personal and "critical" in rule["labels"]["severity"])
    assert [receiver(ROUTES, f"audience={who}") for who in ("owner", "operator")] == ["owners", "operators"]


def uncomment(edited, label):
    (line,) = re.findall(rf"# (- \{{matchers.*{label}.*)", ROUTES.read_text())
    assert line in RUNBOOK
    edited.write_text(ROUTES.read_text().replace(f"# {line}", line))


def test_one_line_routes_a_health_checks_drains_apart(tmp_path):
    uncomment(edited := tmp_path / "edited.yml", "reason")
    drain = ("audience=operator", "alertname=NodeDrained")
    receivers = [receiver(edited, *drain, f"reason={reason}") for reason in ("NHC: no /scratch", "new fan")]
    assert receivers == ["nobody", "operators"]


def test_every_alert_about_a_state_is_held_while_it_cannot_be_checked():
    not_held = [
        rule["alert"]
        for rule in RULES
        if f'jobtail:unconfirmed_alerts{{alertname="{rule["alert"]}"}}' not in rule["expr"]
    ]
    assert not_held == ["JobCancelled", "JobFailed", "WorkersLost", "JobtailDown"]


def test_one_line_silences_cancelling_ones_own_jobs(tmp_path):
    uncomment(tmp_path / "edited.yml", "cause")
    causes = ("cancelled_by_owner", "cancelled_by_other", "exit_status")
    receivers = [receiver(tmp_path / "edited.yml", "audience=owner", f"cause={cause}") for cause in causes]
    assert receivers == ["nobody", "owners", "owners"]

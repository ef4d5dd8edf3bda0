import re
import subprocess

import pytest
import yaml

from jobtail.model.metrics import FAMILIES
from tests.support import ROOT, require

FOLDER = ROOT / "deploy/prometheus"
RULES = [
    rule
    for group in yaml.safe_load((FOLDER / "jobtail.rules.yml").read_text())["groups"]
    for rule in group["rules"]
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
    tests = yaml.safe_load((FOLDER / "jobtail.rules.test.yml").read_text())["tests"]
    checks = [
        check for test in tests for check in test["alert_rule_test"] if check["alertname"] == rule["alert"]
    ]
    assert {bool(check.get("exp_alerts")) for check in checks} == {True, False}
    assert rule["annotations"]["runbook_url"] == f"docs/alerts.md#{rule['alert'].lower()}"
    assert f"\n### {rule['alert']}\n" in (ROOT / "docs/alerts.md").read_text("utf-8")
    assert set(re.findall(r"jobtail_\w+", rule["expr"])) <= {*FAMILIES, "jobtail_store_writable"}

"""Not knowing is no recovery: promtool runs the rules through hour-long outages, with all alerts firing."""

import subprocess

import yaml

from tests.deploy.test_prometheus import FOLDER
from tests.support import require

MANAGER = 'project="p",owner="ann",host="h",port="1"'
JOB = 'job_id="7",user="ann"'
# Series that the daemon goes on showing while its source is down, and their values.
KEPT = {
    'node_unavailable_since_timestamp_seconds{node="n1",state="DOWN"}': 1,
    'node_unavailable_since_timestamp_seconds{node="n2",state="DRAIN"}': 1,
    'node_reason_info{node="n2",reason="fan",reason_by="olga"}': 1,
    'node_suspect_since_timestamp_seconds{node="n3"}': 1,
    'node_stuck_jobs{node="n4"}': 1,
    f'stalled_jobs{{{JOB},reason="no_io",account="a",partition="p",source="s"}}': 1,
    f'job_stalled_since_timestamp_seconds{{{JOB},reason="pending_too_long"}}': 1,
    f'job_waiting_on_own_limit{{{JOB},limit="QOSGrpCpuLimit"}}': 1,
    f"manager_silent_since_timestamp_seconds{{{MANAGER}}}": 1,
    'partition_waiting_jobs{partition="p"}': 10,
    'partition_waiting_cpus{partition="p"}': 10,
    'partition_cpus{partition="p",state="idle"}': 90,
    'partition_cpus{partition="p",state="allocated"}': 10,
    'source_query_up{source="s",query="sacct"}': 0,
    'source_query_up{source="s",query="nodes"}': 0,
    'source_interval_seconds{source="s"}': 30,
    'source_last_success_timestamp_seconds{source="s"}': 0,
}
# Those that go, or fall to 0 with time.
LOST = {
    f'manager_stalled_since_timestamp_seconds{{{MANAGER},reason="no_workers"}}': 1,
    f"manager_info{{{MANAGER}}}": 1,
    'node_flapping_outages{node="n5"}': 3,
    "recent_users{}": 3,
    'recent_failing_users{kind="job"}': 3,
    'recent_failures{kind="job"}': 30,
    "scheduler_threads{}": 250,
    "scheduler_accounting_queue_size{}": 5000,
}
OF_THE_CLUSTER = [
    *("NodeDown", "NodeDrained", "NodeSuspect", "JobsStuckOnNode", "NodeFlapping"),
    *("JobStalled", "JobWaitsOnOwnLimit", "ManagerSilent", "ManagerStalled", "JobFailureSpike"),
    *("QueueStarved", "ControllerBehind", "AccountingBehind", "AccountingDown"),
    *("QueryFailing", "SourceStale"),
]


def series(name, values):
    return {"series": f"jobtail_{name}".replace("{", '{cluster="c",instance="i",'), "values": values}


def check(tmp_path, inputs, alerts):
    """Each alert is one series, which fires from minute 55 to 129 without a gap, and has ended by 145."""
    require("promtool")
    names = "|".join(alerts)
    firing = f'ALERTS{{alertstate="firing",alertname=~"{names}"}}'
    minutes = [{"labels": f'{{alertname="{name}"}}', "value": 75} for name in alerts]
    checks = [
        {
            "expr": f"min by (alertname) (count_over_time({firing}[74m30s]))",
            "eval_time": "129m",
            "exp_samples": minutes,
        },
        {"expr": firing, "eval_time": "145m"},
    ]
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": checks}
    file = tmp_path / "test.yml"
    file.write_text(yaml.safe_dump({"rule_files": [str(FOLDER / "jobtail.rules.yml")], "tests": [test]}))
    done = subprocess.run(["promtool", "test", "rules", file], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def with_gap(value, last="9 stale"):
    """An hour of it, an hour of nothing, and then ten minutes more."""
    return f"{value}x59 stale _x59 {value}x{last}"


def test_while_a_source_is_down(tmp_path):
    inputs = [
        *(series(name, f"{value}x129 stale") for name, value in KEPT.items()),
        *(series(name, with_gap(value)) for name, value in LOST.items()),
        series('source_up{source="s"}', "1x59 0x59 1x90"),
        series("events_total{}", "0x210"),
        {"series": 'up{job="jobtail",instance="i"}', "values": "1x210"},
    ]
    check(tmp_path, inputs, OF_THE_CLUSTER)


def test_while_the_daemon_is_down(tmp_path):
    up = "1x59 0x29 stale _x29 1x90"  # its scrapes fail, and then service discovery loses it
    inputs = [
        *(series(name, with_gap(value)) for name, value in (KEPT | LOST).items()),
        series('source_up{source="s"}', with_gap(1, "90")),
        series('source_up{source="other"}', with_gap(0)),
        series("events_total{}", with_gap(0, "90")),
        {"series": 'up{job="jobtail",instance="i"}', "values": up},
        {"series": 'jobtail_store_writable{instance="j"}', "values": with_gap(0)},
        {"series": 'jobtail_config_last_reload_successful{instance="j"}', "values": with_gap(0)},
        {"series": 'up{job="jobtail",instance="j"}', "values": up},
    ]
    check(tmp_path, inputs, [*OF_THE_CLUSTER, "SourceDown", "StoreUnwritable", "ReloadRefused"])

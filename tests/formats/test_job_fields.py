"""What a job needs for its explanation, and Slurm's stand-ins for nothing, by each way of reading a job."""

import json

import pytest

from jobtail.formats.slurm import values
from jobtail.formats.slurm.job_text import parse_job
from jobtail.formats.slurm.json_records import JsonTimes, job_from_json
from jobtail.formats.slurm.stock_text import parse_stock
from jobtail.formats.zones import named_zone
from tests.support.slurm import T0, J

UTC = named_zone("UTC")
WAYS = {
    "stock": lambda text: parse_stock(text.removeprefix("JobId="), UTC, T0)[0],
    "tolerant": lambda text: parse_job(text, UTC, T0),
    "one line": lambda text: parse_job(" ".join(text.split()), UTC, T0),
}


@pytest.mark.parametrize("way", WAYS)
def test_the_fields_that_explain_a_job(way):
    text = (
        J(7, comment="StdErr=/no")
        .text()
        .replace("Dependency=(null)", "Dependency=afterok:4(failed)")
        .replace("Licenses=(null)", "Licenses=ansys:2")
        .replace("   RunTime", "   DerivedExitCode=3:0\n   RunTime")
        .replace("   SuspendTime", '   CronJob=Yes CrontabSpec="@hourly"\n   SuspendTime')
        .replace("StdErr=/home/alice/7.out", "StdErr=/home/alice/my errors")
    )
    job = WAYS[way](text)
    assert (job.qos, job.dependency, job.licenses) == ("normal", "afterok:4(failed)", "ansys:2")
    assert (job.work_dir, job.stderr_path) == ("/home/alice", "/home/alice/my errors")
    assert (job.stdout_path, job.derived_exit_code, job.is_cron) == ("/home/alice/7.out", "3:0", True)
    plain = WAYS[way](J(7).text())
    assert (plain.dependency, plain.licenses, plain.is_cron) == (None, None, False)
    assert plain.stderr_path is plain.stdout_path


@pytest.mark.parametrize("way", WAYS)
def test_gpus_that_the_site_leaves_out_of_tres(way):
    job = WAYS[way](J(7).text().rstrip() + "\n   TresPerNode=gres:gpu:2\n")
    assert (job.gpus, job.memory_is_per) == (2, "node")


@pytest.mark.parametrize("way", WAYS)
def test_no_value_is_unknown_in_text(way):
    text = J(7, restarts=65534, limit="2982616-04:14:00", end=2**32 - 2, tres="cpu=4,mem=8G,gres/gpu=1")
    job = WAYS[way](text.text().replace("NumCPUs=4", "NumCPUs=4294967294"))
    assert (job.restarts, job.time_limit_seconds, job.end_time, job.cpus) == (None,) * 4


@pytest.mark.parametrize("number", sorted(values.NO_VALUES))
def test_no_value_is_unknown_in_any_field(number):
    readers = (values.count, values.amount, values.size, values.epoch, values.exit_code)
    assert [read(str(number)) for read in readers] == [None] * 5
    assert values.tres(f"cpu={number},mem={number}M") == (None,) * 4
    fields = dict.fromkeys(("cpus", "time_limit", "end_time", "restart_cnt", "exit_code"), number)
    job = job_from_json(
        json.loads(json.dumps({"job_id": 1, "job_state": "FAILED", **fields})),
        JsonTimes(named_zone("UTC"), T0),
    )
    assert (job.cpus, job.time_limit_seconds, job.end_time, job.restarts, job.exit_code) == (None,) * 5


@pytest.mark.parametrize("way", WAYS)
def test_an_array_that_has_lost_its_task_list(way):
    array = WAYS[way](J(7, "CANCELLED", array=(7, "4294967294")).text()).array
    assert (array.job_id, array.tasks, array.count) == ("7", "", 0)


@pytest.mark.parametrize(
    ("text", "gpus"),
    [("gpu:a100(CNT:3)", 3), ("gpu(CNT:2)", 2), ("gpu:(null):3(IDX:0-2)", 3), ("gpu:a100:2(IDX:0,3)", 2)],
)
def test_gres_spellings(text, gpus):
    assert values.gres_gpus(text) == gpus

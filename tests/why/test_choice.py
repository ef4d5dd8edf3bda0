"""`why` with no argument, with a name, and with several jobs."""

import csv

import pytest
from click.testing import CliRunner

from jobtail.cli import asking
from jobtail.cli.root import main
from tests.support.commands import json_lines
from tests.support.slurm import T0


@pytest.fixture
def why(records, monkeypatch):
    monkeypatch.setattr(asking, "own_name", lambda: "ann")

    def run(*arguments):
        records.commit()
        return CliRunner().invoke(main, ["why", *arguments, "--state-dir", str(records.folder)])

    return run


def ids(done):
    return [row["job_id"] for row in json_lines(done.stdout)]


def test_with_nothing_named_it_is_ones_latest_failure_or_else_ones_queue(records, why):
    records.add(1, "FAILED", user="bob")
    records.add(2, "COMPLETED")
    done = why()
    assert done.exit_code == 0 and "none waits or runs" in done.stdout
    assert why("--json").stdout == why("--csv").stdout == ""
    for job_id in range(10, 17):
        records.add(job_id, "PENDING", reason="Priority")
    assert ids(why("--json")) == ["12", "13", "14", "15", "16"]
    assert "7 jobs in the queue; these are the newest 5" in why().stdout
    records.add(3, "TIMEOUT", end_time=T0 - 10)
    records.add(4, "FAILED", end_time=T0 - 500)
    assert ids(why("--json")) == ["3"]


def test_a_name_is_ones_own_newest_job_of_that_name_or_else_anyones(records, why):
    records.add(900, "FAILED", name="train", submitted=T0 - 5000)
    records.add(5, "FAILED", name="train", submitted=T0 - 100)  # the ids have started over
    records.add(6, "RUNNING", name="train", user="bob", submitted=T0 - 50)
    records.add(7, "RUNNING", name="2024")
    records.add(8, "RUNNING", name="tune", user="bob")
    assert ids(why("train", "2024", "tune", "--json")) == ["5", "7", "8"]


def test_an_unknown_job_among_several_costs_the_others_nothing(records, why):
    records.add(7, "FAILED")
    records.add(8, "RUNNING")
    done = why("8", "99", "7", "nothing", "--csv")
    assert [row["job_id"] for row in csv.DictReader(done.stdout.splitlines())] == ["8", "7"]
    assert done.exit_code == 1 and "no job 99" in done.stderr and "No job of that name" in done.stderr

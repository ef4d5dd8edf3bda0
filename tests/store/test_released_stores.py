"""What any release stored must open whole. Each fixture was made by `fill`, and is never made again."""

import gzip
from contextlib import closing
from pathlib import Path

import pytest

from jobtail.api.managers import all_runs
from jobtail.api.view import View
from jobtail.intake.files.collector import Tail
from jobtail.intake.files.scanning import Stat
from jobtail.machine import capture_zones
from jobtail.model.filter import Filter
from jobtail.model.policy import Origin
from jobtail.model.viewer import Viewer
from jobtail.notify.backlog import Cursor, RuleFilter
from jobtail.store import Store
from jobtail.store.schema import FILE_NAME, VERSION
from tests.support import JOB_PAGE, STATUS_PAGE, TOPOLOGY, of_kind, samples, story
from tests.support.commands import json_lines
from tests.support.replaying import Bench
from tests.support.slurm import T0, J, node

FOLDER = Path(__file__).parent / "released"
QUEUE = (J(1), J(2, "PENDING", reason="DependencyNeverSatisfied"), J(5, "PENDING", array=(5, "1-9")))
CAPTURES = (
    JOB_PAGE,
    STATUS_PAGE,
    TOPOLOGY,
    node("n1", "IDLE"),
    "1790000000000000 7 TASK 1 DONE SUCCESS 3 {}\n",
)


def tail_of(bench):
    return Tail(bench.pipeline, Origin("captures"), capture_zones(None))


def fill(bench):
    tail, stat = tail_of(bench), Stat(1, len(JOB_PAGE), 0)
    tail.begin("/captures/page.txt", stat)
    tail.feed("/captures/page.txt", JOB_PAGE.encode(), stat)
    cursor = Cursor(1, RuleFilter(Filter(), True, 86_400, True), ["address"], True)
    bench.pipeline.tracker.work.table("outbox", Cursor).put("mail", cursor)
    bench.replay(*CAPTURES)
    bench.poll(0, *QUEUE, J(3, "FAILED", "1:0", end=T0))
    bench.poll(1, *QUEUE)


@pytest.mark.parametrize("version", range(1, VERSION))
def test_a_released_store_opens_whole_and_goes_on(tmp_path, version):
    (tmp_path / FILE_NAME).write_bytes(gzip.decompress((FOLDER / f"version-{version}.db.gz").read_bytes()))
    events = json_lines((FOLDER / f"version-{version}.events.jsonl").read_text())
    with closing(Store.open(tmp_path)) as store:
        bench = Bench(store)
        if version == 1:
            of_kind(events, "task_exited")[0]["evidence"] = "exit 3"
        assert list(store.events(Filter())) == events
        runs = [stored.run for stored in all_runs(View(store, Viewer.operator(), T0))]
        assert runs and all(run.id and (run.log is None or run.log.id == run.id) for run in runs)
        assert list(filter(None, samples(bench.metrics(), "jobtail_job_exits_total"))) == [1, 1]
        assert samples(bench.metrics(), "jobtail_job_stalled_since_timestamp_seconds") == [T0]
        assert tail_of(bench).cursors["/captures/page.txt"].read_to == len(JOB_PAGE.encode())
        assert bench.pipeline.tracker.work.table("outbox", Cursor).live["mail"].read_up_to == 1
        assert bench.replay(*CAPTURES) == []
        news = bench.poll(2, *QUEUE[:2], J(5, "PENDING", array=(5, "2-9")), J(6, array=(5, "1")))
        assert story(news) == ["5_1 PENDING>RUNNING"]
        assert news[0]["id"] == len(events) + 1
        counted = sum(samples(bench.metrics(), "jobtail_usage_attempts_total"))
        bench.poll(3, J(9, "FAILED", "1:0", end=T0))  # of the owner of job 3, whose sums were stored
        assert sum(samples(bench.metrics(), "jobtail_usage_attempts_total")) == counted + 1

import time
from contextlib import closing

import pytest
from click.testing import CliRunner

from jobtail.api.question import ask, from_json, to_json
from jobtail.api.why import Why, WhyRequest
from jobtail.cli.root import main
from jobtail.model.attempts import Attempt
from jobtail.model.causes import find_cause
from jobtail.model.records import ArrayPart, Job
from jobtail.model.states import END_STATES
from jobtail.model.tasks import TaskSet
from jobtail.model.tracked import TrackedJob
from jobtail.model.viewer import Viewer
from jobtail.store import Store, StoreReader
from jobtail.tracking.jobs.arrays import task_key
from jobtail.tracking.unit_of_work import UnitOfWork
from tests.support.questions import view_of
from tests.support.slurm import T0


class Records:
    """A store that a test fills with jobs, and then asks."""

    def __init__(self, store, folder):
        self.folder, self._store, self.work = folder, store, UnitOfWork(store, T0)

    def add(
        self, job_id, state, tasks=None, cluster="hpc", earlier=(), timers=(), submitted=T0 - 9000, **fields
    ):
        usual = {"name": "fit", "user": "ann", "account": "bio", "submit_time": submitted}
        if state in END_STATES:
            usual |= {"exit_code": "0:0", "node_list": "n1", "run_time_seconds": 60, "end_time": T0 - 60}
        array = tasks and ArrayPart(str(job_id), tasks, len(TaskSet.parse(tasks)))
        job = Job(str(job_id), state, array=array, **usual | fields)
        key = task_key(array) if array else job.job_id
        ends = [Job(job.job_id, **usual | attempt) for attempt in earlier] + [job] * (state in END_STATES)
        for each in (job, *ends):
            each.cause, each.evidence = find_cause(each)
        for number, end in enumerate(ends, 1):
            self.work.record_attempt(Attempt(cluster, key, submitted, number, end, end.state == "COMPLETED"))
        entry = TrackedJob(key, job, state, T0, timers=timers, incarnation=submitted)
        table = self.work.jobs(cluster, dict)
        if state in END_STATES:
            table.retire(key, entry, T0)
        else:
            entry.listers = ("slurm",)
            table.put(key, entry)

    def commit(self):
        self._store.commit(self.work.drain())

    def explain(self, job):
        self.commit()
        with closing(StoreReader.open(self.folder)) as reader:
            why = ask(view_of(reader, Viewer.operator("ann")), WhyRequest(name=str(job)))
        return from_json(to_json(why), Why).subjects[0].explanation

    def why(self, job):
        told = self.explain(job)
        return "\n".join([*told.lines, *told.advice])


@pytest.fixture
def records(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, closing(Store.open(tmp_path)) as store:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield Records(store, tmp_path)
    time.tzset()


@pytest.fixture
def why(records):
    def run(*arguments):
        records.commit()
        return CliRunner().invoke(main, ["why", *map(str, arguments), "--state-dir", str(records.folder)])

    return run

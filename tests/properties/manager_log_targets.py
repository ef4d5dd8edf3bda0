"""Fuzzing targets for a manager's and a factory's logs: each is read, tracked, stored and explained."""

from contextlib import suppress

from jobtail.api.managers import all_runs
from jobtail.api.why.managers import explain_manager_run
from jobtail.model.errors import SourceError
from jobtail.words import events as wording
from tests.support import CAPTURES
from tests.support.manager_logs import TransactionLog, performance_log
from tests.support.managers import listing, status
from tests.support.questions import view_of
from tests.support.replaying import Bench


def manager_logs(data):
    bench = Bench()
    with suppress(SourceError):
        bench.replay(data, "\n")
    bench.pipeline.commit()
    assert all(wording.headline(event).isprintable() for event in bench.events)
    bench.metrics()
    bench.restart()  # what was stored must load
    for stored in all_runs(view_of(bench.store)):
        explain_manager_run(view_of(bench.store), stored)
        log = stored.run.log
        assert log is None or min(log.waiting, log.running, log.workers, log.looping_count) >= 0


def _real(pattern):
    paths = sorted((CAPTURES / "work-queue/logs").rglob(pattern))
    return [path.read_bytes()[-6000:] for path in paths]


def _transactions():
    log = TransactionLog().connect("w1", "w2").submit(99)
    for task in range(8):
        log.run(task, code=task % 2, worker=f"w{1 + task % 2}")
        log.send(99).fetch(99, "RESOURCE_EXHAUSTION", 143, '"memory":[50,"MB"]').submit(99)
    return [*_real("transactions*"), (listing(status(0, type="vine_manager")) + log.end().take()).encode()]


def _performance():
    rows = (
        (1, {"tasks_waiting": 5}),
        (40, {"tasks_waiting": 5}),
        (50, {"tasks_on_workers": 2, "tasks_done": 3}),
    )
    joined = (
        performance_log(*rows) + TransactionLog().run(1).take() + listing(status(60, type="vine_manager"))
    )
    return [*_real("performance*"), joined.encode()]


LOG_TARGETS = {
    "transaction-log": (manager_logs, _transactions),
    "performance-log": (manager_logs, _performance),
    "factory-log": (manager_logs, lambda: [text * 3 for text in _real("factory.log")]),
}

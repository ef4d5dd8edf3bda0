"""Stored counters outlive changes to the code that declares them."""

import pytest

from jobtail.model.metrics import FAMILIES, Family, Samples
from jobtail.tracking.unit_of_work import UnitOfWork
from tests.support.slurm import T0


@pytest.fixture
def release(store, monkeypatch):
    """Starts a jobtail that declares the metric in the given way, lets it count, and gives its series."""

    def run(kind, labels, bounds=(), counts=()):
        family = Family("jobtail_tried", kind, ("cluster", *labels), "", bounds)
        with monkeypatch.context() as patch:
            if kind:
                patch.setitem(FAMILIES, family.name, family)
            work, page = UnitOfWork(store, T0), Samples()
            for values, amount in counts:
                (work.counters.observe if bounds else work.counters.add)(family, ("c", *values), amount)
            work.counters.fill(page)
            store.commit(work.drain())
        return {
            labels[1:]: value
            for labels, value in (page.histograms if bounds else page.values)[family].items()
        }

    return run


def test_a_counter_that_the_code_does_not_know_is_kept(release):
    release("counter", ["user"], counts=[(["ann"], 3)])
    assert release(None, []) == {}
    assert release("counter", ["user"]) == {("ann",): 3}


def test_labels_may_be_added_reordered_and_removed(release):
    release("counter", ["user", "state"], counts=[(["ann", "up"], 3), (["bob", "up"], 4)])
    assert release("counter", ["state", "qos", "user"]) == {("up", "", "ann"): 3, ("up", "", "bob"): 4}
    assert release("counter", ["state"]) == {("up",): 7}
    assert release("counter", ["state"], counts=[(["up"], 1)]) == {("up",): 8}


def test_new_buckets_keep_the_count_and_the_sum(release):
    before = release("histogram", [], (10, 60), counts=[([], 5), ([], 50), ([], 500)])
    assert before == {(): [1, 1, 1, 555]}
    assert release("histogram", [], (1, 30, 60, 600)) == {(): [0, 1, 1, 0, 1, 555]}


def test_a_metric_of_another_kind_starts_from_zero(release):
    release("counter", [], counts=[([], 3)])
    assert release("histogram", [], (10,)) == {(): [0, 0, 0]}

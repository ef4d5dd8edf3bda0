"""One short seed of the differential test. benchmarks/differential.py runs many."""

from tests.labs.differential import compare
from tests.labs.slurm import SlurmLab
from tests.labs.workload import LAB_SETTINGS


def test_every_attempt_agrees_with_sacct(tmp_path):
    with SlurmLab(tmp_path / "lab", LAB_SETTINGS) as lab:
        comparison = compare(lab, tmp_path, seed=1, rounds=1)
    assert comparison.differences == []
    assert comparison.states.total() > 50
    assert comparison.states.keys() >= {"COMPLETED", "FAILED", "CANCELLED", "REQUEUED"}

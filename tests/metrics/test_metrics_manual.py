"""docs/metrics.md against the code."""

import re

import jobtail.daemon  # noqa: F401 (metrics are declared as their modules are loaded)
from jobtail.metrics.self_metrics import SelfMetrics
from jobtail.model.metrics import FAMILIES
from jobtail.notify.metrics import DeliveryMetrics
from tests.support import ROOT

MANUAL = (ROOT / "docs/metrics.md").read_text("utf-8")


def shipped_metrics():
    """Each name with its labels. The example collector declares one too, if a test has loaded it."""
    own = SelfMetrics()
    own.set_url("https://hpc.test")
    DeliveryMetrics(own.registry).start_at_zero("a rule")
    samples = (sample for family in own.registry.collect() for sample in family.samples)
    labels = {sample.name: tuple(sample.labels) for sample in samples}
    labels |= {name: family.labels for name, family in FAMILIES.items()}
    return {name: labels[name] for name in labels if re.match("jobtail_(?!example_)", name)}


def test_every_metric_is_listed_with_its_labels():
    rows = [
        (name, labels)
        for names, labels in re.findall(r"(?m)^\| (`jobtail_.*?) \|(.*?)\|", MANUAL)
        for name in re.findall(r"\w+", names)
    ]
    assert len(rows) == len(dict(rows))
    shared = {name: 5 if name.startswith("jobtail_manager_") else 1 for name in FAMILIES}
    assert {name: tuple(re.findall(r"\w+", labels)) for name, labels in rows} == {
        name: labels[shared.get(name, 0) :] for name, labels in shipped_metrics().items()
    }


def test_the_table_for_other_exporters_names_our_metrics():
    ours = " ".join(re.findall(r"(?m)^\| `slurm_.*?\|(.*)\|", MANUAL))
    names = set(re.findall(r"`(\w+)`", ours))
    assert len(names) > 20
    assert {f"jobtail_{name}" for name in names} <= FAMILIES.keys()

"""The manual against the code."""

import re

import pytest

from jobtail.config.loading import every_key
from jobtail.model.events import KINDS
from jobtail.model.policy import StallLimits
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def page(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def test_every_kind_of_event_and_stall_is_described():
    assert [name for name in KINDS if f"`{name}`" not in page("events.md")] == []
    described = page("events.md") + page("configuration.md")
    assert [name for name in StallLimits.__struct_fields__ if f"`{name}`" not in described] == []


def test_every_key_is_described():
    keys = {key for table in every_key().values() for key in table}
    described = set(re.findall(r"\w+", page("configuration.md") + page("notifications.md")))
    assert len(keys) > 50
    assert keys - described <= set(StallLimits.__struct_fields__)


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", path.read_text("utf-8")):
        found = path.parent / target if target else path
        assert found.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", found.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]


def test_ci_runs_the_readmes_test_command():
    (command,) = [
        line for line in (ROOT / "README.md").read_text("utf-8").splitlines() if "bin/pytest" in line
    ]
    assert command in (ROOT / ".ci/run").read_text().splitlines()

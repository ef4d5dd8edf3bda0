"""The manual against the code."""

import re

import pytest
from click import Context, Option

from jobtail.cli import main
from jobtail.config.loading import every_key
from jobtail.model.events import KINDS
from jobtail.model.policy import StallLimits
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

MANUAL = "\n".join(path.read_text("utf-8") for path in PAGES)


def page(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def test_every_kind_of_event_and_stall_is_described():
    assert [name for name in KINDS if f"`{name}`" not in page("events.md")] == []
    described = page("events.md") + page("configuration.md")
    assert [name for name in StallLimits.__struct_fields__ if f"`{name}`" not in described] == []


def test_every_key_is_described():
    keys = {key for table in every_key().values() for key in table}
    code = " ".join(re.findall(r"(?s)```.*?```|`.*?`", MANUAL))
    assert len(keys) > 50
    assert keys - set(re.findall(r"\w+", code)) == set()


@pytest.mark.parametrize("name", main.list_commands(Context(main)))
def test_every_command_and_option_is_described(name):
    options = [one for one in main.get_command(Context(main), name).params if isinstance(one, Option)]
    assert f"`{name}" in page("commands.md")
    assert {max(one.opts, key=len) for one in options} - set(re.findall(r"--[\w-]+", MANUAL)) == set()


@pytest.mark.parametrize("path", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda path: path.name)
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

import re

import pytest

from tests.support import ROOT

IMPURE = {"asyncio", "os", "pathlib", "socket", "sqlite3", "subprocess", "time", "structlog"}


@pytest.mark.parametrize("layer", ["formats", "tracking"])
def test_parsing_and_diffing_are_pure(layer):
    source = "".join(path.read_text("utf-8") for path in (ROOT / "src/jobtail" / layer).rglob("*.py"))
    assert set(re.findall(r"(?m)^from jobtail\.(\w+)", source)) == {layer, "model"}
    assert IMPURE.isdisjoint(re.findall(r"(?m)^(?:from|import) (\w+)", source))

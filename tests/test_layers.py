"""Which package may import what. Imports are found in the syntax tree, so every form of them counts."""

import ast
from importlib.util import resolve_name

import pytest

from tests.support import ROOT

SOURCE = ROOT / "src"
IMPURE_MODULES = {
    *("asyncio", "importlib", "os", "pathlib", "random", "secrets", "shutil", "socket", "sqlite3"),
    *("structlog", "subprocess", "tempfile", "threading", "time"),
}
IMPURE_CALLS = {"__import__", "open", "print", "datetime.now", "datetime.utcnow", "date.today"}


def imports(text, package):
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def modules(layer):
    for path in (SOURCE / "jobtail" / layer).rglob("*.py"):
        yield path.relative_to(SOURCE), path.read_text("utf-8")


def imported_by(layer):
    return {
        (str(path), name)
        for path, text in modules(layer)
        for name in imports(text, ".".join(path.parent.parts))
    }


@pytest.mark.parametrize(
    ("line", "found"),
    [
        ("import re, os.path", "os.path"),
        ("def late():\n    import time as clock", "time"),
        ("from jobtail import store", "jobtail.store"),
        ("from ..store import Store", "jobtail.store.Store"),
        ("from .. import store", "jobtail.store"),
    ],
)
def test_every_form_of_import_is_seen(line, found):
    assert found in set(imports(line, "jobtail.formats"))


@pytest.mark.parametrize(
    ("layer", "allowed"),
    [
        ("model", ()),
        ("formats", ("model",)),
        ("tracking", ("model",)),
        ("store", ("model", "filesystems")),
    ],
)
def test_a_layer_uses_only_those_below_it(layer, allowed):
    own = [(path, name) for path, name in imported_by(layer) if name.startswith("jobtail.")]
    assert own
    assert [(path, name) for path, name in own if name.split(".")[1] not in (layer, *allowed)] == []


@pytest.mark.parametrize("layer", ["formats", "tracking"])
def test_parsing_and_diffing_are_pure(layer):
    assert [(path, name) for path, name in imported_by(layer) if name.split(".")[0] in IMPURE_MODULES] == []
    calls = {
        (str(path), ".".join(ast.unparse(node.func).split(".")[-2:]))
        for path, text in modules(layer)
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Call)
    }
    assert [(path, call) for path, call in calls if call in IMPURE_CALLS] == []

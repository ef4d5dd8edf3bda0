"""Which package may import what. Imports are found in the syntax tree, so every form of them counts."""

import ast
from functools import cache
from graphlib import TopologicalSorter
from importlib.util import resolve_name

import pytest

from tests.support import ROOT

SOURCE = ROOT / "src"
# Each may import only those before it.
LAYERS = (
    *("model", "threads", "formats", "host", "machine", "words"),
    *("tracking", "store", "daemon_log", "config", "metrics", "intake", "api", "job_logs", "web"),
    *("notify", "checkup", "demo", "daemon", "cli"),
)
# These may import fewer still.
ONLY = {
    "formats": ("model",),
    "words": ("model",),
    "tracking": ("model",),
    "store": ("model", "host"),
    "api": ("model", "threads", "words", "store"),
}
# They look for a store, copy one, write one, or open one for a View. None of them queries it.
OPEN_A_STORE = {
    "jobtail/cli/commands/backup.py",
    "jobtail/cli/commands/replay.py",
    "jobtail/cli/starter.py",
    "jobtail/notify/reading.py",
}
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
    place = SOURCE / "jobtail" / layer
    for path in place.rglob("*.py") if place.is_dir() else [place.with_suffix(".py")]:
        yield path.relative_to(SOURCE), path.read_text("utf-8")


@cache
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


def own_imports(layer):
    """Each file, with the packages and top-level modules that it imports from."""
    names = ((path, name.split(".")) for path, name in imported_by(layer))
    return {(path, name[1]) for path, name in names if name[0] == "jobtail" and name[1] in LAYERS}


def test_every_package_and_module_has_a_place():
    assert {path.stem for path in (SOURCE / "jobtail").glob("[a-z]*")} - {"py"} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_uses_only_those_below_it(layer):
    allowed = ONLY.get(layer, LAYERS[: LAYERS.index(layer)])
    assert {(path, used) for path, used in own_imports(layer) if used not in (layer, *allowed)} == set()


@pytest.mark.parametrize("layer", ["api", "cli", "web", "notify", "metrics", "words", "job_logs"])
def test_answers_come_through_the_api(layer):
    barred = ("tracking",) if layer == "api" else ("tracking", "store")
    assert {path for path, used in own_imports(layer) if used in barred} <= OPEN_A_STORE


def test_no_modules_import_each_other():
    sources = {
        ".".join(path.with_suffix("").parts).removesuffix(".__init__"): (text, ".".join(path.parent.parts))
        for layer in LAYERS
        for path, text in modules(layer)
    }
    graph = {
        module: {name if name in sources else name.rpartition(".")[0] for name in imports(*source)}
        for module, source in sources.items()
    }
    assert "jobtail.model.text" in graph["jobtail.model.filter"]
    TopologicalSorter(graph).prepare()  # raises CycleError, which names the cycle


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

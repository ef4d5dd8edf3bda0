"""Runs the last release beside this checkout, so that a benchmark can compare them in one run."""

import compileall
import subprocess
from pathlib import Path

from tests.support import ROOT

RELEASED = "e464d89"
NOW = "now"

Sides = dict[str, dict[str, str]]


def environments(folder: Path) -> Sides:
    """What makes `python -m jobtail` run each side, by its name: the release, then this checkout."""
    archive = subprocess.run(["git", "archive", RELEASED, "src"], cwd=ROOT, capture_output=True, check=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    sources = {RELEASED: folder / "src", NOW: ROOT / "src"}
    for source in sources.values():
        compileall.compile_dir(source, quiet=1)  # as an installed package is
    return {name: {"PYTHONPATH": str(source)} for name, source in sources.items()}

"""The command line. Each command imports what it needs when it runs, so that the small ones start quickly."""

from jobtail.cli import daemon, files, history, setup  # noqa: F401  (they register the commands)
from jobtail.cli.root import main

__all__ = ["main"]

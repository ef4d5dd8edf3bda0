"""The command line. `root` finds a command in `commands/` by its name, and imports only that one."""

from jobtail.cli.root import main

__all__ = ["main"]

"""Stand-ins for Slurm's clients, as scripts on PATH. tests/support/slurm_clients.py has their answers."""

import os
import pickle
import sys

from tests.support import ROOT

_CLIENT = """#!{python} -S
import sys
sys.path.insert(0, {support!r})
import slurm_clients
slurm_clients.main({name!r}, {folder!r})
"""


class Scheduler:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self.path = f"{folder}:{os.environ['PATH']}"
        self._site = {}
        self.hold()
        self.mend()
        self.script("sstat", "true")
        self.script("sdiag", "exit 127")
        self.script("sshare", "true")

    def hold(self, *queue, accounts=()):
        """`accounts` has one job for each attempt."""
        self.set(queue=[vars(job) for job in queue], accounts=[vars(job) for job in accounts])

    def set(self, **facts):
        """The site's `cluster`, `nodes` (scontrol's text), `unknown_users` or `widest_window` (seconds)."""
        self._site |= facts
        (self.folder / "next").write_bytes(pickle.dumps(self._site))
        (self.folder / "next").replace(self.folder / "site")

    def mend(self):
        places = {
            "python": sys.executable,
            "support": str(ROOT / "tests/support"),
            "folder": str(self.folder),
        }
        for name in ("scontrol", "squeue", "sacct"):
            self._install(name, _CLIENT.format(name=name, **places))

    def script(self, name, body):
        self._install(name, f"#!/bin/sh\n{body}\n")

    def _install(self, name, text):
        (self.folder / "next").write_text(text)
        (self.folder / "next").chmod(0o755)
        (self.folder / "next").replace(self.folder / name)

    def calls(self):
        """Those since the last time of asking."""
        log = self.folder / "calls"
        log.touch()
        lines = log.read_text().splitlines()
        log.unlink()
        return lines

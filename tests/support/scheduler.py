"""Stand-ins for Slurm's clients, as scripts on PATH."""

import os
import pickle
import sys

from tests.support import ROOT

_CLIENT = """#!{python} -S
import os, pickle, sys, time
sys.path.insert(0, {support!r})
from slurm import J
with open({folder!r} + "/calls", "a") as calls:
    print(os.path.basename(sys.argv[0]), *sys.argv[1:], file=calls)
with open({folder!r} + "/jobs", "rb") as file:
    queue, accounts = ([J(**fields) for fields in jobs] for jobs in pickle.load(file))
mark, now = os.environ["SLURM_TIME_FORMAT"][2:], int(time.time())
asked = next((word[7:].split(",") for word in sys.argv if word.startswith("--jobs=")), None)
sys.stdout.write({answer})
"""
_ANSWERS = {
    "scontrol": '"".join(job.text(now, lambda at: f"{at}{mark}") for job in queue)'
    ' or "No jobs in the system\\n"',
    "squeue": '"".join(job.row(os.environ["SQUEUE_FORMAT2"], now) for job in queue)',
    "sacct": '"".join(job.account_row(mark) for job in accounts if not asked or str(job.id) in asked)',
}


class Scheduler:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self.path = f"{folder}:{os.environ['PATH']}"
        self.hold()
        self.mend()
        self.script("sstat", "true")

    def hold(self, *queue, accounts=()):

        (self.folder / "next").write_bytes(
            pickle.dumps([[vars(job) for job in jobs] for jobs in (queue, accounts)])
        )
        (self.folder / "next").replace(self.folder / "jobs")

    def mend(self):
        places = {
            "python": sys.executable,
            "support": str(ROOT / "tests/support"),
            "folder": str(self.folder),
        }
        for name, answer in _ANSWERS.items():
            self._install(name, _CLIENT.format(answer=answer, **places))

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

"""A real Slurm cluster in namespaces of its own."""

import os
import subprocess
from pathlib import Path

from tests.support import require

SCRIPT = Path(__file__).with_name("slurm-lab.sh")


class SlurmLab:
    """With `debian13`, a folder for that system's files, the lab runs Slurm 24.11."""

    def __init__(self, folder, settings="", accounting=True, debian13=None):
        self.folder = folder
        self._system = ["bash", SCRIPT.with_name("with-debian13.sh"), debian13] if debian13 else []
        self.path = f"{folder}/bin:{os.environ['PATH']}"  # its clients, run as alice
        self._options = {"LAB_CONF": settings, "LAB_DBD": str(int(accounting))}

    def __enter__(self):
        require("slurmctld", "slurmd", "slurmdbd", "munged", "mariadbd", "ip", "unshare", root=True)
        self._script("up", timeout=1800)
        return self

    def __exit__(self, *_):
        self._script("down")

    def _script(self, verb, *arguments, timeout=180):
        system = self._system if verb == "up" else []  # every later command enters the lab's own mounts
        command = [*system, "bash", SCRIPT, verb, self.folder, *map(str, arguments)]
        environment = os.environ | self._options
        done = subprocess.run(
            command, env=environment, cwd=SCRIPT.parent, capture_output=True, timeout=timeout
        )
        assert done.returncode == 0, done.stderr.decode(errors="replace")
        return done.stdout.decode(errors="replace")

    def run(self, *command, user="alice", timeout=180):
        return self._script("run", user, *command, timeout=timeout)

    def submit(self, script, *options, user="alice"):
        return self.run("sbatch", "--parsable", *options, "--wrap", script, user=user).strip()

    def state(self, job_id):
        return self.run("squeue", "-h", "-t", "all", "-o", "%T", "-j", job_id).strip()

    def stop(self, daemon):
        self._script("stop", daemon)

    def start(self, daemon):
        self._script("start", daemon)

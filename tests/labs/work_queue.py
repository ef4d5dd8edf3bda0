"""A real Work Queue in a network namespace that has only loopback, as CCTools likes to call home."""

import json
import os
import subprocess
from pathlib import Path

from tests.support import lacks, require

SCRIPT = Path(__file__).with_name("wq-lab.sh")
VINE_RUN = Path(__file__).with_name("vine_run.py")
CATALOG, MANAGER_PORT = "127.0.0.1:19097", 19123
# A webhook outside the lab's network cannot be reached.
RULE = '[[notify]]\ncommand = ["sh", "-c", "(cat; echo) >> {}/messages"]\nfold = "0s"\n'


def messages(folder, words):
    """The texts that RULE has sent and that hold these words."""
    lines = (folder / "messages").read_text().split("\n")[:-1] if (folder / "messages").exists() else []
    return [text for line in lines if line and words in (text := json.loads(line)["text"])]


def cctools_prefix():
    return os.environ.get("CCTOOLS_PREFIX") or lacks("CCTOOLS_PREFIX, where ndcctools is installed")


class WorkQueueLab:
    def __init__(self, folder, workers):
        self.folder = folder
        self._environment = os.environ | {"WQ_WORKERS": str(workers), "CATALOG_HOST": CATALOG}

    def __enter__(self):
        require("cc", "pgrep", "ip", "unshare", "nsenter", "curl", root=True)
        prefix = cctools_prefix()
        self.path = f"{os.environ['PATH']}:{prefix}/bin"
        self.prefix = Path(prefix)
        # The namespace lasts until this process's standard input is closed.
        holder = ["unshare", "--net", "sh", "-ec", "ip link set lo up; echo; read _"]
        self._holder = subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout.readline(), "no network namespace could be made"
        self.wrapper = ("nsenter", f"--net=/proc/{self._holder.pid}/ns/net")
        self.do("up")
        return self

    def __exit__(self, *_):
        self.do("down")
        self._holder.communicate()

    def do(self, action, *arguments):
        command = [*self.wrapper, "bash", SCRIPT, action, self.folder, *map(str, arguments)]
        done = subprocess.run(command, env=self._environment, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr

    def spawn(self, *command):
        environment = self._environment | {"PATH": self.path}
        return subprocess.Popen([*self.wrapper, *command], env=environment, cwd=self.folder)

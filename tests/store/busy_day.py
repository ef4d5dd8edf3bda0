"""A busy day on two clusters, and the program that had a released daemon store it.

python -m tests.store.busy_day VERSION COMMAND...

COMMAND starts that release's jobtail. Its store, metrics and status go to released/, once and for all.
"""

import gzip
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

from tests.support import STATUS_PAGE, until
from tests.support.process import free_port
from tests.support.slurm import T0, J, dump, node
from tests.support.web_server import WebServer

RELEASED = Path(__file__).parent / "released"
CROWD = range(1000, 1800)  # enough events to fill a block of the index
RECYCLED_AT = T0 + 3 * 86400
STUCK = J(2, "PENDING", reason="DependencyNeverSatisfied")


def settings(webhook):
    sources = "".join(
        f'[[source]]\nname = "{name}"\ncluster = "{name}"\nkind = "file"\npath = "{name}/*.txt"\n'
        for name in ("north", "south")
    )
    rule = f'[[notify]]\nname = "hook"\nwebhook = "{webhook}"\nusers = ["carol"]\nfold = "1s"\n'
    return f'{sources}{rule}max_age = "9999d"\n[retention]\nmax_age = "9999d"\n'


def north():
    crowd, task = [J(number, user="dave") for number in CROWD], J(51, array=(50, "1"))
    again = J(7, restarts=1, submit=T0 + 100, start=T0 + 110, node="node02")
    recycled = J(1, name="second", user="bob", submit=RECYCLED_AT - 20, start=RECYCLED_AT - 10)
    return (
        dump(
            0,
            J(1),
            STUCK,
            J(7),
            J(8),
            J(50, "PENDING", array=(50, "1-9")),
            *(j.but(state="PENDING") for j in crowd),
        )
        + dump(1, J(1), STUCK, J(7), J(8), J(50, "PENDING", array=(50, "2-9")), task, *crowd)
        + dump(
            2,
            *(J(1, "FAILED", "127:0", end=T0 + 90), STUCK, again),
            J(50, "CANCELLED", array=(50, "2-9"), start=T0 + 100, end=T0 + 100),
            task.but(state="TIMEOUT", end=T0 + 95),
            *(job.but(state="COMPLETED", end=T0 + 70) for job in crowd),
        )
        + dump(
            3,
            STUCK,
            again.but(state="COMPLETED", end=T0 + 170),
            J(9, "FAILED", "1:0", user="carol", end=T0 + 150),
        )
        + dump(30, STUCK, J(10))
        + dump(3 * 1440, STUCK, J(10), recycled)
        + dump(3 * 1440 + 1, STUCK, J(10), recycled)
    )


def south():
    return dump(0, J(1, name="southern"), J(3, "PENDING")) + node("n1", "DOWN", "fan") + STATUS_PAGE


def main(version, *command):
    with tempfile.TemporaryDirectory() as name, WebServer() as webhook:
        folder, port, webhook.status = Path(name), free_port(), 503
        config = folder / "config.toml"
        config.write_text(f'listen = "127.0.0.1:{port}"\nstate_dir = "state"\n{settings(webhook.url)}')
        for cluster, text in (("north", north()), ("south", south())):
            (folder / cluster).mkdir()
            (folder / cluster / "queue.txt").write_text(text)
        with subprocess.Popen([*command, "run", "--config", config], stderr=subprocess.DEVNULL) as daemon:
            until(lambda: len(webhook.refused) >= 5, 120)
            metrics = urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read()
            daemon.terminate()
        status = subprocess.check_output([*command, "status", "--json", "--config", config])
        store = (folder / "state/jobtail.db").read_bytes()
    stem = RELEASED / f"version-{version}-busy"
    stem.with_suffix(".db.gz").write_bytes(gzip.compress(store))
    stem.with_suffix(".metrics.gz").write_bytes(gzip.compress(metrics))
    stem.with_suffix(".status.json").write_bytes(status)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""A busy day on three clusters, and the program that had a released daemon store it.

python -m tests.store.busy_day VERSION COMMAND...

COMMAND starts that release's jobtail. Its store, metrics and answers go to released/, once and for all.
Version 1 was written by e4b81cc, without the cluster "west", and version 2 by e464d89.
"""

import gzip
import json
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

from tests.support import CAPTURES, STATUS_PAGE, TOPOLOGY, until
from tests.support.commands import json_lines
from tests.support.manager_logs import TransactionLog
from tests.support.managers import listing, status
from tests.support.process import free_port
from tests.support.slurm import T0, J, date_line, dump, node
from tests.support.web_server import WebServer

RELEASED = Path(__file__).parent / "released"
CROWD = range(1000, 1800)  # enough events to fill a block of the index
RECYCLED_AT = T0 + 3 * 86400
STUCK = J(2, "PENDING", reason="DependencyNeverSatisfied")
QUESTIONS = (
    "jobs --since 2020-01-01 --tasks --user alice --user bob --user carol --limit 9999",
    "report --since 2020-01-01",
    "nodes --since 2020-01-01",
    "managers",
)


def settings(webhook, version):
    sources = "".join(
        f'[[source]]\nname = "{name}"\ncluster = "{name}"\nkind = "file"\npath = "{name}/*.txt"\n'
        for name in captures(version)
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


def west():
    log = TransactionLog().connect("w1", "w2").run(1).run(2, code=3).at(1)
    log.run(3, "RESOURCE_EXHAUSTION", limits='"memory":[100,"MB"]').submit(4).send(4, "w2").at(2)
    components = dump(0, J(20), J(21)) + dump(1, J(20, "FAILED", "2:0", end=T0 + 50), J(21))
    for offset in range(2):
        components = components.replace(
            f"JobId={20 + offset} ", f"JobId={20 + offset} HetJobId=20 HetJobOffset={offset} "
        )
    return {
        "queue.txt": components,
        "accounting.txt": (CAPTURES / "field/sacct-duplicates-a.txt").read_text(),
        "nodes.txt": "".join(
            date_line(T0 + 60 * minute) + node("w1", state, "disk" * (state == "DRAIN")) + node("w2", "IDLE")
            for minute, state in enumerate(("IDLE", "DRAIN", "DRAIN"))
        ),
        "catalog.txt": "".join(
            listing(status(n, tasks_done=9 * n, tasks_waiting=5, tasks_failed=n)) for n in range(3)
        ),
        "transactions.txt": log.take(),
        "profile.txt": TOPOLOGY,
    }


def captures(version):
    """Each cluster's files."""
    clusters = {"north": {"queue.txt": north()}, "south": {"queue.txt": south()}}
    return clusters | ({"west": west()} if version > 1 else {})


def write_captures(folder, version):
    for cluster, files in captures(version).items():
        (folder / cluster).mkdir()
        for name, text in files.items():
            (folder / cluster / name).write_text(text)


def main(version, *command):
    with tempfile.TemporaryDirectory() as name, WebServer() as webhook:
        folder, port, webhook.status = Path(name), free_port(), 503
        config = folder / "config.toml"
        config.write_text(
            f'listen = "127.0.0.1:{port}"\nstate_dir = "state"\n{settings(webhook.url, version)}'
        )
        write_captures(folder, version)
        with subprocess.Popen([*command, "run", "--config", config], stderr=subprocess.DEVNULL) as daemon:
            until(lambda: len(webhook.refused) >= 5, 120)
            metrics = urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read()
            daemon.terminate()
        answers = {
            question: json_lines(
                subprocess.check_output(
                    [*command, *question.split(), "--json", "--config", config], text=True
                )
            )
            for question in QUESTIONS
        }
        subprocess.check_call([*command, "backup", folder / "backup.db", "--config", config])
        store = (folder / "backup.db").read_bytes()
    stem = RELEASED / f"version-{version}-busy"
    stem.with_suffix(".db.gz").write_bytes(gzip.compress(store))
    stem.with_suffix(".metrics.gz").write_bytes(gzip.compress(metrics))
    stem.with_suffix(".answers.json.gz").write_bytes(gzip.compress(json.dumps(answers).encode()))


if __name__ == "__main__":
    main(int(sys.argv[1]), *sys.argv[2:])

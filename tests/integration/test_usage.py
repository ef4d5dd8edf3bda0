"""A site's daemon, as an ordinary user, beside real Slurm and a real Prometheus with stand-in exporters.

All of them run inside the lab, which has its own network. No GPU is real, and every job only sleeps.
"""

import sys
import threading
import time
from contextlib import contextmanager

import yaml

from tests.labs.slurm import SlurmLab
from tests.support import of_kind, require, story, until
from tests.support.commands import json_lines
from tests.support.exporters import OnNode, page

FAMILIES = ("dcgm", "princeton", "princeton-old", "ceems")
PROMETHEUS = "--config.file=/run/lab/etc/prometheus.yml --storage.tsdb.path=/run/series"
CONFIG = """state_dir = "/home/olga/state"
socket = "/run/jobtail/jobtail.sock"
[stall]
idle_gpus = "6s"
no_progress = "6s"
[[source]]
kind = "squeue"
interval = "0.5s"
usage = "http://127.0.0.1:9090"
[[notify]]
command = ["sh", "-c", "cat >>/home/olga/messages"]
"""


@contextmanager
def exporters(lab, jobs):
    """`jobs` gives each job's family, busy CPUs and GPUs by its id, and may change meanwhile."""
    folder, is_over, used = lab.folder / "run/pages", threading.Event(), {}
    folder.mkdir()

    def write():
        last = time.monotonic()
        while not is_over.wait(0.1):
            passed, last, parts = time.monotonic() - last, time.monotonic(), {name: [] for name in FAMILIES}
            for job_id, (family, cpus, gpus) in list(jobs.items()):
                used[job_id] = used.get(job_id, 0) + cpus * passed
                parts[family].append(OnNode(job_id, "node03", used[job_id], gpus, first_gpu=int(job_id)))
            for family, own in parts.items():
                (folder / "next").write_bytes(page(family, own))
                (folder / "next").replace(folder / f"{family}.txt")

    target = [{"targets": ["127.0.0.1:9400"], "labels": {"cluster": "lab"}}]
    scrapes = [{"job_name": one, "metrics_path": f"/{one}.txt", "static_configs": target} for one in FAMILIES]
    config = {"global": {"scrape_interval": "500ms"}, "scrape_configs": scrapes}
    (lab.folder / "etc/prometheus.yml").write_text(yaml.safe_dump(config))
    start(lab, f"{sys.executable} -m http.server -b 127.0.0.1 -d /run/lab/run/pages 9400", "exporters")
    start(lab, f"prometheus --web.listen-address=127.0.0.1:9090 {PROMETHEUS}", "prometheus")
    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield
    finally:
        is_over.set()
        writer.join()


def start(lab, command, name, user="root"):
    lab.run("sh", "-c", f"setsid {command} >{name}.log 2>&1 </dev/null &", user=user)


def test_an_ordinary_users_daemon_names_every_users_idle_jobs(tmp_path):
    require("prometheus", users=True)
    jobs = {}
    with SlurmLab(tmp_path / "lab", accounting=False) as lab, exporters(lab, jobs):

        def jobtail(arguments, user="olga"):
            return lab.run("sh", "-c", f"{sys.executable} -m jobtail {arguments} 2>&1; true", user=user)

        def written(name):
            path = lab.folder / "home/olga" / name
            return path.read_text() if path.exists() else ""

        sleeps, spins, on_gpu = (lab.submit("sleep 600", "--gres=gpu:1") for _ in range(3))
        start(lab, "salloc --gres=gpu:1 -J shell sleep 600", "session")
        session = until(lambda: lab.run("squeue", "-h", "-tR", "-nshell", "-o%i").strip())
        hangs, works = (lab.submit("sleep 600", "-wnode01", user="bob") for _ in range(2))
        waits = lab.submit("true", "--gres=gpu:1", user="bob")
        until(lambda: lab.run("squeue", "-h", "-tR", "-o%i").count("\n") == 6)
        jobs |= {
            sleeps: ("dcgm", 0, (0,)),
            spins: ("princeton", 1, (0,)),
            on_gpu: ("princeton-old", 0, (0.6,)),
            session: ("ceems", 1, (0,)),
            hangs: ("ceems", 0, ()),
            works: ("princeton", 1, ()),
        }
        (lab.folder / "etc/jobtail.toml").write_text(CONFIG)
        lab.run("install", "-d", "-o", "olga", "/run/jobtail", user="root")
        start(lab, f"{sys.executable} -m jobtail run --config /run/lab/etc/jobtail.toml", "jobtail", "olga")
        until(lambda: written("jobtail.log").count("job_stalled") >= 5, 90)

        checked = jobtail("check --config /run/lab/etc/jobtail.toml")
        assert "data for 6 of 6 running jobs, and for the GPUs of 4 of 4" in checked, checked
        assert all(name in checked for name in ("dcgm-exporter", "cgroup_exporter", "older GPU", "CEEMS"))
        stalls = of_kind(json_lines(jobtail("events --json")), "job_stalled")
        assert sorted(story(stalls)) == sorted(
            [f"{job} stalled idle_gpus" for job in (sleeps, spins, session)]
            + [f"{job} stalled no_progress" for job in (sleeps, hangs)]
        )
        assert [stall["waiting_jobs"] for stall in stalls if stall["gpus"]] == [1] * 4
        assert [stall["job_id"] for stall in stalls if stall.get("interactive")] == [session]
        until(lambda: "an interactive session that holds GPUs" in written("messages"))
        told = jobtail(f"why {spins}", "alice")
        assert "Prometheus shows no use of its GPU" in told and " is 0% busy" in told
        fetch = f"import urllib.request as r; print(r.urlopen('http://127.0.0.1:19341/job/{on_gpu}').read())"
        assert "GPU use over time: at most 60%" in lab.run(sys.executable, "-c", fetch)
        assert "3 stalled jobs there hold 3 GPUs idle" in jobtail(f"why {waits}", "bob")

        jobs[spins] = ("princeton", 1, (0.5,))
        lab.run("scancel", on_gpu)
        until(lambda: "job_recovered" in written("jobtail.log") and "CANCELLED" in written("jobtail.log"))
        ended = json_lines(jobtail("jobs --json --sort -gpu_efficiency", "alice"))[0]
        assert (ended["job_id"], ended["state"], ended["gpu_efficiency"]) == (on_gpu, "CANCELLED", 0.6)

        # With no daemon, the owner's command measures an array's task by itself.
        array = lab.submit("echo begun; while :; do :; done", "--array=3", "--mem=1G", "-wnode02", user="bob")
        lab.run("rm", "/run/jobtail/jobtail.sock", user="root")
        told = until(lambda: " CPU busy" in (said := jobtail(f"why {array}_3", "bob")) and said, 60)
        assert "of its 1 GB of memory" in told and "from sstat just now" in told and "| begun" in told
        told = jobtail(f"why {array}_3", "alice")
        assert "only its owner may ask sstat" in told and "is not yours to read" in told

"""What it costs an ordinary user to ask: through a site's socket, in `wait`, and with no daemon.

python -m benchmarks.asking [--parts socket wait alone] [--ended 1000000] [--queued 100000] [--store FOLDER]

It needs root, and runs inside a Slurm lab with PrivateData=jobs and 200 more users. A command's figure is the
least wall time of several runs. The commands take turns, so that a busy moment costs them all alike.
"""

import argparse
import compileall
import gc
import os
import pwd
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jobtail
from benchmarks.big_store import CLUSTER, SOURCE, build_store
from benchmarks.commands import JOBTAIL, say
from benchmarks.model_queue import POLL_SECONDS, Queue
from benchmarks.speed import STAND_IN
from jobtail.cli import main as run_command
from jobtail.store import StoreReader
from tests.labs.slurm import SlurmLab
from tests.support import ROOT, until
from tests.support.cluster import ONLY_JOBS
from tests.support.process import RunningDaemon, cpu_seconds

_ONLY_POLLS = '\ncase "$*" in *--states=all*) ;; *) exit ;; esac\n'  # other queries find nothing
USERS, FIRST_UID = 200, 20_000
POLLS = 10


def run(user: str, *command: object, **environment: str) -> str:
    home = pwd.getpwnam(user).pw_dir
    words, environment = list(map(str, command)), os.environ | {"HOME": home} | environment
    done = subprocess.run(words, user=user, cwd=home, env=environment, text=True, capture_output=True)
    assert not done.returncode or "Invalid field" in done.stderr, done.stderr  # an old sacct is asked twice
    return done.stdout


def least(commands: dict[str, tuple[object, ...]], runs: int = 25) -> dict[str, float]:
    times = dict.fromkeys(commands, float("inf"))
    for _ in range(runs):
        for name, command in commands.items():
            started = time.perf_counter()
            run(*command)
            times[name] = min(times[name], time.perf_counter() - started)
    return times


def through_the_socket(folder: Path, store: Path) -> None:
    """The source's squeue never answers, so the stored queue stays as it is."""
    (folder / "state").symlink_to(store)
    (folder / "squeue").write_text("#!/bin/sh\nexec sleep 3000\n")
    (folder / "squeue").chmod(0o755)
    config = (
        f'[retention]\nmax_size = "100GiB"\n[[source]]\nname = "{SOURCE}"\nkind = "squeue"\n'
        f'cluster = "{CLUSTER}"\ntimeout = "1h"\naccounting = false\n{ONLY_JOBS}'
        "[stall]\nno_progress = false\n"
    )
    with RunningDaemon(folder, config, f"{folder}:{os.environ['PATH']}") as daemon:
        daemon.wait_until_idle()
        ((job,),) = StoreReader.open(store).rows(
            "SELECT public_id FROM jobs WHERE user = 'user007' AND state = 'TIMEOUT' LIMIT 1"
        )
        for name, asked, as_root in (
            ("why JOB", ("why", job), ("why", job)),
            ("jobs --me", ("jobs", "--me"), ("jobs", "--user", "user007")),
        ):
            times = least(
                {
                    "socket": ("user007", JOBTAIL, *asked),
                    "store": ("root", JOBTAIL, *as_root, "--state-dir", store),
                }
            )
            say(f"{name}, socket", times["socket"], times["socket"] / times["store"], "from the store", 1.5)


def start_waiting(user: int, job_id: int) -> int:
    """A fork of this process runs the command, since 200 interpreters would take gigabytes."""
    if not (pid := os.fork()):
        os.setuid(FIRST_UID + user)
        os.environ["HOME"] = "/"
        try:
            run_command(["wait", "--quiet", str(job_id)])
        finally:
            os._exit(0)
    return pid


def in_wait(folder: Path, queued: int) -> None:
    """The daemon's time includes its page processes'. The poll in which the waits start is given apart."""
    queue, asked = Queue(queued, int(time.time()) - POLL_SECONDS), folder / "asked"
    os.mkfifo(folder / "go")
    (folder / "squeue").write_text(STAND_IN.format(folder=folder).replace("\n", _ONLY_POLLS, 1))
    (folder / "squeue").chmod(0o755)
    config = f'[[source]]\nkind = "squeue"\naccounting = false\n{ONLY_JOBS}[stall]\nno_progress = false\n'
    with RunningDaemon(folder, config, f"{folder}:{os.environ['PATH']}") as daemon:
        pid = daemon.process.pid

        def used() -> float:
            pages = subprocess.run(["pgrep", "-P", str(pid), "-f", "jobtail.web"], capture_output=True).stdout
            return sum(map(cpu_seconds, (pid, *map(int, pages.split()))))

        def cpu_per_poll(polls: int, before: float) -> float:
            """From the start of one poll to the start of another."""
            for _ in range(polls):
                queue.advance()
                (folder / "reply").write_text("".join(queue.squeue(asked.read_text().split("\n")[1])))
                asked.unlink()
                (folder / "go").write_text("\n")
                until(asked.exists, 600)
            return (used() - before) / polls

        until(asked.exists)
        cpu_per_poll(2, 0)  # the first fills the store
        alone = cpu_per_poll(POLLS, used())
        jobs = {job.user: job.id for job in queue.jobs.values() if job.state == "RUNNING" and not job.array}
        run("root", "sdiag", "--reset")
        gc.freeze()
        sys.stdout.flush()  # or each fork would print it again
        before, waiters = used(), [start_waiting(*pair) for pair in jobs.items()]
        daemon.wait_until_idle()
        start = cpu_per_poll(1, before) - alone
        busy = cpu_per_poll(POLLS, used())
        print(f"starting them all at once cost the daemon {start:.1f} s")
        still = [waiter for waiter in waiters if not os.waitpid(waiter, os.WNOHANG)[0]]
        for waiter in still:
            os.kill(waiter, signal.SIGKILL)
        running = sum(job in queue.jobs and queue.jobs[job].state == "RUNNING" for job in jobs.values())
        print(f"{len(waiters)} waits; {len(still)} still wait, and {running} of their jobs still run")
        print(
            f"{run('root', 'sdiag').count(chr(9) + 'user')} of those users have asked the controller anything"
        )
        say("daemon's CPU for a poll", busy, busy / alone, "with nobody waiting", 1.2)


def with_no_daemon(folder: Path) -> None:
    job = run("alice", "sbatch", "--parsable", "--wrap", "echo Segmentation fault; exit 3").strip()
    until(lambda: "FAILED" in run("alice", "sacct", "-Xnj", job))
    for name in ("squeue", "sacct", "scontrol"):
        (folder / name).write_text(f'#!/bin/sh\necho {name} "$@" >>~/calls\nexec /usr/bin/{name} "$@"\n')
        (folder / name).chmod(0o755)
    run("alice", JOBTAIL, "why", job, PATH=f"{folder}:{os.environ['PATH']}")
    calls = {line: ("alice", *line.split()) for line in run("alice", "cat", "calls").splitlines()}
    times = least(
        {"why": ("alice", JOBTAIL, "why", job), "version": ("alice", JOBTAIL, "--version"), **calls}
    )
    slurm = sum(times[line] for line in calls)
    print(f"--version takes {times['version'] * 1000:.0f} ms, {len(calls)} commands {slurm * 1000:.0f} ms")
    say(
        "why JOB, no daemon",
        times["why"],
        (times["why"] - slurm) / times["version"],
        "--version, plus those",
        3,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--parts", nargs="+", default=["socket", "wait", "alone"])
    parser.add_argument("--ended", type=int, default=1_000_000)
    parser.add_argument("--queued", type=int, default=100_000)
    parser.add_argument("--store", type=Path, help="build the store here, or use that of an earlier run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        folder.chmod(0o755)
        if not Path("/run/lab").exists():
            compileall.compile_dir(jobtail.__path__[0], quiet=1)
            with SlurmLab(folder / "lab", "PrivateData=jobs") as lab:
                with open(lab.folder / "etc/passwd", "a") as users:
                    users.writelines(f"user{n:03}:x:{FIRST_UID + n}:65534::/:/bin/sh\n" for n in range(USERS))
                again = ("env", "-C", ROOT, sys.executable, "-m", "benchmarks.asking", *sys.argv[1:])
                print(lab.run(*again, user="root", timeout=3600), end="")
            return
        Path("/run/jobtail").mkdir()
        if "alone" in arguments.parts:
            (folder / "bin").mkdir()
            with_no_daemon(folder / "bin")
        if "socket" in arguments.parts:
            if not (store := arguments.store or folder / "store").exists():
                build_store(store, arguments.ended, arguments.queued)
            through_the_socket(folder, store)
        if "wait" in arguments.parts:
            (folder / "wait").mkdir()
            in_wait(folder / "wait", arguments.queued)


if __name__ == "__main__":
    main()

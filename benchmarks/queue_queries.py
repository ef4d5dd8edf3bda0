"""What other ways of asking squeue would cost, for the client and for the controller.

python -m benchmarks.queue_queries [--jobs 10000] [--debian13 FOLDER]

It needs root. The jobs are held, and are parts of heterogeneous ones, as those are quick to submit.
`--only-job-state` needs the newer Slurm.
"""

import argparse
import asyncio
import resource
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks.whole_cost import CLIENT, lab_init, servers_of
from jobtail.formats.slurm.live_queue import SqueueReader
from jobtail.intake.commands import Commands
from jobtail.model.limits import QUEUE_REPLY_BYTES
from jobtail.threads import SerialExecutor
from tests.labs.slurm import SlurmLab
from tests.support.process import cpu_seconds

ROUNDS = 7
PARTS = 100  # of one heterogeneous job
NEVER_CHANGE = {"UserName", "AllocSID", "BatchFlag"}


def queries(has_job_states: bool) -> dict[str, tuple[list[str], dict[str, str]]]:
    reader = SqueueReader("0123456789abcdef", lambda prints: [], 0, frozenset())
    poll, environment = reader.arguments, reader.environment
    columns = environment["SQUEUE_FORMAT2"].split(",")

    def only(kept: list[str]) -> dict[str, str]:
        return environment | {"SQUEUE_FORMAT2": ",".join(kept)}

    changing = [column for column in columns if column.partition(":")[0] not in NEVER_CHANGE]
    some_ids = ",".join(map(str, range(1, 101)))
    asked = {
        f"A poll's {len(columns)} columns": (poll, environment),
        f"The {len(changing)} that can change": (poll, only(changing)),
        "The id alone": (poll, only(columns[:1])),
        "Every column, of running jobs only": ([*poll, "--states=RUNNING"], environment),
        "Every column, of 100 jobs chosen by id": ([*poll, f"--jobs={some_ids}"], environment),
    }
    if has_job_states:
        states = ["--only-job-state", "--noheader", "--states=all", "--sort=i"]
        asked["`--only-job-state`"] = (states, only(["JobID:|", "JobArrayID:|", "State:|"]))
    return asked


def children_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


async def measure(lab: SlurmLab, folder: Path) -> None:
    squeue = folder / "squeue"
    squeue.write_text(CLIENT.format(lab=lab_init(lab), name="squeue"))
    squeue.chmod(0o755)
    controller = next(pid for pid, part in servers_of(lab).items() if part == "controller")
    commands, costs = Commands((), {}, 600, SerialExecutor("squeue")), defaultdict(list)
    asked = queries("--only-job-state" in lab.run("squeue", "--help"))
    for _ in range(ROUNDS):
        for name, (arguments, environment) in asked.items():
            before = children_seconds(), cpu_seconds(controller)
            await commands.stream([str(squeue), *arguments], environment, len, QUEUE_REPLY_BYTES)
            costs[name].append((children_seconds() - before[0], cpu_seconds(controller) - before[1]))
    print(f"| {lab.run('squeue', '--version').strip()} | `squeue` | `slurmctld` |\n|---|---|---|")
    for name, pairs in costs.items():
        print(f"| {name} |", *(f"{median(part) * 1e3:.0f} ms |" for part in zip(*pairs, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--debian13", help="a folder for that system's files, to run Slurm 24.11")
    arguments = parser.parse_args()
    settings = f"MaxJobCount={2 * arguments.jobs}"
    with (
        tempfile.TemporaryDirectory() as folder,
        SlurmLab(Path(folder) / "lab", settings, accounting=False, debian13=arguments.debian13) as lab,
    ):
        command = f"sbatch -Q --hold {' : '.join(['-n1'] * PARTS)} --wrap true"
        lab.run("sh", "-c", f"seq {arguments.jobs // PARTS} | xargs -I@ {command}", timeout=3600)
        assert len(lab.run("squeue", "-ho%A").split()) == arguments.jobs
        asyncio.run(measure(lab, Path(folder)))


if __name__ == "__main__":
    main()

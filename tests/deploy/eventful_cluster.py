"""Sources on which everything that a dashboard shows goes on, a turn at a time."""

import time

from tests.support import CAPTURES, JOB_PAGE, STATUS_PAGE, TOPOLOGY
from tests.support.cluster import Controller, node_record, sdiag_report
from tests.support.manager_logs import TransactionLog
from tests.support.managers import listing, status
from tests.support.scheduler import Scheduler
from tests.support.slurm import T0, J, dump

USERS = ("alice", "bob", "olga")
_REAL = CAPTURES / "slurm/24.11.5/cluster"
_USED_SECONDS = 50
_WITH_GPU = "cpu=4,mem=8G,node=1,gres/gpu=1"


class EventfulCluster:
    """`lab` is a live source, with accounting. `default` has the captures."""

    TURNS = 8

    def __init__(self, folder):
        self._folder, self._scheduler, self._began = folder, Scheduler(folder / "bin"), int(time.time())
        self._controller, self._ended, self._log = (
            Controller(self._scheduler),
            [],
            TransactionLog(self._began),
        )
        self._controller.answer(
            **{
                query: (_REAL / f"{query}.txt").read_text()
                for query in ("sshare", "licenses", "reservations")
            }
        )
        running_page = JOB_PAGE[: JOB_PAGE.index("UCT HPC cluster", 100)]
        texts = {"page": running_page, "status": STATUS_PAGE, "profile": TOPOLOGY}
        texts |= dict.fromkeys(("damaged", "manager", "factory", "tasks"), "")
        self._append(texts)
        self.path = self._scheduler.path
        self.sources = "".join(
            f'[[source]]\nname = "{name}"\nkind = "file"\npath = "{name}.txt"\ncluster = "default"\n'
            for name in texts
        )
        self.sources += '[[source]]\nkind = "squeue"\ncluster = "lab"\ninterval = "200ms"\n'
        self.sources += 'node_interval = "200ms"\nscheduler_interval = "200ms"\n'

    @property
    def attempts(self):
        return len(self._ended)

    @property
    def used_seconds(self):
        return len(self._ended) * _USED_SECONDS

    def _append(self, texts):
        for name, text in texts.items():
            with open(self._folder / f"{name}.txt", "a", encoding="utf-8") as capture:
                capture.write(text)

    def move_on(self, turn):
        now = int(time.time())
        self._end_jobs(turn, now)
        gpus = {"gres": "gpu:a100:4", "used": "gpu:a100:1(IDX:0)", "partitions": "batch,gpu"}
        flapping = node_record("n2", "DOWN", "fan", now) if turn % 2 else node_record("n2")
        calls, users = ([(name, 1, turn + 1, 1000 * turn)] for name in ("REQUEST_JOB_INFO", "bob"))
        report = sdiag_report(
            now, self._began - 600, turn, turn, calls, [*users, ("root", 0, turn + 1, turn)]
        )
        self._controller.answer(
            nodes=node_record("n1", "MIXED", cpus=8, **gpus) + flapping,
            sdiag=report.replace("cycles: 10\n", "cycles: 10\n\tMean depth cycle: 4\n"),
        )
        categories = [{"category": "align", "tasks_waiting": 5}]
        manager = status(turn * 31, tasks_waiting=5, categories=categories, bytes_sent=turn)
        factory = {"type": "wq_factory", "name": "login1", "pid": 7, "owner": "alice", "workers_submitted": 3}
        self._append(
            {
                "damaged": dump((now - T0) / 60, J(3, state="???")),
                "manager": listing(manager),
                "factory": listing(factory | {"lastheardfrom": now}),
                "tasks": self._log.connect(f"w{turn}").run(turn + 1, code=1, worker=f"w{turn}").take(),
            }
        )

    def _end_jobs(self, turn, now):
        """Each user's jobs fail on the node `bad`, and complete elsewhere."""
        job = J(1, submit=self._began - 630, start=self._began - 600, tres=_WITH_GPU, gpu_peak=0)
        waiting = job.but(state="PENDING")
        live = [
            job,
            waiting.but(id=2, reason="DependencyNeverSatisfied"),
            waiting.but(id=3, reason="Resources"),
        ]
        for user in USERS:
            for node, state, code in (
                ("bad", "FAILED", "127:0" if turn == 5 else "1:0"),
                *((f"good{number}", "COMPLETED", "0:0") for number in range(4)),
            ):
                number, steps = (
                    100 + len(self._ended),
                    (("batch", state, code, f"00:{_USED_SECONDS}", 2**30),),
                )
                ended = job.but(id=number, name=f"j{number}", user=user, node=node, state=state, code=code)
                where = {"partition": "gpu", "account": "biology"} if turn % 3 == 2 else {}
                self._ended.append(ended.but(start=job.start + turn, end=now, steps=steps, **where))
        self._scheduler.hold(*live, *self._ended, accounts=self._ended)

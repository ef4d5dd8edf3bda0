"""A seeded day on the Slurm lab: everything that users and operators do to jobs, and daemons that restart.

The seed fixes what is done. What comes of it depends on timing, so the truth is read from Slurm afterwards.
"""

import random
import time

from tests.support import until

USERS = ("alice", "bob", "olga")
NAMES = ("fit", "sim", "scan", "merge")
SCRIPTS = (
    "true",
    "exit 3",
    "sleep 1",
    "sleep 2",
    "sleep 3; exit 1",
    "sleep 5",
    "sleep 1; kill -9 $$",
    "no-such-program",
    "exit 137",
    "srun sh -c 'exit 7'; true",
    "sleep 12",
)
# Ended jobs leave the queue within seconds, and a requeued job waits 5 s instead of 2 minutes.
LAB_SETTINGS = """
MinJobAge=4
MessageTimeout=3
KillWait=2
SlurmctldDebug=verbose
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0,bf_interval=1
AuthInfo=socket=/run/lab/munge/socket,cred_expire=5
"""


class Workload:
    """`submitted` holds each job, task ("7_3") and component that Slurm accepted."""

    def __init__(self, lab, daemons, seed):
        self._lab, self._daemons, self._random = lab, daemons, random.Random(seed)
        self.submitted = set()
        self._recent = []  # ids and owners
        self._arrays = []  # ids, owners and sizes
        self._to_undo = []  # when, and what

    def run(self, rounds):
        """Each round does everything once, in an order of its own, with new jobs in between."""
        submissions = (self._job, self._job, self._array, self._array, self._heterogeneous, self._dependent)
        for _ in range(rounds):
            upsets = [getattr(self, name) for name in dir(self) if name.startswith("_upset_")]
            self._random.shuffle(upsets)
            for upset in upsets:
                for submit in self._random.sample(submissions, 2):
                    submit()
                time.sleep(self._random.uniform(0.1, 0.8))
                upset()
                self._undo(time.monotonic())
        self._undo(float("inf"))
        time.sleep(3)

    def _later(self, undo):
        self._to_undo.append((time.monotonic() + self._random.uniform(2, 9), undo))

    def _undo(self, now):
        for entry in [entry for entry in self._to_undo if entry[0] <= now]:
            self._to_undo.remove(entry)
            entry[1]()

    def _try(self, *command, user="root"):
        """A job may have ended meanwhile, so a refusal is no fault."""
        return self._lab.run("sh", "-c", '"$@" 2>/dev/null; true', "sh", *command, user=user).strip()

    def drain(self):
        def is_empty():
            for user in USERS:
                self._try("scancel", "--user", user)
            return not self._lab.run("squeue", "-h")

        until(is_empty, 120)

    # Submissions

    def _submit(self, *options, script=None):
        choose = self._random.choice
        user, script = choose(USERS), script or choose(SCRIPTS)
        usual = ["--parsable", "-J", choose(NAMES), "-o", choose(["/dev/null"] * 19 + ["/no/such/out"])]
        usual += choose([[]] * 7 + [["--no-requeue"], ["--no-requeue"], ["--hold"]])
        job_id = self._try("sbatch", *usual, *options, "--wrap", script, user=user)
        if job_id:
            self._recent = [*self._recent[-7:], (job_id, user)]
        return job_id, user

    def _job(self, *options, script=None):
        job_id, _ = self._submit(*options, script=script)
        self.submitted.update([job_id] if job_id else [])
        return job_id

    def _array(self, script=None):
        size, throttle = self._random.randint(2, 24), self._random.choice(["", "%1", "%2", "%5"])
        job_id, user = self._submit(f"--array=1-{size}{throttle}", script=script)
        if job_id:
            self.submitted.update(f"{job_id}_{task}" for task in range(1, size + 1))
            self._arrays = [*self._arrays[-3:], (job_id, user, size)]

    def _heterogeneous(self):
        job_id, _ = self._submit("-n1", ":", "-n2")
        self.submitted.update([job_id, str(int(job_id) + 1)] if job_id else [])

    def _dependent(self):
        kind, kill = (
            self._random.choice(["afterok", "afternotok", "afterany"]),
            self._random.choice(["yes", "no"]),
        )
        self._job(f"--dependency={kind}:{self._some_job()[0]}", f"--kill-on-invalid-dep={kill}")

    def _some_job(self):
        if not self._recent:
            self._job()
        return self._random.choice(self._recent)

    def _some_array(self):
        if not self._arrays:
            self._array()
        return self._random.choice(self._arrays)

    def _some_running(self):
        """A job's id and its node. New jobs are given a moment to start, so that there is one."""
        self._array(script="sleep 8")
        time.sleep(1.2)
        running = sorted(self._try("squeue", "-h", "-t", "running", "-o", "%i %N").splitlines())
        position = self._random.random()  # drawn in any case, so that later draws do not depend on timing
        return running[int(position * len(running))].split() if running else ("0", "node01")

    # What users and operators do

    def _upset_cancel_by_id(self):
        job_id, user = self._some_job()
        self._try("scancel", job_id, user=self._random.choice([user, "olga"]))

    def _upset_cancel_a_task(self):
        job_id, user, size = self._some_array()
        self._try("scancel", f"{job_id}_{self._random.randint(1, size)}", user=user)

    def _upset_cancel_a_range(self):
        job_id, user, size = self._some_array()
        first = self._random.randint(1, size)
        self._try("scancel", f"{job_id}_[{first}-{self._random.randint(first, size)}]", user=user)

    def _upset_cancel_by_name(self):
        self._try("scancel", "--name", self._random.choice(NAMES))

    def _upset_cancel_by_user(self):
        user = self._random.choice(USERS)
        self._try("scancel", "--user", user, user=user)

    def _upset_cancel_by_state(self):
        state, user = self._random.choice(["PENDING", "RUNNING"]), self._random.choice(USERS)
        self._try("scancel", "--state", state, "--user", user)

    def _upset_cancel_by_partition(self):
        self._job("-p", "urgent", script="sleep 20")
        self._try("scancel", "--partition", "urgent")

    def _upset_signal(self):
        self._try(
            "scancel", "--batch", "--signal", self._random.choice(["TERM", "USR1"]), self._some_running()[0]
        )

    def _upset_hold(self):
        job_id, _ = self._some_job()
        self._try("scontrol", "hold", job_id)
        self._later(lambda: self._try("scontrol", "release", job_id))

    def _upset_requeue(self):
        job_id, _ = self._some_running()
        self._try("scontrol", "requeue", self._random.choice([job_id, job_id.partition("_")[0]]))

    def _upset_requeue_and_hold(self):
        job_id, _ = self._some_running()
        self._try("scontrol", "requeuehold", job_id)
        self._later(lambda: self._try("scontrol", "release", job_id))

    def _upset_requeue_and_cancel(self):
        """The job is slow to die, so that it is cancelled before Slurm has finished requeueing it."""
        if job_id := self._job("-p", "urgent", script="trap '' TERM; sleep 20"):
            time.sleep(1.2)
            self._try("scontrol", "requeue", job_id)
            self._try("scancel", job_id)

    def _upset_fold_a_task(self):
        """squeue prints a waiting task apart from its array only while their reasons differ."""
        job_id, _ = self._submit("--array=1-6", "--hold", script="true")
        if job_id:
            self.submitted.update(f"{job_id}_{task}" for task in range(1, 7))
            self._try("scontrol", "hold", f"{job_id}_2")
            self._later(lambda: self._try("scontrol", "uhold", f"{job_id}_2"))

    def _upset_requeue_itself(self):
        self._job(
            script='[ "${SLURM_RESTART_COUNT:-0}" -ge 2 ] || { scontrol requeue $SLURM_JOB_ID; sleep 9; }'
        )

    def _upset_suspend(self):
        job_id, _ = self._some_running()
        self._try("scontrol", "suspend", job_id)
        self._later(lambda: self._try("scontrol", "resume", job_id))

    def _upset_preempt(self):
        self._job("-p", "urgent", "-w", self._some_running()[1], "-c", "32", script="sleep 1")

    def _upset_fail_a_node(self):
        node = f"nodename={self._some_running()[1]}"
        self._try("scontrol", "update", node, "state=down", "reason=test")
        self._later(lambda: self._try("scontrol", "update", node, "state=resume"))

    # Restarts

    def _upset_restart_the_controller(self):
        self._lab.stop("ctld")
        time.sleep(self._random.uniform(0, 2))
        self._lab.start("ctld")
        until(lambda: "UP" in self._try("scontrol", "ping"), 60)

    def _upset_restart_a_node(self):
        """Jobs that are sent to it meanwhile are requeued at launch."""
        self._undo(float("inf"))
        node = self._random.choice(["node01", "node02", "node03"])
        self._lab.stop(node)
        self._job("-w", node)
        self._later(lambda: self._lab.start(node))

    def _upset_restart_accounting(self):
        self._undo(float("inf"))  # an earlier round may have left it stopped
        self._lab.stop("dbd")
        self._later(lambda: self._lab.start("dbd"))

    def _upset_restart_jobtail(self):
        self._undo(float("inf"))
        is_crash = self._random.random() < 0.5
        for daemon in self._daemons:
            daemon.crash() if is_crash else daemon.stop()
        self._later(lambda: [daemon.start() for daemon in self._daemons])

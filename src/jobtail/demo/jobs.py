"""The jobs of the demo's made-up cluster: one for each cause, and some that wait."""

from msgspec import Struct

NEVER = 99


class DemoJob(Struct, frozen=True):
    """Times are minutes into the hour that the demo shows."""

    id: int
    name: str
    user: str
    submitted: int
    started: int = NEVER
    ended: int = NEVER
    outcome: str = "COMPLETED 0:0"
    node: str | None = None  # by default, one that few of the others use
    limit: int = 120
    gpus: int = 0
    used_gb: float = 11.5  # of 32
    tasks: str | None = None  # of the array ARRAY_ID
    needs: int | None = None  # the job that must complete first
    cancelled_by: str | None = None
    step_exit: int = 0
    requeued: int = NEVER  # when its first attempt ended; it then waits for the rest of the hour
    log: str = "Working\n"


ARRAY_ID = 7105
_TRACEBACK = """\
Reading 3 samples
Traceback (most recent call last):
  File "preprocess.py", line 41, in <module>
    table = pandas.read_csv(path)
FileNotFoundError: [Errno 2] No such file or directory: 'data/sample-3.csv'
"""
_KILLED = "Loading the reads\nslurmstepd: error: Detected 1 oom-kill event(s)\n"
_LATE = "Step 9,100 of 10,000\nslurmstepd: error: *** JOB CANCELLED DUE TO TIME LIMIT ***\n"

JOBS = (
    DemoJob(7101, "assemble-genome", "alice", 0, 4, 47),
    DemoJob(7102, "train-resnet", "bob", 0, 18, gpus=4, node="gpu01"),
    DemoJob(7103, "preprocess", "carol", 2, 8, 26, "FAILED 1:0", log=_TRACEBACK),
    DemoJob(7104, "plot-results", "carol", 2, needs=7103),
    DemoJob(7106, "sweep", "alice", 9, 21, 41, tasks="1"),
    DemoJob(7107, "sweep", "alice", 9, 33, 55, "OUT_OF_MEMORY 0:125", used_gb=31.8, tasks="2", log=_KILLED),
    DemoJob(ARRAY_ID, "sweep", "alice", 9, tasks="3-40"),
    DemoJob(7108, "write-report", "carol", 9, needs=7104),
    DemoJob(7110, "simulate", "bob", 9, 10, 27, limit=20),
    DemoJob(7111, "simulate", "bob", 9, 10, 29, limit=20),
    DemoJob(7112, "simulate", "bob", 30, 31, 51, "TIMEOUT 0:15", limit=20, log=_LATE),
    DemoJob(7113, "align", "alice", 30, 31, 44, "OUT_OF_MEMORY 0:125", used_gb=31.9, log=_KILLED),
    DemoJob(7114, "blast", "carol", 30, 31, 32, "FAILED 127:0", log="line 7: blastn: command not found\n"),
    DemoJob(7115, "fit", "bob", 30, 31, 32, "FAILED 126:0", log="line 4: ./fit: Permission denied\n"),
    DemoJob(7116, "solver", "alice", 30, 31, 40, "FAILED 139:0", log="line 9: Segmentation fault ./solver\n"),
    DemoJob(7117, "mesh", "bob", 30, 31, 31, "FAILED 0:53", used_gb=0),
    DemoJob(7118, "pipeline", "carol", 30, 31, 45, step_exit=3, log="srun: error: task 0: Exited with 3\n"),
    DemoJob(7119, "climate", "alice", 30, 31, 50, "NODE_FAIL 0:0", node="node07"),
    DemoJob(7120, "render", "bob", 30, 33, 50, "NODE_FAIL 0:0", node="node07"),
    DemoJob(7121, "scavenge", "carol", 30, 31, 46, "PREEMPTED 0:0"),
    DemoJob(7122, "forecast", "bob", 30, NEVER, 45, "DEADLINE 1:0"),
    DemoJob(7123, "summarise", "carol", 30, NEVER, 32, "CANCELLED 0:0", needs=7114),
    DemoJob(7124, "wrong-input", "alice", 30, 31, 38, "CANCELLED 0:15", cancelled_by="alice"),
    DemoJob(7125, "disk-hog", "bob", 30, 31, 42, "CANCELLED 0:15", cancelled_by="root"),
    DemoJob(7126, "notebook", "carol", 30, 31, 57, "CANCELLED 0:15"),
    DemoJob(7127, "checkpointed", "alice", 30, 31, requeued=52),
)

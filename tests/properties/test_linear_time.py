"""Ten times the input costs about ten times the work.

Work is counted, not timed: the calls made, and the bytes allocated between calls, which shows copying.
Neither count sees inside a regular expression. Those get runs so long that backtracking takes billions of
steps, and an alarm on CPU time ends a test that would hang.
"""

import cProfile
import gc
import json
import pstats
import signal
import sys
import tracemalloc

import pytest

from jobtail.formats.job_log.classifier import classify
from tests.support import story
from tests.support.replaying import Bench, replay
from tests.support.slurm import J, dump, node

SQUEUE = "             JOBID PARTITION     NAME     USER ST       TIME  NODES NODELIST(REASON)\n"
SACCT = "JobID|JobName|State|ExitCode\n"
RULED = "JobID           JobName      State \n------------ ---------- ---------- \n"
SINFO = "PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST\n"
QUEUE_ROW = "{0:>18}     batch      fit      ann  R       0:30      1 cn01\n"


def times(count, line):
    return "".join(line.format(number) for number in range(1, count + 1))


def document(key, count, member):
    return json.dumps({key: [member(number) for number in range(1, count + 1)]}, indent=2) + "\n"


SHAPES = {
    "scontrol jobs": lambda n: dump(0, *map(J, range(1, n + 1))),
    "lines of one record": lambda n: J(1).text().rstrip() + "\n" + times(n, "   Key{}=" + "x" * 200 + "\n"),
    "lines of a script": lambda n: J(1).text().replace("WorkDir", f"SubmitLine={times(n, 'run {}')}WorkDir"),
    "scontrol nodes": lambda n: "".join(node(f"n{number}", "IDLE") for number in range(n)),
    "squeue rows": lambda n: SQUEUE + times(n, QUEUE_ROW),
    "squeue tasks": lambda n: SQUEUE + times(n, QUEUE_ROW.replace("{0:>18}", "7_{}")),
    "strided tasks out of order": lambda n: (
        SQUEUE
        + QUEUE_ROW.format(f"7_[0-{3 * n}:3]").replace(" R ", "PD ")
        + "".join(QUEUE_ROW.format(f"7_{3 * (number * 37 % n)}") for number in range(n))
    ),
    "squeue tables": lambda n: times(n, "174108{0:04}\n" + SQUEUE + QUEUE_ROW),
    "logged rows": lambda n: "Mar 04 10:00:00 JOBID ST\n" + times(n, "Mar 04 10:00:00 {} R\n"),
    "sacct jobs": lambda n: RULED + times(n, "{0:<12}        fit     FAILED \n"),
    "sacct steps": lambda n: SACCT + "1|a|FAILED|1:0\n" + times(n, "1.{}|a|FAILED|1:0\n"),
    "sacct attempts": lambda n: SACCT + times(n, "1|a|PREEMPTED|0:0\n"),
    "bars in a name": lambda n: f"{SACCT}1|{'a|' * 20 * n}|FAILED|1:0\n",
    "sinfo rows": lambda n: SINFO + times(n, "batch        up   infinite      2   idle n{}x[1-2]\n"),
    "seff reports": lambda n: times(n, "Job ID: {}\nCluster: c\nState: RUNNING\nCores: 1\n"),
    "queue JSON": lambda n: document("jobs", n, lambda i: {"job_id": i, "job_state": "RUNNING"}),
    "sacct JSON": lambda n: document("jobs", n, lambda i: {"job_id": i, "state": {"current": "FAILED"}}),
    "node JSON": lambda n: document("nodes", n, lambda i: {"name": f"n{i}", "state": "idle"}),
    "MAQAO threads": lambda n: (
        f"Software Topology\n►Node a\t1\t{n}\t2\n►Process 9\t{n}\t2\n" + times(n, "○Thread {}\t2\n")
    ),
}


def work(text):
    """The calls and the bytes that replaying a text takes, as it arrives in small pieces."""
    bench, data, calls, allocated, held = Bench(), text.encode(), 0, 0, 0
    feed = bench.feed()

    def count(*_):
        nonlocal calls, allocated, held
        now, peak = tracemalloc.get_traced_memory()
        calls, allocated, held = calls + 1, allocated + peak - held, now
        tracemalloc.reset_peak()

    gc.collect()
    tracemalloc.start()
    sys.setprofile(count)
    try:
        for start in range(0, len(data), 512):
            feed.feed(data[start : start + 512])
        feed.finish(ends_snapshot=True)
    finally:
        sys.setprofile(None)
        tracemalloc.stop()
    assert feed.records
    assert not bench.problems
    return calls, allocated


@pytest.mark.parametrize("shape", SHAPES)
def test_ten_times_the_input(shape):
    make = SHAPES[shape]
    replay(make(100))  # fills the caches, and imports what is loaded late
    # Differences leave out the fixed cost, which would hide growth.
    for least, small, large in zip(*(work(make(size)) for size in (2, 12, 102)), strict=True):
        assert large - least <= 15 * (small - least) + least // 10


RUNS = [*' 1a([<"\\|,=@\t&>-', "<a ", "1,", "1-", "1:", "a ", "A ", " Name=", " UserId=a(", "1.00"]
PLACES = [
    "{}",
    "JobId=1 JobName={}",
    "JobId=1 JobState=RUNNING Contiguous=0 NodeList={0} Gres={0} TRES={0} Reason={0} RunTime={0} StdOut={0}",
    "JobId=1 ArrayJobId=1 ArrayTaskId={} JobState=PENDING",
    "NodeName=n State=DOWN Gres={0} Reason={0}",
    "<html>{0}\n<td><b>{0}\n<td><b>port</b>\n<td>{0}",
    "| project | {0} |\nproject {0}",
    '[{{"type":"wq_master","port":1,"project":"{0}","categories":"{0}"}}]',
    "Software Topology\nRun Command:{0}\n►Node {0}\n►Process 1+{0}\n○Thread {0}",
    "Software Topology\nObserved ThreadsTime(s)(s){0}\n►Node a+111.00\n►Process 1+11.00\n○Thread {0}",
    SQUEUE + "{0}\n1_[{0} batch {0} ann R 0:30 1 {0}\n1 batch a ann R 0:30 1 {0}",
    "JOBID|ST|START_TIME|NODELIST|TRES_ALLOC\n1|R|{0}\t!|n|a\n2|R|N/A|{0}|a\n3|R|N/A|n|a{0}",
    "JobID|JobName|State|Start|TRESUsageInTot\n1|{0}|FAILED||\n1.0|a|FAILED||a{0}\n2|a|FAILED|{0}|",
    SINFO + "batch up infinite 1 idle n{0}\nbatch up infinite 1 idle n[{0}]",
    "Job ID: 1\nCluster: {0}\nState: FAILED\nCPU Efficiency: {0}\nMemory Utilized: {0}",
]


@pytest.fixture
def restart_alarm():
    previous = signal.signal(signal.SIGVTALRM, lambda *_: pytest.fail("a regular expression backtracks"))
    yield lambda: signal.setitimer(signal.ITIMER_VIRTUAL, 5)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, previous)


@pytest.mark.parametrize("run", RUNS)
def test_long_runs_of_one_thing(run, restart_alarm):
    text = run * (100_000 // len(run))
    queue = dump(0, J(1), J(2), J(3, name=text, comment=text, account=text, tres=text), J(4))
    for capture in (*(place.format(text) for place in PLACES), queue):
        restart_alarm()
        assert story(replay(f"{capture}\n\n{dump(1, J(7))}"))[-1] == "7 >RUNNING"


LOG_SHAPES = {
    "errors": "ERROR: step {} failed\n",
    "chained exceptions": (
        "Traceback (most recent call last):\n  File a, in <module>\nKeyError: {}\n\n"
        "During handling of the above exception, another exception occurred:\n\n"
    ),
    "ranks": "[rank{0}]: Traceback (most recent call last):\n[rank{0}]: OSError: no\n",
    "endings": "Segmentation fault\n*** JOB {} ON n1 CANCELLED AT 10:00 ***\n",
    "retries": "Segmentation fault\nERROR: no {}, retrying\n",
    "headers": "Error in f({}) :\n",
    "echoes": "srun: error: n{}: task 0: Killed\nValueError: x\n",
}


@pytest.mark.parametrize("shape", LOG_SHAPES)
def test_ten_times_the_log(shape):
    def calls(size):
        lines, profile = times(size, LOG_SHAPES[shape]).split("\n"), cProfile.Profile()
        assert profile.runcall(classify, lines, True)
        return pstats.Stats(profile).total_calls

    calls(3)  # compiles the rules
    assert calls(300) <= 12 * calls(30)


@pytest.mark.parametrize(
    "run", [*RUNS, "error: ", "a: ", "/", "\x1b[", "\r", "not found ", "'a' ", "1%|", "a - "]
)
def test_long_runs_in_a_log(run, restart_alarm):
    restart_alarm()
    text = run * (100_000 // len(run))
    starts = ("", "ERROR: ", "a.sh: line 1: ", "OSError: cannot open file ", "srun: error: ")
    lines = [line for start in starts for line in (start + text, start + text[:700] + " error")]
    assert classify([*lines, *["at work"] * 5, "Segmentation fault"]).finding == "crash"

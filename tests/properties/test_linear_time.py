"""Work that grows with the square of a line would take hours over these."""

import pytest

from tests.support import story
from tests.support.replaying import replay
from tests.support.slurm import J, dump

SIZE = 300_000
RUNS = [
    " ",
    "1",
    "a",
    "(",
    "[",
    "<",
    "<a ",
    '"',
    "\\",
    "|",
    ",",
    "=",
    "1,",
    "1-",
    " Name=",
    " UserId=a(",
    "@",
    "\t",
    "1:",
    "&",
]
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
]


@pytest.mark.parametrize("run", RUNS)
def test_long_runs_of_one_thing(run):
    text = run * (SIZE // len(run))
    queue = dump(0, J(1), J(2), J(3, name=text, comment=text, account=text, tres=text), J(4))
    for capture in (*(place.format(text) for place in PLACES), queue):
        assert story(replay(f"{capture}\n\n{dump(1, J(7))}"))[-1] == "7 >RUNNING"

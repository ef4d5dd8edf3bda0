"""Commands with no daemon, and `run --once`, as ordinary users of a real Slurm that hides others' jobs."""

import sys
import time

import pytest

from tests.labs.slurm import SlurmLab
from tests.support import require, until
from tests.support.commands import json_lines

SETTINGS = "MinJobAge=2\nPrivateData=jobs\nMessageTimeout=2\nAccountingStorageEnforce=limits"
# Stands before each of Slurm's clients, and notes what it is asked.
RECORDER = '#!/bin/sh\necho "${0##*/} $*" >>~/calls\nexec "/usr/bin/${0##*/}" "$@"\n'


class Shell:
    """A user's. Its temporary files go into their home folder, so that whatever is left behind shows."""

    def __init__(self, lab, user):
        self._lab, self._user, self._home = lab, user, lab.folder / "home" / user
        (self._home / "bin").mkdir()
        for name in ("squeue", "sacct", "scontrol"):
            (self._home / "bin" / name).write_text(RECORDER)
            (self._home / "bin" / name).chmod(0o755)
        self._lab.run("mkdir", "tmp", user=user)

    def run(self, line):
        """Its exit status and its output."""
        jobtail = f'jobtail() {{ {sys.executable} -m jobtail "$@"; }}'
        script = f"{jobtail}; export PATH=~/bin:$PATH TMPDIR=~/tmp; : >calls; ({line}) 2>&1; echo $?"
        output, _, status = self._lab.run("bash", "-c", script, user=self._user).rstrip().rpartition("\n")
        return int(status), output

    def rows(self, line):
        return json_lines(self.run(f"{line} --json 2>/dev/null")[1])

    def calls(self, program):
        lines = (self._home / "calls").read_text().splitlines()
        return [line for line in lines if line.startswith(program) and line != "sacct --version"]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    require(users=True)
    with SlurmLab(tmp_path_factory.mktemp("slurm") / "lab", SETTINGS) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def alice(lab):
    return Shell(lab, "alice")


@pytest.fixture(scope="module")
def ids(lab, alice):
    failed = lab.submit("echo out of luck; exit 3", "--job-name=train")
    doomed = lab.submit("true", f"--dependency=afterok:{failed}")
    found = {
        "failed": failed,
        "doomed": doomed,
        "behind": lab.submit("true", f"--dependency=afterok:{doomed}"),
    }
    found["bob's"] = lab.submit("true", "--hold", "--job-name=secret", user="bob")
    found["array"] = lab.submit("sleep 1", "--array=1-3")
    assert alice.run(f"jobtail wait {found['array']}")[0] == 0
    assert len(alice.calls("squeue")) < 6
    until(lambda: failed not in lab.run("squeue", "-h", "-t", "all", "-o", "%A").split())
    return found


def test_why_needs_no_argument_and_leaves_nothing_behind(alice, ids):
    files = "find . ! -name 'slurm-*.out' | sort"
    before = alice.run(files)
    status, said = alice.run("jobtail why")
    assert status == 0 and f"Job {ids['failed']} (train, alice) failed" in said and "out of luck" in said
    assert all("--user=alice" in call or "--jobs=" in call for call in alice.calls(("squeue", "sacct")))
    assert alice.run(files) == before


def test_one_job_is_asked_for_by_its_id_alone(alice, ids):
    assert alice.rows(f"jobtail why {ids['failed']}")[0]["exit_code"] == "3:0"
    assert all(call.endswith(f" --jobs={ids['failed']}") for call in alice.calls(("squeue", "sacct")))


def test_a_name_and_a_chain_reach_jobs_that_have_left_the_queue(alice, ids):
    named, behind = alice.rows(f"jobtail why train {ids['behind']}")
    assert named["job_id"] == ids["failed"]
    assert f"Job {ids['failed']} failed with exit code 3" in behind["explanation"]
    assert alice.run(f"jobtail wait {ids['behind']}")[0] == 1


def test_lists_hold_what_slurm_shows(alice, ids):
    assert [row["job_id"] for row in alice.rows("jobtail jobs")] == [
        job_id for name, job_id in ids.items() if name != "bob's"
    ]
    assert [(row["attempts"], row["unsuccessful"]) for row in alice.rows("jobtail report")] == [(4, 1)]
    assert sum(row["attempts"] for row in alice.rows("jobtail nodes --state idle")) == 4
    status, said = alice.run("jobtail why " + ids["bob's"])
    assert status == 1 and "secret" not in said


def test_a_list_says_that_others_jobs_are_hidden(lab, alice, ids):
    for line in ("jobs", "report --user bob"):
        assert "PrivateData hides other users' jobs" in alice.run(f"jobtail {line}")[1]
    assert "PrivateData" not in alice.run("jobtail jobs --me")[1]
    status, said = Shell(lab, "olga").run("jobtail jobs")
    assert status == 0 and "secret" in said and "PrivateData" not in said


def test_an_earlier_time_has_its_jobs_and_its_outages(lab, alice, ids):
    job = lab.submit("sleep 600", "--nodelist=node02")
    until(lambda: lab.state(job) == "RUNNING")
    began = int(time.time())
    lab.run("scontrol", "update", "node=node03", "state=drain", "reason=bad fan", user="root")
    then = int(time.time())
    until(lambda: time.time() > then + 2)
    lab.run("sh", "-c", f"scontrol requeuehold {job}; scontrol update node=node03 state=resume", user="root")
    until(lambda: "REQUEUED" in lab.run("sacct", "-XDnj", job))
    rows = alice.rows(f"jobtail jobs --node node02 --at {then}")
    assert [(row["job_id"], row["state"]) for row in rows] == [(job, "RUNNING")]
    (row,) = alice.rows(f"jobtail report --node node02 --since {began} --until {began + 1}")
    assert (row["attempts"], row["cpu_seconds"]) == (0, 1)  # its attempt ended after that period
    rows = alice.rows(f"jobtail nodes --unavailable --at {then}")
    assert [(row["name"], row["reason"]) for row in rows] == [("node03", "bad fan")]


def test_a_wait_names_the_limit_that_an_account_inherits_and_its_advice_works(lab, alice, ids):
    add = "sacctmgr -i add account optics MaxWall=5; sacctmgr -i add account lasers parent=optics"
    lab.run("sh", "-ec", f"{add}; sacctmgr -i add user alice account=lasers", user="root")
    until(lambda: "lasers" in lab.run("scontrol", "show", "assoc_mgr", "users=alice", "flags=assoc"))
    job = lab.submit("sleep 600", "--account=lasers", "--time=60")
    until(lambda: "AssocMaxWall" in lab.run("squeue", "-h", "-o", "%r", "-j", job))
    said = alice.run(f"jobtail why {job}")[1]
    assert "account optics limits run time to 0:05:00" in said
    assert alice.run(said.split("`")[1])[0] == 0
    until(lambda: lab.state(job) == "RUNNING")


def test_the_line_that_init_gives_cron_tells_each_change_once(lab, alice, ids):
    (line,) = [line for line in alice.run("jobtail init")[1].splitlines() if line.startswith("*/5")]
    cron = "env -i HOME=$HOME " + line.split(maxsplit=5)[5]
    rule = '[[notify]]\ncommand = ["sh", "-c", "cat >>~/told"]'
    assert alice.run(f"cat >>.config/jobtail/config.toml <<'END'\n{rule}\nEND\n{cron}")[0] == 0
    lab.run("scancel", ids["doomed"], user="root")
    until(lambda: "CANCELLED" in lab.run("sacct", "-Xnj", ids["doomed"]))
    assert alice.run(f"{cron} && {cron}") == (0, "")
    ends = [(event["job_id"], event["to"]) for event in alice.rows("jobtail events --state CANCELLED")]
    assert ends == [(ids["doomed"], "CANCELLED")]
    assert alice.run('grep -o \'"to":"CANCELLED"\' told | wc -l') == (0, "1")


def test_what_is_down_is_said_and_the_rest_still_answers(lab, alice, ids):
    no_store = "XDG_STATE_HOME=/nowhere jobtail"
    lab.stop("dbd")
    status, said = alice.run(f"{no_store} why {ids['failed']}")
    assert status == 1 and "accounting does not answer" in said
    status, said = alice.run(f"jobtail why {ids['failed']}")
    assert status == 0 and "The daemon is not running" in said  # the store of `run --once` has it
    assert ids["failed"] in [row["job_id"] for row in alice.rows("jobtail jobs")]
    lab.start("dbd")
    lab.stop("ctld")
    status, said = alice.run(f"{no_store} why {ids['failed']}")
    assert status == 0 and "controller does not answer" in said and "exit code 3" in said

"""A real cluster with no accounting, whose completion log gives the ends that no poll sees."""

from tests.labs.slurm import SlurmLab
from tests.support import of_kind, story, until
from tests.support.process import RunningDaemon

SETTINGS = "MinJobAge=2\nJobCompType=jobcomp/filetxt\nJobCompLoc=/run/lab/log/jobcomp.log"
CONFIG = """
[[source]]
kind = "squeue"
interval = "500ms"
[[source]]
kind = "file"
path = "lab/log/jobcomp.log"
"""


def test_each_end_is_told_once_and_no_job_vanishes(tmp_path):
    with SlurmLab(tmp_path / "lab", SETTINGS, accounting=False) as lab:
        waits = "until [ -e {} ]; do sleep 0.1; done; exit {}".format
        lab.submit(waits("first", 2))
        unseen = lab.submit(waits("second", 3), "--cpus-per-task=2")
        array = lab.submit(waits("second", "$SLURM_ARRAY_TASK_ID"), "--array=0-1")
        with RunningDaemon(tmp_path, CONFIG, lab.path) as daemon:
            until(
                lambda: (
                    sum(e["count"] for e in of_kind(daemon.events(), "job_state_changed", to="RUNNING")) == 4
                ),
                60,
            )
            lab.run("touch", "first")
            until(lambda: of_kind(daemon.events(), "job_state_changed", to="FAILED"), 60)
            daemon.stop()
            before = len(daemon.events())
            lab.run("touch", "second")
            brief = lab.submit("exit 4")
            until(lambda: not lab.run("squeue", "-h", "-t", "all"), 60)
            daemon.start()
            polled = daemon.started().total("jobtail_source_last_data")
            until(lambda: daemon.total("jobtail_source_last_data") >= polled + 4, 60)
            events = [event for event in daemon.events() if "job_id" in event]
            later = [event for event in daemon.events()[before:] if "job_id" in event]
    assert {event["cluster"] for event in events} == {"lab"}
    assert sorted(story(later)) == [
        f"{unseen} RUNNING>FAILED",
        f"{array}_0 RUNNING>COMPLETED",
        f"{array}_1 RUNNING>FAILED",
        f"{brief} >FAILED",
    ]
    failures = of_kind(events, "job_state_changed", to="FAILED")
    assert sorted(event["exit_code"] for event in failures) == ["1:0", "2:0", "3:0", "4:0"]

"""Catalog records for tests."""

import json

from tests.support.slurm import T0

_ZEROS = """tasks_waiting tasks_running tasks_on_workers tasks_done tasks_dispatched tasks_failed
tasks_cancelled tasks_exhausted_attempts workers_connected workers_joined workers_removed workers_released
workers_idled_out workers_fast_aborted workers_lost time_send time_receive time_status_msgs time_internal
time_application time_workers_execute"""


def status(minute, started=T0, **figures):
    """The record that a manager sends `minute` minutes after T0."""
    now = T0 + int(minute * 60)
    return {
        **dict.fromkeys(_ZEROS.split(), 0),
        "type": "wq_master",
        "project": "demo",
        "owner": "alice",
        "name": "login1",
        "address": "127.0.0.1",
        "port": 9123,
        "starttime": started,
        "lastheardfrom": now,
        "workers_able": 1,
        "time_when_started": started * 10**6,
        "time_polling": (now - started) * 10**6,
        **figures,
    }


def listing(*records):
    return "[\n" + ",\n".join(json.dumps(record, separators=(",", ":")) for record in records) + "\n]\n"


def category(name="default", waiting=0, running=0, done=0, failed=0):
    """An entry in the reply to `-A -l`."""
    counts = {"waiting": waiting, "running": running, "on_workers": running, "done": done, "failed": failed}
    return {"category": name, **{f"tasks_{state}": count for state, count in counts.items()}}


def worker(number, tasks):
    """An entry in the reply to `-W -l`."""
    where = {"hostname": f"node{number}", "address_port": f"192.0.2.{number}:4000", "start_time": T0 * 10**6}
    return where | {"total_tasks_running": tasks, "cores_total": 4, "cores_inuse": tasks}


def status_tool(scheduler, record, program="work_queue_status"):
    """A stand-in for an idle manager and a catalog that lists it. Gives the file that has each query."""
    asked = scheduler.folder / "queries"
    scheduler.script(
        program,
        f"""case " $* " in
        *" -A "*) echo categories >>{asked}; echo '[]';;
        *" -W "*) echo workers >>{asked}; echo '[]';;
        *" -C "*) echo '{listing(record)}';;
        *) echo full >>{asked}; echo '{listing(record)}';;
        esac""",
    )
    return asked

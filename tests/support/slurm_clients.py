"""What the stand-ins for squeue, scontrol and sacct print. They obey the real ones' arguments."""

import json
import os
import pickle
import sys
import time

from slurm import J

_STATES = {
    "CA": "CANCELLED", "CD": "COMPLETED", "F": "FAILED", "TO": "TIMEOUT", "NF": "NODE_FAIL",
    "PR": "PREEMPTED", "OOM": "OUT_OF_MEMORY", "DL": "DEADLINE", "BF": "BOOT_FAIL", "RQ": "REQUEUED",
    "R": "RUNNING",
}  # fmt: skip


def main(program, folder):
    with open(f"{folder}/calls", "a") as calls:
        print(os.path.basename(sys.argv[0]), *sys.argv[1:], file=calls)
    with open(f"{folder}/site", "rb") as file:
        site = pickle.load(file)
    options = dict(word.partition("=")[::2] for word in sys.argv[1:])
    sys.stdout.write({"squeue": squeue, "scontrol": scontrol, "sacct": sacct}[program](site, options))


def _mark():
    return os.environ["SLURM_TIME_FORMAT"].removeprefix("%s")


def _queue(site, program):
    """A federation that shows its siblings' jobs by default."""
    cluster = os.environ.get("SLURM_CLUSTERS") or (os.environ.get(f"{program}_LOCAL") and "lab")
    return [J(**fields) for fields in site["queue"] if cluster in (None, fields["cluster"])]


def _users(site, options):
    """Those asked for, and the unknown ones among them."""
    users = options["--user"].split(",") if "--user" in options else []
    return users, [user for user in users if user in site.get("unknown_users", ())]


def squeue(site, options):
    users, unknown = _users(site, options)
    for user in unknown:
        print(f"squeue: error: Invalid user: {user}\n", file=sys.stderr)
    jobs = [job for job in _queue(site, "SQUEUE") if not users or job.user in set(users) - set(unknown)]
    if "--jobs" in options:
        jobs = [job for job in jobs if _is_named(job, set(options["--jobs"].split(",")))]
        if not jobs and "," not in options["--jobs"]:
            sys.exit("slurm_load_jobs error: Invalid job id specified")
    if options.get("--states") == "PD":
        jobs = [job for job in jobs if job.state == "PENDING"]
    if options.get("--states") != "all":
        jobs = [job for job in jobs if job.state not in _STATES.values()]
    return "".join(
        job.row(options.get("--Format") or os.environ["SQUEUE_FORMAT2"], int(time.time())) for job in jobs
    )


def scontrol(site, options):
    if "config" in options:
        cluster, private = site.get("cluster", "default"), site.get("private", "none")
        return f"ClusterName             = {cluster}\nPrivateData             = {private}\n" + site.get(
            "config", ""
        )
    if "partition" in options:
        return "No partitions in the system\n"
    if "node" in options:
        return site.get("nodes", "")
    if "licenses" in options:
        return "No licenses configured in Slurm.\n"
    if "reservation" in options or "reservations" in options:
        return "No reservations in the system\n"
    now, details = int(time.time()), "--details" in options
    records = (job.text(now, lambda at: f"{at}{_mark()}", details) for job in _queue(site, "SCONTROL"))
    return "".join(records) or "No jobs in the system\n"


def _moment(text):
    """Slurm reads "now-60" through local wall time, and cannot tell the passes of a repeated hour apart."""
    moment = int(time.time()) - int(text.removeprefix("now-"))
    return moment + 3600 * (os.environ.get("TZ") == "repeated hour")


def _is_named(job, ids):
    array_id, tasks = job.array or (None, None)
    return not ids.isdisjoint((str(job.id), str(array_id), f"{array_id}_{tasks}"))


def _as_json(job):
    """As Slurm 24.11 prints it, with only the members that say which attempt had which status."""
    status = {"set": True, "infinite": False, "number": int(job.code.partition(":")[0])}
    return {
        "job_id": job.id,
        "state": {"current": [job.state.split()[0]]},
        "time": {"submission": job.submit},
        "exit_code": {"status": ["ERROR"], "return_code": status},
    }


def sacct(site, options):
    if "--version" in options:
        return f"slurm {site.get('release', '22.05.8')}\n"
    users, unknown = _users(site, options)
    if unknown:
        sys.exit(f"sacct: error: Invalid user id: {unknown[0]}")
    cluster = options.get("--clusters", "lab")
    jobs = [J(**fields) for fields in site["accounts"] if fields["cluster"] == cluster]
    jobs = [job for job in jobs if not users or job.user in users]
    since = _moment(options["--starttime"]) if "--starttime" in options else 0
    if "--jobs" in options:
        ids = set(options["--jobs"].split(","))
        jobs = [job for job in jobs if _is_named(job, ids) and (job.end or since) >= since]
    else:
        until, states = (
            _moment(options["--endtime"]),
            [_STATES.get(name, name) for name in options["--state"].split(",")],
        )
        if until - since > site.get("widest_window", until):
            sys.exit("sacct: error: Too wide of a date range in query")
        if states == ["RUNNING"]:  # at any time in the window
            jobs = [job for job in jobs if job.start <= until and since <= job.end]
        else:
            jobs = [job for job in jobs if job.state.split()[0] in states and since <= job.end <= until]
    if "--duplicates" not in options:
        jobs = list({job.id: job for job in jobs}.values())
    if "--json" in options:
        return json.dumps({"jobs": list(map(_as_json, jobs))})
    return "".join(
        job.account_rows(options["--format"], _mark(), "--allocations" not in options) for job in jobs
    )

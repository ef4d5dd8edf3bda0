"""Runs a workload under two daemons, and compares each one's attempts with `sacct -D`, row by row.

What still waits at the workload's end is compared with `squeue -r`.
"""

import re
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, closing
from dataclasses import dataclass

from jobtail.model.states import END_STATES, RETRIED
from jobtail.model.tasks import TaskSet
from jobtail.store import StoreReader
from tests.labs.workload import Workload
from tests.support import until
from tests.support.process import RunningDaemon

KINDS = ("squeue", "scontrol")
_SOURCE = '[[source]]\nkind = "{}"\ninterval = "{}s"\naccounting_interval = "3s"\nnode_interval = "10s"\n'
# At the longest, most jobs come and go between two polls.
_INTERVALS = (1, 3, 12)
_REQUEUE = re.compile(r"(?i)(9 of )?requeu(?:ing|e job|e) JobId=(?:(\d+(?:_\d+)?)\b(?!\+)|\d+\+\d+\((\d+)\))")
_REQUEUE_AFTER_END = re.compile(
    r"(?s)(?:9 of running|_job_complete:) JobId=(\d+(?:_\d+)?)\b(?=.*?Requeuing JobId=\1\b)"
)
_LAUNCH = re.compile(
    r"(?:Allocate|Started) JobId=(?:(\d+(?:_\d+)?)(?:\(\d+\))?|\d+\+\d+\((\d+)\)) "
    r"(?:NodeList=|in \S+ on )(\S+)"
)
_SACCT = "JobID,JobIDRaw,DBIndex,State,ExitCode,NodeList,ElapsedRaw,Submit,Start,End"


@dataclass
class Row:
    state: str
    exit_codes: set  # accounting puts a signal on the batch step, where the queue shows it on the job
    node: str | None
    run_time: int
    has_end: bool = True  # without one, no window of time holds it
    start: str = ""
    is_overwritten: bool = False  # its batch step began before it did, so that was an earlier attempt's
    lost_node: str | None = None  # only a poll can know of it

    def agrees_with(self, job):
        node = self.lost_node if self.lost_node and job.node_list else self.node
        lacks_start = node and not self.start  # so its run time is 0, whatever the queue showed
        told = (job.state, job.node_list, 0 if lacks_start else job.run_time_seconds or 0)
        status, signal = map(int, (job.exit_code or "0:0").split(":"))
        printed = f"{status % 128}:{signal}"  # sacct takes 128 off a high exit status
        return told == (self.state, node, self.run_time) and printed in self.exit_codes


def _names(job_id, array_id, tasks):
    return [f"{array_id}_{task}" for task in TaskSet.parse(tasks)] if array_id else [job_id]


def accounted_attempts(lab, submitted):
    """By job or task, oldest first. Only a query by id includes the jobs that were never eligible."""
    ids = ",".join(sorted({name.partition("_")[0] for name in submitted}))
    reply = lab.run("env", "SLURM_BITSTR_LEN=0", "sacct", "-aDnP", "-j", ids, "-o", _SACCT, user="root")
    (lab.folder / "log/sacct.txt").write_text(reply)  # for whoever looks into a difference
    attempts, of_ranges, by_index = defaultdict(list), defaultdict(list), {}
    for line in reply.splitlines():
        name, raw_id, index, state, exit_code, node, elapsed, _, start, end = line.split("|")
        if name.endswith(".batch"):
            by_index[index].exit_codes.add(exit_code)
            by_index[index].is_overwritten |= start < by_index[index].start
        elif "." not in name and index not in by_index:
            row = Row(state.split()[0], {exit_code}, None if "None" in node else node, int(elapsed))
            if (row.state, row.node, end) == ("CANCELLED", None, "Unknown"):
                # 24.11 sends the end of a job that it cancels at submission before the job itself, and so
                # loses it. For a row with no end, Elapsed is the time until now (_cluster_get_jobs).
                row.run_time, row.has_end = 0, False
            row.start = start if row.node and start != "None" else ""
            by_index[index] = row
            array_id, tasks = re.fullmatch(r"(?:(\d+)_\[?([\d,:-]+).*|.*)", name).groups()
            for one in _names(raw_id, array_id, tasks):
                (of_ranges if "[" in name else attempts)[one].append(row)
    # A range's list is written when the array last changed, and can name a task that has started since.
    for name, rows in of_ranges.items():
        attempts.setdefault(name, rows)
    return attempts


@dataclass
class Requeues:
    count: int = 0
    was_cancelled: bool = False  # before the last one was over
    is_unrecorded: bool = False  # its node went down as it was launched, and accounting was not told
    follows_end: bool = False  # one of them was of a job that had just ended


def logged_requeues(lab):
    """What the controller says of each job's requeues."""
    log, requeues = (lab.folder / "log/ctld.log").read_text(errors="replace"), defaultdict(Requeues)
    for cancellation, name, component in _REQUEUE.findall(log):
        requeues[name or component].count += 1
        requeues[name or component].was_cancelled |= bool(cancellation)
    for name in _REQUEUE_AFTER_END.findall(log):
        requeues[name].follows_end = True
    for name in re.findall(r"Registered PENDING JobId=(\d+(?:_\d+)?)\b", log):
        requeues[name].is_unrecorded = True
    return requeues


def add_lost_starts(lab, accounted):
    """A start that is sent as slurmdbd comes back can be lost. The controller's log has its node."""
    launches = defaultdict(list)
    for name, component, node in _LAUNCH.findall((lab.folder / "log/ctld.log").read_text(errors="replace")):
        launches[name or component].append(node)
    for name, rows in accounted.items():
        if len(rows) == len(launches[name]) == 1 and (rows[0].state, rows[0].node) == ("CANCELLED", None):
            rows[0].lost_node = launches[name][0]


def add_revived_arrays(lab, accounted, requeues):
    """A requeue revives the empty record of an array's cancelled tasks, and Slurm runs it as a plain job.

    It writes REQUEUED over those tasks' row. Gives the ids of the plain jobs.
    """
    log = (lab.folder / "log/ctld.log").read_text(errors="replace")
    revived = re.findall(r"Requeuing JobId=(\d+)_\*", log)
    for array_id in revived:
        requeues[array_id].count += 1
    for name, (*_, last) in accounted.items():
        if name.partition("_")[0] in revived and (last.state, last.node) == ("REQUEUED", None):
            last.state = "CANCELLED"
    return accounted.keys() & revived


def stored_attempts(daemon):
    attempts = defaultdict(list)
    with closing(StoreReader.open(daemon.state_dir)) as store:
        for attempt in sorted(store.attempts("1"), key=lambda attempt: attempt.number):
            job, array = attempt.job, attempt.job.array
            for name in _names(job.job_id, array and array.job_id, array and array.tasks):
                attempts[name].append(job)
    return attempts


def told_ends(daemon):
    """How many attempts of each job the events have ended, and the events that say a job vanished."""
    ends, vanished, last_state = Counter(), [], {}
    for event in daemon.events():
        if event["kind"] in ("job_state_changed", "job_requeued", "job_vanished"):
            names = _names(event["job_id"], event.get("array_job_id"), event.get("array_tasks"))
            for name in names:
                if event["kind"] == "job_vanished":
                    vanished.append(name)
                elif event["kind"] == "job_requeued":
                    times = event["count"] // len(names)
                    ends[name] += times - (last_state.get(name) in END_STATES)  # that one has been told of
                else:
                    ends[name] += event["to"] in END_STATES
                last_state[name] = event["to"]
    return ends, vanished


def _is_explained(jobs, rows, requeues):
    """Accounting has no row for waiting tasks that were cancelled, nor for some requeues at launch."""
    jobs = list(jobs)
    is_unfinished = not rows or rows[-1].state in ("REQUEUED", "NODE_FAIL", "PREEMPTED")
    if (
        is_unfinished
        and len(jobs) > len(rows)
        and (jobs[-1].state, jobs[-1].node_list) == ("CANCELLED", None)
    ):
        jobs.pop()
    elif not jobs:
        return False
    if requeues.was_cancelled and len(jobs) > 1 and rows and rows[-1].state == "CANCELLED" and rows[-1].node:
        # The record keeps the requeued attempt's row, so whatever the controller sends of it next, as at a
        # restart, writes CANCELLED over that row (job_signal). jobtail may have read it before.
        ran, cancelled = jobs[-2:]
        if ran.state in RETRIED and ran.node_list == rows[-1].node and cancelled.node_list is None:
            jobs, rows = jobs[:-2], rows[:-1]
    has_spare = requeues.is_unrecorded and len(jobs) > len(rows) > 0 and jobs[-2].state in RETRIED
    if has_spare and rows[-1].node and rows[-1].state == jobs[-1].state == "CANCELLED":
        jobs, rows = jobs[:-2], rows[:-1]  # the cancellation is written over the launched attempt's row
    if requeues.follows_end and len(jobs) == len(rows):
        # A requeue in an end's cleanup writes REQUEUED over that row. jobtail keeps the end that it saw.
        pairs = list(zip(jobs, rows, strict=True))
        pairs = [
            (j, r)
            for j, r in pairs
            if (r.state, r.node, j.state in END_STATES) != ("REQUEUED", j.node_list, True)
        ]
        jobs, rows = [job for job, _ in pairs], [row for _, row in pairs]
    for place, row in enumerate(rows):
        if row.is_overwritten and len(jobs) > len(rows) and jobs[place].state in RETRIED:
            del jobs[place]
    if len(rows) < len(jobs) <= requeues.count + 1:
        jobs = [job for job in jobs if any(row.agrees_with(job) for row in rows) or job.run_time_seconds]
    return len(jobs) == len(rows) and all(map(Row.agrees_with, rows, jobs))


def _knowable(submitted, accounted, seen):
    """Waiting tasks that are cancelled can leave no trace of their numbers, in the queue or in accounting.

    If no poll has seen them by then, nothing names them. An array of which no task is known has one row,
    which looks like a plain job's.
    """
    known = {name for name in submitted if "_" not in name or name in seen or name in accounted}
    known -= {name for name, rows in accounted.items() if not rows[-1].has_end and name not in seen}
    arrays = {name.partition("_")[0] for name in submitted} - {name.partition("_")[0] for name in known}
    return known | {name for name in arrays & accounted.keys() if name not in submitted}


def differences(daemon, submitted, accounted, requeues):
    stored, (ends, vanished) = stored_attempts(daemon), told_ends(daemon)
    submitted = _knowable(submitted, accounted, stored.keys() | ends.keys())
    found = [f"{name} vanished" for name in vanished]
    found += [f"{name} was never submitted" for name in (stored.keys() | ends.keys()) - submitted]
    for name in sorted(submitted):
        jobs, rows = stored[name], accounted.get(name, [])
        if not _is_explained(jobs, rows, requeues[name]):
            told = [(job.state, job.exit_code, job.node_list, job.run_time_seconds) for job in jobs]
            found.append(f"{name}: jobtail has {told}, accounting has {rows}")
        elif ends[name] != len(jobs):
            found.append(f"{name}: {len(jobs)} attempts, but {ends[name]} events ended one")
    counted, total = daemon.total("jobtail_job_attempt_ends_total"), sum(map(len, stored.values()))
    return found + [f"{total} attempts, but the metric counts {counted}"] * (counted != total)


def listed_reasons(lab):
    rows = lab.run("squeue", "-ahr", "-t", "PD", "-o", "%A %F %K %r", user="root").splitlines()
    return {
        job_id if task == "N/A" else f"{array_id}_{task}": reason.replace(" ", "_")
        for job_id, array_id, task, reason in (row.split(" ", 3) for row in rows)
        if reason != "None"
    }


def stored_reasons(daemon):
    with closing(StoreReader.open(daemon.started().state_dir)) as store:
        rows = store.rows("SELECT job_id, array_id, tasks, reason FROM jobs WHERE in_queue")
    return {name: reason for *ids, reason in rows for name in _names(*ids)}


def compare_reasons(lab, daemons, patience):
    """Gives the reasons that were compared, and the differences. One that changes meanwhile is left out."""
    steady, deadline = listed_reasons(lab), time.monotonic() + patience
    while True:
        stored = {kind: stored_reasons(daemon) for kind, daemon in daemons.items()}
        steady = dict(steady.items() & listed_reasons(lab).items())
        found = [
            f"{kind}: {name} waits for {told.get(name)}, but squeue -r says {reason}"
            for kind, told in stored.items()
            for name, reason in steady.items()
            if told.get(name) != reason
        ]
        if not found or time.monotonic() > deadline:
            return Counter(steady.values()), found
        time.sleep(0.5)


@dataclass
class Comparison:
    states: Counter  # of accounting's attempts
    reasons: Counter
    differences: list


def compare(lab, folder, seed, rounds, patience=60):
    """Accounting may lag, so the daemons have `patience` seconds to come to agree with it."""
    with ExitStack() as stack:
        daemons = {}
        for turn, kind in enumerate(KINDS, seed):
            (folder / kind).mkdir(parents=True)
            source = _SOURCE.format(kind, _INTERVALS[turn % len(_INTERVALS)])
            daemons[kind] = stack.enter_context(RunningDaemon(folder / kind, source, lab.path))
            until(lambda kind=kind: daemons[kind].total("jobtail_source_up"))
        workload = Workload(lab, list(daemons.values()), seed)
        workload.run(rounds)
        reasons, wrong_reasons = compare_reasons(lab, daemons, patience)
        workload.drain()
        deadline = time.monotonic() + patience
        while True:
            accounted, requeues = accounted_attempts(lab, workload.submitted), logged_requeues(lab)
            add_lost_starts(lab, accounted)
            submitted = {*workload.submitted, *add_revived_arrays(lab, accounted, requeues)}
            found = [
                f"{kind}: {difference}"
                for kind, daemon in daemons.items()
                for difference in differences(daemon.started(), submitted, accounted, requeues)
            ]
            if not found or time.monotonic() > deadline:
                states = Counter(row.state for rows in accounted.values() for row in rows)
                return Comparison(states, reasons, wrong_reasons + found)
            time.sleep(2)

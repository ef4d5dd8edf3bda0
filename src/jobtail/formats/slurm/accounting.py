"""sacct's account of ended jobs, and sstat's of running ones."""

import re
from collections import defaultdict
from itertools import pairwise

from jobtail.formats.slurm import values
from jobtail.model.errors import SourceError
from jobtail.model.limits import LARGEST_NUMBER
from jobtail.model.records import Job
from jobtail.model.times import DAY

# Submit leads, so a row starts with a time that carries the poll's secret. Users' text comes last.
# Without a width, 22.05 cuts times at 19 characters even in parsable output.
SACCT_FIELDS = (
    "Submit%40,Eligible%40,Start%40,End%40,JobIDRaw,JobID,State,ExitCode,ElapsedRaw,Timelimit,UID,User,"
    "Partition,AllocTRES,ReqTRES,NodeList,Account,JobName"
)
SSTAT_FIELDS = "JobID,TRESUsageInTot,TRESUsageOutTot"
RETRIED = frozenset({"REQUEUED", "NODE_FAIL", "PREEMPTED"})


def parse_sacct(reply: bytes, secret: str) -> list[Job]:
    """Each job's last attempt, with `restarts` counted from the rows of the earlier ones."""
    text = reply.decode(errors="replace").replace(f"@{secret}", values.MARK).removesuffix("\n")
    if "|" in text and values.MARK not in text:
        raise SourceError("sacct ignores SLURM_TIME_FORMAT; put Slurm's own on PATH, ahead of any wrapper")
    attempts: defaultdict[str, list[Job]] = defaultdict(list)
    for row in re.split(rf"(?:^|\n)(?=\d+{values.MARK}\|)", text)[1:]:
        try:
            job = _attempt(row)
        except ValueError:
            continue  # the job is then missing from the answer, and is reported as vanished
        attempts[job.job_id].append(job)
    return [_last_attempt(rows) for rows in attempts.values()]


def _attempt(row: str) -> Job:
    (
        submitted, eligible, started, ended, job_id, spelt_id, state, code, elapsed, limit, uid, user,
        partition, allocated, wanted, node_list, account, name,
    ) = row.split("|", SACCT_FIELDS.count(","))  # fmt: skip
    array_id, is_task, tasks = spelt_id.partition("_")
    het_id, is_component, _ = spelt_id.partition("+")
    state, _, canceller = state.partition(" by ")
    if not partition:
        # A short job's end reaches slurmdbd seconds before its start. Until then its row is a stub that
        # lacks the array that it belongs to, and would pass for another job.
        state = "COMPLETING"
    cpus, gpus, memory, _ = values.tres(allocated or wanted)
    return Job(
        job_id=job_id,
        state=values.state(state),
        name=name.rstrip(),
        user=values.optional(user),
        account=values.optional(account),
        partition=values.optional(partition),
        exit_code=values.exit_code(code),
        cpus=cpus,
        gpus=gpus,
        memory_bytes=memory,
        time_limit_seconds=values.duration(limit),
        run_time_seconds=values.count(elapsed),
        submit_time=_time(submitted),
        eligible_time=_time(eligible),
        start_time=_time(started),
        end_time=_time(ended),
        node_list=values.optional(node_list),
        array=values.array_part(array_id, tasks.strip("[]")) if is_task else None,
        het_job_id=het_id if is_component else None,
        cancelled_by=user if canceller == uid else canceller or None,
    )


def _time(text: str) -> int | None:
    return values.epoch(text[:-1]) if text.endswith(values.MARK) else None


def _last_attempt(rows: list[Job]) -> Job:
    rows.sort(key=lambda row: (row.submit_time or 0, row.state not in RETRIED))
    restarts = 0
    for before, after in pairwise(rows):
        # Anything else is an earlier job that had the same id.
        same_job = before.user == after.user and (after.submit_time or 0) - (before.end_time or 0) < DAY
        restarts = restarts + (before.state in RETRIED) if same_job else 0
    rows[-1].restarts = restarts
    return rows[-1]


def parse_sstat(reply: bytes) -> dict[str, tuple[int, int]]:
    """CPU seconds and bytes moved, summed over each job's steps. A job with no measurement is absent."""
    totals: dict[str, tuple[int, int]] = {}
    for row in reply.decode(errors="replace").splitlines():
        step, *usages = row.split("|")
        amounts = [item.partition("=") for usage in usages for item in usage.split(",")]
        cpu = sum(values.duration(amount) or 0 for key, _, amount in amounts if key == "cpu")
        moved = sum(values.amount(amount) or 0 for key, _, amount in amounts if key == "fs/disk")
        if cpu or moved:
            job_id = step.partition(".")[0]
            before = totals.get(job_id, (0, 0))
            totals[job_id] = (before[0] + cpu, min(before[1] + moved, LARGEST_NUMBER))
    return totals

"""Builds a store of any size, for benchmarks and for trying commands on.

python -m benchmarks.big_store FOLDER [--ended 1000000] [--queued 100000] [--days 30]

The rows go through the store's own writer, but not through tracking, which would take several times as long.
The cluster is "default". It has 200 users (user000 and up), 40 accounts, 8 partitions and 2,000 nodes. Ids
start at FIRST_ID, and a fifth of the ended jobs are tasks of small arrays. The last tenth of them are the
tasks of one array, `big_array_id(ended)`, of which only BIG_ARRAY_FAILURES failed.
"""

import argparse
import random
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

from msgspec import msgpack, structs

from benchmarks.model_queue import PARTITIONS, REASONS
from jobtail.model.attempts import Attempt
from jobtail.model.causes import find_cause
from jobtail.model.changes import TOTALS_SPACE, Changes, JobChanges
from jobtail.model.events import JobEvent
from jobtail.model.records import ArrayPart, Job
from jobtail.model.stored import Health
from jobtail.model.times import DAY, HOUR, iso
from jobtail.model.tracked import StallTimer, TrackedJob
from jobtail.store import Store

CLUSTER, SOURCE = "default", "squeue"
FIRST_ID = 1_000_000
BIG_ARRAY_FAILURES = (3, 17, 42, 99)
_SUCCESS = ("COMPLETED", "0:0")
_ENDS = (_SUCCESS,) * 20 + (
    *(("FAILED", "1:0"), ("FAILED", "127:0"), ("CANCELLED", "0:15")),
    *(("TIMEOUT", "0:0"), ("OUT_OF_MEMORY", "0:125")),
)
_BATCH = 5_000


def big_array_id(ended: int) -> int:
    return FIRST_ID + ended - ended // 10


def _submitted(pick: random.Random, number: int, at: int) -> Job:
    user, cpus = pick.randrange(200), pick.choice((1, 1, 4, 8, 32))
    return Job(
        str(number),
        "PENDING",
        f"run_{pick.randrange(50)}",
        f"user{user:03}",
        f"group{user % 40:02}",
        partition := PARTITIONS[(user + pick.randrange(3)) % 8],
        restarts=0,
        cpus=cpus,
        gpus=int(partition == "gpu"),
        memory_bytes=cpus << 32,
        time_limit_seconds=2 * DAY,
        submit_time=at,
        eligible_time=at,
        qos="normal",
        work_dir=f"/home/user{user:03}/projects/study",
        stderr_path="logs/slurm-%j.out",
    )


def _start(job: Job, at: int) -> None:
    job.state, job.start_time, job.node_list = "RUNNING", at, f"node{int(job.job_id) % 2000:04}"


def _ended_jobs(pick: random.Random, count: int, now: int, days: int) -> Iterator[Job]:
    number, big_array = FIRST_ID, big_array_id(count)
    while number < FIRST_ID + count:
        is_big = number == big_array
        size = count // 10 if is_big else min(25 if pick.random() < 0.01 else 1, big_array - number)
        last_end = now - days * DAY * (FIRST_ID + count - number - size) // count
        first_end = last_end - days * DAY * size // count
        submitted = _submitted(pick, number, first_end - pick.randrange(2 * HOUR, 4 * HOUR))
        for task in range(size):
            job = structs.replace(submitted, job_id=str(number + task))
            job.array = ArrayPart(str(number), str(task)) if size > 1 else None
            job.end_time = first_end + (last_end - first_end) * task // size
            job.run_time_seconds = pick.randrange(10, 2 * HOUR)
            _start(job, job.end_time - job.run_time_seconds)
            if is_big:
                job.state, job.exit_code = ("FAILED", "1:0") if task in BIG_ARRAY_FAILURES else _SUCCESS
            else:
                job.state, job.exit_code = pick.choice(_ENDS)
            job.cpu_seconds_used = round(job.run_time_seconds * job.cpus * pick.random(), 3)
            job.max_rss_bytes = pick.randrange(job.memory_bytes)
            job.cause, job.evidence = find_cause(job)
            yield job
        number += size


def _queued_jobs(pick: random.Random, first: int, count: int, now: int) -> Iterator[Job]:
    """A third of them run, and one in a thousand is stalled."""
    for number in range(first, first + count):
        job = _submitted(pick, number, now - pick.randrange(HOUR, 10 * HOUR))
        if number % 1000 == 999:
            job.reason = "DependencyNeverSatisfied"
        elif number % 3:
            job.reason = pick.choice(REASONS)
        else:
            _start(job, now - pick.randrange(HOUR))
        yield job


def _events(job: Job) -> Iterator[JobEvent]:
    previous = None
    for state, at in (("PENDING", job.submit_time), ("RUNNING", job.start_time), (job.state, job.end_time)):
        if at:
            event = JobEvent(
                *(0, "job_state_changed", SOURCE, CLUSTER, 1, iso(at), iso(at)),
                *(job.job_id, job.name, job.user, job.account, job.partition, previous, state),
                *(None, None, None, None, job.cpus, job.gpus),
                array_job_id=job.array and job.array.job_id,
                array_tasks=job.array and job.array.tasks,
                node_list=previous and job.node_list,
            )
            if previous == "RUNNING":
                event.exit_code, event.cause = job.exit_code, job.cause
                event.run_time_seconds = job.run_time_seconds
            yield event
            previous = state


def _add(changes: Changes, job: Job) -> None:
    key = f"{job.array.job_id}_{job.array.tasks}" if job.array else job.job_id
    entry = TrackedJob(key, job, job.state, job.end_time or changes.recorded_at, incarnation=job.submit_time)
    changes.events += _events(job)
    if job.end_time:
        changes.jobs[0].retired.append(entry)
        changes.attempts.append(Attempt(CLUSTER, key, entry.incarnation, 1, job, job.state == "COMPLETED"))
        return
    entry.listers, entry.state_lister = (SOURCE,), SOURCE
    if job.reason == "DependencyNeverSatisfied":
        entry.timers = (StallTimer("dependency_never_satisfied", job.submit_time, announced=True),)
    changes.jobs[0].queued.append(entry)


def build_store(state_dir: Path, ended: int, queued: int, days: int = 30, now: int | None = None) -> None:
    """`ended` jobs end evenly over the last `days`. The same arguments give the same store."""
    now, pick, last_id, totals = now or int(time.time()), random.Random(1), 0, Counter()
    with closing(Store.open(state_dir)) as store:
        if store.written_at():
            raise SystemExit(f"{state_dir} already holds a store")
        for jobs in (_ended_jobs(pick, ended, now, days), _queued_jobs(pick, FIRST_ID + ended, queued, now)):
            while batch := list(islice(jobs, _BATCH)):
                changes = Changes(batch[-1].end_time or now, [], [], [], [], [JobChanges(CLUSTER)])
                for job in batch:
                    _add(changes, job)
                for event in changes.events:
                    event.id = last_id = last_id + 1
                totals.update(job.state for job in batch if not job.end_time)
                store.commit(changes)
        health = Health(CLUSTER, last_success=now, last_data=now)
        state = (("source", SOURCE, health), (TOTALS_SPACE, CLUSTER, dict(totals)))
        rows = [(space, key, bytearray(msgpack.encode(value)), 0, 0) for space, key, value in state]
        store.commit(Changes(now, [], rows, [], []))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--ended", type=int, default=1_000_000)
    parser.add_argument("--queued", type=int, default=100_000)
    parser.add_argument("--days", type=int, default=30)
    arguments = parser.parse_args()
    build_store(arguments.folder, arguments.ended, arguments.queued, arguments.days)


if __name__ == "__main__":
    main()

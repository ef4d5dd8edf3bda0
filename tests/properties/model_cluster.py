"""A cluster whose every change is known, and the events that its polls ought to give."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

from hypothesis import strategies as st

from jobtail.model.states import END_STATES
from jobtail.model.tasks import TaskSet
from tests.support.slurm import T0, J

MIN_JOB_AGE = 5  # minutes, as every time here is
ENDS = [("COMPLETED", "0:0"), ("FAILED", "3:0"), ("CANCELLED", "0:15"), ("OUT_OF_MEMORY", "0:125")]
PENDING_REASONS = ["Priority", "Resources", "JobHeldUser", "DependencyNeverSatisfied"]


def at(minute):
    return T0 + minute * 60


@dataclass
class Life:
    """One job or task: its record from each minute on."""

    name: str
    records: list[tuple[int, J]]

    def record(self, minute):
        past = [job for since, job in self.records if since <= minute]
        return past[-1] if past and minute < self.records[-1][0] + MIN_JOB_AGE else None

    def attempts(self, minute):
        """Accounting's rows for those that have ended."""
        past = [job for since, job in self.records if since <= minute]
        rows = {job.restarts: job for job in past if job.state in END_STATES}
        for before, job in pairwise(past):
            if job.restarts > before.restarts:
                rows.setdefault(before.restarts, before.but(state="PREEMPTED", end=job.submit))
        return [rows[restarts] for restarts in sorted(rows)]


@st.composite
def lives(draw, job, name, minute):
    records = [(minute, job)]

    def then(**changes):
        nonlocal job, minute
        minute += draw(st.integers(1, 4))
        job = job.but(**{key: at(minute) if value is at else value for key, value in changes.items()})
        records.append((minute, job))

    while True:
        if not job.array and draw(st.booleans()):
            then(reason=draw(st.sampled_from(PENDING_REASONS)))
        then(state="RUNNING", reason="None", start=at)
        if draw(st.integers(0, 3)) == 3:
            then(state="SUSPENDED")
            then(state="RUNNING")
        if draw(st.booleans()):
            then(state="COMPLETING")
        is_last = job.restarts == 3 or draw(st.integers(0, 2)) < 2
        if is_last or draw(st.booleans()):
            state, code = draw(st.sampled_from(ENDS))
            then(state=state, code=code, end=at)
        if is_last:
            return Life(name, records)
        then(state="PENDING", reason="BeginTime", restarts=job.restarts + 1, submit=at, end=None)


@st.composite
def clusters(draw):
    found = []
    for number in range(100, 100 * draw(st.integers(2, 7)), 100):
        minute = draw(st.integers(0, 15))
        job = J(number, "PENDING", reason="Priority", submit=at(minute))
        job = job.but(
            user=draw(st.sampled_from(["alice", "bob"])),
            limit=draw(st.sampled_from(["UNLIMITED", "00:01:00"])),
        )
        tasks = range(1, draw(st.sampled_from([1, 1, 3, 6])))
        for task in tasks:
            own = job.but(id=number + task, array=(number, str(task)))
            found.append(draw(lives(own, f"{number}_{task}", minute)))
        if not tasks:
            found.append(draw(lives(job, str(number), minute)))
    return found


poll_minutes = st.lists(st.integers(0, 45), min_size=2, max_size=25, unique=True).map(sorted)


def queue(cluster, minute):
    """Tasks that have never started share a record. Two jobs never end, so that it is always a queue."""
    jobs, waiting = [J(1), J(2)], defaultdict(list)
    for job in filter(None, (life.record(minute) for life in cluster)):
        is_waiting_task = job.array and job.state == "PENDING" and not job.restarts
        (waiting[job.array[0]] if is_waiting_task else jobs).append(job)
    for array_id, tasks in waiting.items():
        spelt = str(TaskSet.parse(",".join(task.array[1] for task in tasks)))
        jobs.insert(minute % len(jobs), tasks[0].but(id=array_id, array=(array_id, spelt)))
    return jobs


def accounted(cluster, minute):
    return [row for life in cluster for row in life.attempts(minute)]


def expected(cluster, minutes, has_accounting):
    told = defaultdict(list)
    for life in cluster:
        last, was_listed = None, False
        for minute in minutes:
            job = life.record(minute)
            if job is None and minute > life.records[0][0]:
                if not has_accounting:
                    if was_listed and (last is None or last.state not in END_STATES):
                        told[life.name].append("vanished")
                    break
                job = life.records[-1][1]
                if not was_listed and job.end < at(minutes[0]):
                    break
            was_listed |= job is not None
            if job is None or job.state == "COMPLETING":
                continue
            earlier = life.attempts(minute)[: job.restarts] if has_accounting else []
            rise = job.restarts - last.restarts if last else sum(row.end >= at(minutes[0]) for row in earlier)
            told[life.name] += ["requeued"] * rise
            if last is None or job.state != last.state or (rise and job.state in END_STATES):
                told[life.name].append(f"{job.state} {job.code}" if job.state in END_STATES else job.state)
            last = job
    return {name: lines for name, lines in told.items() if lines}


def observed(events):
    told = defaultdict(list)
    for event in events:
        if event["kind"] in ("job_stalled", "job_recovered", "job_near_limit") or event["job_id"] in (
            "1",
            "2",
        ):
            continue
        tasks = TaskSet.parse(event.get("array_tasks", ""))
        names = [f"{event['array_job_id']}_{task}" for task in tasks] or [event["job_id"]]
        line = f"{event['to']} {event['exit_code'] or ''}".strip() if event["to"] else event["kind"][4:]
        for name in names:
            told[name] += [line] * (event["count"] // len(names))
    return dict(told)

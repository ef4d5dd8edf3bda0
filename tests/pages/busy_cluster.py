"""Captures of a cluster with a few thousand jobs, as of now, with everything that the pages show."""

from tests.support import TOPOLOGY
from tests.support.managers import listing, status
from tests.support.slurm import T0, J, date_line, node

MARKUP = "<img src=x onerror=document.title='run'>&\"<script>document.title='run'</script>"
LONG_PROJECT = "a-project-whose-name-is-much-longer-than-a-column-of-any-table"
USERS = ("alice", "bob", "carol", "dave")
PLAIN_JOBS, STALLED, MANAGERS, NODES = range(10_000, 12_000), range(300, 360), 60, 120
THROTTLED_FAILURES, EARLY_FAILURES, HUGE_FAILURES = (3, 17, 42, 88), (1, 2, 5), (7, 50_000, 99_999)
SOURCES = "".join(
    f'[[source]]\nname = "{name}"\nkind = "file"\npath = "{name}.txt"\n'
    for name in ("queue", "nodes", "catalog", "profiles")
)


def _plain(number, now):
    job = J(
        number,
        name=f"Run_{number % 50}",
        user=USERS[number % 4],
        node=f"n{number % NODES:03}",
        limit="02:00:00",
    )
    job = job.but(submit=now - 3000, start=now - 2000 + number % 600)
    if number % 5 == 0:
        return job.but(state="PENDING", reason="Priority")
    if number % 5 == 1:
        return job
    state, code = ("TIMEOUT", "0:15") if number % 25 == 2 else ("COMPLETED", "0:0")
    return job.but(state=state, code=code, end=now - 1000 + number % 900)


def _tasks(array, first_id, tasks, failures, now):
    base = J(array, name="sweep", submit=now - 3000, start=now - 900)
    for number, task in enumerate(tasks, first_id):
        state, code = (
            ("FAILED", "127:0" if task == 88 else "1:0") if task in failures else ("COMPLETED", "0:0")
        )
        place = {"array": (array, str(task)), "node": f"n{task % 3:03}", "end": now - 600 + task % 500}
        yield base.but(id=number, state=state, code=code, **place)


def _queue(now):
    old = {"submit": now - 3000, "start": now - 2000}
    stuck = {"state": "PENDING", "reason": "DependencyNeverSatisfied", **old}
    throttled = J(1, "PENDING", reason="JobArrayTaskLimit", name="sweep", array=(1, "1-100%20"), **old)
    huge = throttled.but(id=20_000, array=(20_000, "0-99999"), reason="Resources")
    always = [
        *(J(number, user=USERS[number % 2], **stuck) for number in STALLED),
        J(200, name=MARKUP, **stuck),
        J(201, "PENDING", reason="Resources", name="waits", user="erin", **old),
        J(203, name="kripke", user="user1", node="ins01", **old),
    ]
    requeued = J(202, name="again", user="erin", limit="01:00:00", **old)
    first = [throttled, huge, requeued, *always]
    second = [
        *always,
        requeued.but(
            state="OUT_OF_MEMORY", code="0:125", restarts=1, start=now - 500, end=now - 50, node="n007"
        ),
        *(_plain(number, now) for number in PLAIN_JOBS),
        *_tasks(1, 2, range(1, 101), THROTTLED_FAILURES, now),
        *_tasks(1000, 1001, range(1, 1501), EARLY_FAILURES, now),
        *_tasks(20_000, 20_001, HUGE_FAILURES, HUGE_FAILURES, now),
        huge.but(array=(20_000, "0-6,8-49999,50001-99998")),
    ]
    text = "".join(
        date_line(at) + "".join(job.text(at) for job in jobs)
        for at, jobs in ((now - 1200, first), (now, second))
    )
    expected = J(201, start=now + 3600).text().partition("StartTime=")[2].split()[0]
    before, mark, rest = text.rpartition("JobId=201 ")
    return before + mark + rest.replace("StartTime=Unknown", f"StartTime={expected}", 1)


def _catalog(now):
    def listed(minutes_ago):
        minute, done = (now - T0) / 60 - minutes_ago, 30 - minutes_ago
        counts = {"tasks_done": done, "tasks_waiting": 40 - done, "tasks_running": 4, "workers_connected": 4}
        counts |= {"tasks_on_workers": 4}
        projects = [LONG_PROJECT, MARKUP, *(f"project-{number}" for number in range(2, MANAGERS))]
        return listing(
            *(
                status(minute, now - 3600, project=project, port=9000 + at, owner=USERS[at % 2], **counts)
                for at, project in enumerate(projects)
            )
        )

    return "".join(date_line(now - 60 * ago) + listed(ago) for ago in (4, 2, 0))


def write_captures(folder, now):
    nodes = [node(f"n{number:03}", "MIXED") for number in range(NODES - 1)]
    nodes.append(node(f"n{NODES - 1:03}", "IDLE+DRAIN", MARKUP))
    profile = TOPOLOGY.replace("/beegfs/hackathon/users/", "/home/").replace("1708506553", str(now - 100))
    texts = {
        "queue": _queue(now),
        "nodes": date_line(now) + "".join(nodes),
        "catalog": _catalog(now),
        "profiles": profile,
    }
    for name, text in texts.items():
        (folder / f"{name}.txt").write_text(text, "utf-8")

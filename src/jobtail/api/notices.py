"""The notices that `ask` adds to an answer, to say that its data is old, incomplete or partly deleted.

A notice is whole sentences. Its first sentence stays the same for as long as the trouble lasts, so a command
that keeps asking can tell a new notice from one that it has shown.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Final, Literal, TypeAlias

from jobtail.api.view import View
from jobtail.model.changes import EVENT_SPACE, JOB_SPACE
from jobtail.model.filter import Filter
from jobtail.model.managers import RUN_SPACE, Run
from jobtail.model.stored import Health, SweepState, TrackedNode, node_space, seconds_behind, sweep_space
from jobtail.model.times import DAY, MINUTE, brief_duration, local_minute, local_time
from jobtail.words.units import amount

# What a question is about. An answer about jobs needs no notice of a catalog that is down.
Topic: TypeAlias = Literal["jobs", "nodes", "managers"]
ALL_TOPICS: Final[tuple[Topic, ...]] = ("jobs", "nodes", "managers")
# Down: its last poll failed. Late: its next answer is overdue. Quiet: its files hold nothing recent.
SourceState: TypeAlias = Literal["up", "down", "late", "quiet"]

QUIET_SECONDS: Final = 15 * MINUTE  # a file's data that is older than this is not current
_POLLS_BEFORE_LATE = 3
_FAR_BEHIND = 10 * MINUTE
_SOURCES_SHOWN = 3
_TOPICS_OF_COLLECTOR = {"queue": ("jobs", "nodes"), "managers": ("managers",)}
Kept: TypeAlias = Literal["jobs", "events", "managers"]
Reach: TypeAlias = Mapping[Kept, int]  # the earliest time that an answer should cover; 0 for all time
_SPACES: Final[dict[Kept, str]] = {"jobs": JOB_SPACE, "events": EVENT_SPACE, "managers": RUN_SPACE}


def notices(view: View, wanted: Filter, topics: Collection[Topic]) -> tuple[str, ...]:
    of_daemon = _daemon_notice(view)
    # While the daemon is down, every source looks late. So they are judged as of its last commit.
    moment = view.written_at() if of_daemon else view.now
    of_sources = [
        notice
        for name, health in view.sources(wanted.cluster).items()
        if health.last_success or health.failures or not of_daemon
        for notice in _source_notices(view, name, health, topics, moment)
    ]
    if len(of_sources) > _SOURCES_SHOWN + 1:
        more = amount(len(of_sources) - _SOURCES_SHOWN, "more notice")
        of_sources[_SOURCES_SHOWN:] = [f"There are {more} of old data. `jobtail status` lists the sources."]
    of_privacy, of_history = _privacy_notices(view, wanted, topics), _history_notice(view, wanted, topics)
    return tuple(filter(None, (of_daemon, *of_privacy, *of_sources, of_history)))


def _privacy_notices(view: View, wanted: Filter, topics: Collection[Topic]) -> Iterator[str]:
    """These depend only on the viewer and the request, so they reveal nothing of what is hidden."""
    viewer = view.viewer
    if not viewer.sees_all_jobs and not viewer.user:
        yield (
            "jobtail cannot tell who you are, so it shows you nobody's jobs. "
            "Ask from the daemon's own machine, through `ssh -L`, or with a command where `munge` works."
        )
    elif not viewer.sees_all_jobs and (
        set(wanted.users) - {viewer.user} or set(wanted.accounts) - set(viewer.accounts)
    ):
        yield only_own_jobs(view)
    elif not viewer.sees_nodes and "nodes" in topics and "managers" not in topics:
        yield "Only operators see the nodes' states here."


def only_own_jobs(view: View) -> str:
    accounts = ", ".join(view.viewer.accounts)
    return f"Only your own jobs are shown{accounts and f', and those of {accounts}'}."


def _history_notice(view: View, wanted: Filter, topics: Collection[Topic]) -> str | None:
    """For jobs of a time before the one that accounting has been read back to."""
    earliest = wanted.since if "nodes" in topics else wanted.at or wanted.since
    if earliest is None or "managers" in topics:
        return None
    spaces = (view.space(sweep_space(cluster), SweepState) for cluster in view.clusters(wanted.cluster))
    begins = max((sweep.history_from for sweeps in spaces for sweep in sweeps.values()), default=0)
    if earliest >= begins:
        return None
    return (
        f"The record begins at {local_time(begins)}. What had ended by then is missing here. "
        "`history` on a Slurm source reads further back."
    )


def _daemon_notice(view: View) -> str | None:
    written = view.written_at()
    age = f"This is what it knew {brief_duration(max(0, view.now - written))} ago ({local_minute(written)})."
    if not view.has_daemon():
        return f"The daemon is not running. {age}"
    if error := view.write_error():
        return f"The daemon cannot write to its store. {age} The error: {error.rstrip('.')}."
    return None


def _source_notices(
    view: View, name: str, health: Health, topics: Collection[Topic], moment: int
) -> Iterator[str]:
    if set(topics).isdisjoint(_TOPICS_OF_COLLECTOR.get(health.main_collector or "", ALL_TOPICS)):
        return
    state, age = source_state(health, moment), _age(view, data_time(health))
    if state == "down":
        yield f"Source {name} is down. {age} The error: {(health.error or 'not known').rstrip('.')}."
    elif not health.last_success:  # a long first reading is stored as it goes
        yield f"Source {name} has not answered in full yet."
    elif state == "late":
        yield f"Source {name} has not answered. {age}"
    elif health.files is None:
        yield from _query_notices(view, name, health, topics)
    else:
        if "jobs" in topics and state == "quiet" and _has_old_jobs(view, health, moment):
            yield f"Source {name} has nothing new. {age}"
        # One source's files may hold several things, so these are dated by their own records.
        for topic, read_times in (("nodes", _node_times), ("managers", _manager_times)):
            times = list(read_times(view, name, health)) if topic in topics else []
            if old := [time for time in times if _is_old(time, moment)]:
                which = topic if len(old) == len(times) else f"some {topic}"
                yield f"Source {name} has nothing new on {which}. {_age(view, max(old))}"


def source_state(health: Health, now: int) -> SourceState:
    if health.failures or health.frozen:
        return "down"
    if now - (health.last_success or 0) > _POLLS_BEFORE_LATE * max(health.interval, health.duration) + MINUTE:
        return "late"
    return "quiet" if health.files is not None and _is_old(data_time(health), now) else "up"


def data_time(health: Health) -> int | None:
    """The time that a source's newest data describes.

    A dump is dated only once the next begins, so the file's own time is the better one, if they agree.
    """
    written, dumped = health.last_data, health.last_dump
    return dumped if written and dumped and (health.dump_failed or written - dumped > DAY) else written


def accounting_lag(view: View, name: str, health: Health) -> int | None:
    """How far accounting is behind, if that is more than the usual time between two passes."""
    sweep = view.recall(sweep_space(health.cluster), name, SweepState)
    is_late = sweep and (sweep.cursor or not health.queries.get("sacct"))
    behind = seconds_behind(sweep, health) or 0
    return behind if is_late and behind > _FAR_BEHIND else None


def _query_notices(view: View, name: str, health: Health, topics: Collection[Topic]) -> Iterator[str]:
    """A live source answers, but one of its other queries may not."""
    if "jobs" in topics and (lag := accounting_lag(view, name, health)):
        yield f"Source {name} is behind in accounting. Ends of the last {brief_duration(lag)} may be missing."
    if "nodes" in topics and not health.queries.get("nodes", True) and "nodes" not in health.turned_off:
        yield f"Source {name} failed to read the nodes last time, so their states may be out of date."


def _has_old_jobs(view: View, quiet: Health, now: int) -> bool:
    """Whether a quiet source's old jobs could be mistaken for current ones. Its other files may be old."""
    if any(source_state(other, now) == "up" for other in view.sources(quiet.cluster).values()):
        # A new file with old dumps is history that is being read in.
        return bool(quiet.last_dump) and _is_old(quiet.last_data, now)
    return bool(quiet.last_dump or view.queue_totals().get(quiet.cluster))


def _node_times(view: View, name: str, health: Health) -> Iterator[int]:
    for cluster in (health.cluster, *health.named_clusters):
        entries = view.space(node_space(cluster), TrackedNode).values()
        yield from (entry.observed_at for entry in entries if entry.source == name)


def _manager_times(view: View, name: str, health: Health) -> Iterator[int]:
    for run in view.space(RUN_SPACE + health.cluster, Run).values():
        # A manager that is known only from its logs writes nothing while it waits.
        if run.source == name and run.status == "active" and not (run.replaced or run.manager.is_anonymous):
            yield last_heard(run)


def last_heard(run: Run) -> int:
    return max(run.heard_at, run.news_time)


def _is_old(moment: int | None, now: int) -> bool:
    return moment is None or now - moment > QUIET_SECONDS


def _age(view: View, moment: int | None) -> str:
    if moment is None:
        return "It has given no data."
    return f"Its data is {brief_duration(max(0, view.now - moment))} old, from {local_minute(moment)}."


def period_start(wanted: Filter, default: int) -> int:
    """Where the filter's period starts: at `default` if it has no times, and at 0 if it has only an end."""
    return default if wanted.since is None and wanted.until is None else wanted.since or 0


def events_start(view: View, wanted: Filter) -> int:
    """A job has no events from before its submission."""
    query = "SELECT min(incarnation) FROM jobs WHERE public_id = ?"
    submitted = (view.rows(query, (int(job.id),))[0][0] or 0 for job in wanted.jobs)
    return max(wanted.since or 0, min(submitted, default=0))


def retention_notices(view: View, cluster: str | None, reach: Reach) -> Iterator[str]:
    for kept, since in reach.items():
        horizon = view.horizon(_SPACES[kept], cluster)
        if horizon and since <= horizon[0]:
            time, setting = horizon
            yield (
                f"Older {kept} have been deleted. Those up to {local_minute(time)} may be missing here. "
                f"Raise {setting or 'max_age or max_size'} under [retention] to keep more."
            )

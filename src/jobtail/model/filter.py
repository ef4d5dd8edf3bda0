"""The one filter, used by commands, pages, JSON routes and notification rules.

Several values of one field are alternatives, and different fields must all hold. `Filter.matches` tests one
event; store/event_search.py and api/sql.py do the same in SQL. `read_filter` reads a filter from the pairs of
a name and a string that people type. It raises ValueError, with an example, for one that it cannot read.
"""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any, Final

from msgspec import Struct

from jobtail.model.attempts import CAUSES
from jobtail.model.events import KINDS, StoredEvent, owner_of
from jobtail.model.hostlist import hosts
from jobtail.model.node_states import is_in_any_state
from jobtail.model.states import JOB_STATES, STATE_CODES, is_failure
from jobtail.model.tasks import TaskSet
from jobtail.model.text import quoted, suggest
from jobtail.model.times import MINUTE, parse_time, unix_time

JOB_FILTERS: Final = (
    *("job", "cluster", "user", "account", "partition", "node", "name"),
    *("state", "cause", "failed", "stalled", "since", "until"),
)
EVENT_FILTERS: Final = (*JOB_FILTERS, "kind")
ALL_FILTERS: Final = (*EVENT_FILTERS, "at")

NODE_KINDS: Final = ("node_state_changed", "node_suspect", "node_cleared")
STALL_KINDS: Final = ("job_stalled", "manager_stalled")
TASK_FAILURE_KINDS: Final = ("task_exited", "task_retried", "task_looping", "tasks_failed", "tasks_exhausted")

MOST_VALUES: Final = 5_000  # of one filter
_HIGHEST_JOB_ID = 2**32 - 3  # the two numbers above it are Slurm's "no value" and "infinite"
_JOB = r"([0-9]{1,10})(?:_([0-9]{1,9})|_\[([0-9,:-]+)(?:%[0-9]+)?\]|\+([0-9]{1,3}))?"
_FLAG_WORDS = {"": True, "true": True, "1": True, "yes": True, "on": True}
_FLAG_WORDS |= {"false": False, "0": False, "no": False, "off": False}


class JobId(Struct, frozen=True):
    """A job, a whole array, some of an array's tasks, or one component of a heterogeneous job."""

    id: str  # an array's own id, for its tasks; a component's own id, for "12+1"
    tasks: TaskSet | None = None
    leader: str | None = None  # "12", for "12+1"

    def __str__(self) -> str:
        return spell_job_id(self.id, None if self.tasks is None else str(self.tasks), self.leader)

    def is_subject_of(self, event: StoredEvent) -> bool:
        if self.tasks is None:
            return self.id in (event.get("job_id"), event.get("array_job_id"))
        is_its_array = event.get("array_job_id") == self.id
        return is_its_array and bool(self.tasks & TaskSet.parse(event.get("array_tasks") or ""))


def spell_job_id(job_id: str, tasks: str | None = None, leader: str | None = None) -> str:
    """As squeue does: 12, 12_3, 12_[1-9], or 12+1 for job 13 of the heterogeneous job 12."""
    if tasks is not None:
        return f"{job_id}_{tasks}" if tasks.isdecimal() else f"{job_id}_[{tasks}]"
    return f"{leader}+{int(job_id) - int(leader)}" if leader else job_id


class Filter(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An empty field lets everything through. Times are Unix seconds, and both ends are included."""

    jobs: tuple[JobId, ...] = ()
    cluster: str | None = None
    users: tuple[str, ...] = ()
    accounts: tuple[str, ...] = ()
    partitions: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()  # single names, with ranges spelled out
    names: tuple[str, ...] = ()  # each matches itself, and as a shell's pattern
    states: tuple[str, ...] = ()
    causes: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ()
    failed: bool = False
    stalled: bool = False
    since: int | None = None
    until: int | None = None
    at: int | None = None  # only for lists of jobs and of nodes: as they were at this time
    # Only events are chosen by these.
    reasons: tuple[str, ...] = ()
    except_causes: tuple[str, ...] = ()
    manager_run: str | None = None

    def matches(self, event: StoredEvent) -> bool:
        exact = (
            (self.kinds, event["kind"]),
            (self.users, owner_of(event)),
            (self.accounts, event.get("account")),
            (self.causes, event.get("cause")),
            (self.reasons, event.get("reason")),
        )
        return (
            all(value in allowed for allowed, value in exact if allowed)
            and self.cluster in (None, event["cluster"])
            and self.manager_run in (None, event.get("manager_run"))
            and event.get("cause") not in self.except_causes
            and (not self.jobs or any(job.is_subject_of(event) for job in self.jobs))
            and (not self.partitions or _any_of(self.partitions, (event.get("partition") or "").split(",")))
            and (not self.nodes or _any_of(self.nodes, _nodes_of(event)))
            and (not self.states or _reaches_any_state(event, self.states))
            and self.matches_name(event.get("project") or event.get("name"))
            and (not self.failed or _is_failure(event))
            and (not self.stalled or event["kind"] in STALL_KINDS)
            and (self.since is None or unix_time(event["time"]) >= self.since)
            and (self.until is None or unix_time(event["time"]) <= self.until)
        )

    def matches_name(self, name: str | None) -> bool:
        if not self.names or name is None:
            return not self.names
        return any(name == glob or fnmatchcase(name, glob.replace("[^", "[!")) for glob in self.names)


def _any_of(wanted: Collection[str], found: Iterable[str]) -> bool:
    return any(value in wanted for value in found)


def _nodes_of(event: StoredEvent) -> Iterable[str]:
    return hosts(event["name"] if event["kind"] in NODE_KINDS else event.get("node_list") or "")


def _reaches_any_state(event: StoredEvent, states: Collection[str]) -> bool:
    """The state that a job or a node went to, or the one in which an attempt ended."""
    if event["kind"] == "node_state_changed":
        return is_in_any_state(event["to"], states)
    return event.get("to") in states or event.get("attempt_state") in states


def _is_failure(event: StoredEvent) -> bool:
    if event["kind"] == "job_state_changed":
        return is_failure(event["to"], event.get("cause"))
    if event["kind"] == "job_requeued":
        return event.get("cause") is not None
    return event["kind"] in TASK_FAILURE_KINDS


def read_filter(pairs: Iterable[tuple[str, str]], now: float, known: Collection[str] = JOB_FILTERS) -> Filter:
    """Read the filters named in `known`. An empty value, as a form sends for an empty box, is no filter."""
    lists: dict[str, list[Any]] = {}
    single: dict[str, Any] = {}
    for name, text in pairs:
        if name not in known:
            raise ValueError(f"{quoted(name)} is not a filter; {suggest(name, known)}")
        # The store's text is UTF-8, which cannot hold the stray bytes that a shell can pass.
        text = text.encode(errors="replace").decode()
        if name in ("failed", "stalled"):
            single[name] = read_flag(name, text)
        elif not text.strip():
            continue
        elif name in _LIST_READERS:
            lists.setdefault(f"{name}s", []).extend(_LIST_READERS[name](text))
        else:
            value = text.strip() if name == "cluster" else parse_time(text, now, is_end=name == "until")
            if single.setdefault(name, value) != value:
                raise ValueError(f"{name} is given twice; give it once")
    for field, values in lists.items():
        if len(values) > MOST_VALUES:
            raise ValueError(f"there are more than {MOST_VALUES:,} {field}; ask for fewer at a time")
    if "until" in single and single.get("since", 0) > single["until"]:
        raise ValueError("since is later than until; write the older one first, as in since 2d, until 1d")
    if "at" in single:
        _check_at(single["at"], now, [name for name, value in (single | lists).items() if value])
    single.update({field: tuple(dict.fromkeys(values)) for field, values in lists.items()})
    return Filter(**single)


def _check_at(at: int, now: float, given: Collection[str]) -> None:
    if at > now + MINUTE:  # the asker's clock may be a little ahead
        raise ValueError("at is in the future; write an earlier time, such as 2h or 2025-03-11T12:00")
    for name in ("since", "until", "cause", "failed", "stalled"):
        if name in given or f"{name}s" in given:
            raise ValueError(f"at shows one moment, so it does not go with {name}; use one of them")


def read_job_id(text: str) -> JobId:
    """An id as squeue or sacct prints it: 1234, 1234_7, 1234_[1-100%4] or 1234+1."""
    match = re.fullmatch(_JOB, text.strip())
    if not match or not 0 < int(match[1]) <= _HIGHEST_JOB_ID:
        raise ValueError(f"{quoted(text)} is not a job id; write one like 1234, 1234_7 or '1234_[1-10]'")
    number, tasks, offset = int(match[1]), match[2] or match[3], match[4]
    if offset:
        return JobId(str(number + int(offset)), leader=str(number))
    try:
        return JobId(str(number), TaskSet.parse(tasks) if tasks else None)
    except ValueError as error:
        raise ValueError(f"{quoted(text)}: {error}; write tasks like '1234_[1-10,15]'") from None


def choices(name: str) -> Sequence[str]:
    """The values that a filter takes, where they are a closed list."""
    return {"state": sorted(JOB_STATES), "cause": CAUSES, "kind": KINDS}.get(name, ())


def read_flag(name: str, text: str) -> bool:
    if (flag := _FLAG_WORDS.get(text.strip().lower())) is None:
        raise ValueError(f"{name} cannot be {quoted(text)}; write {name}=true or {name}=false")
    return flag


def _words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


def _job_ids(text: str) -> list[JobId]:
    # A comma separates ids, unless it is inside brackets.
    return [read_job_id(word) for word in re.findall(r"(?:[^,\s\[]|\[[^\]]*\]?)+", text) or [text]]


def _nodes(text: str) -> list[str]:
    names = list(hosts(text.replace(" ", "")))
    if not names or text.count("[") != text.count("]"):
        raise ValueError(f"{quoted(text)} is not a list of nodes; write one like gpu01 or 'gpu[01-04]'")
    return names


def _chosen(words: list[str], name: str, what: str) -> list[str]:
    known = choices(name)
    for word in words:
        if word not in known:
            raise ValueError(f"{quoted(word)} is not {what}; {suggest(word, known)}")
    return words


def _states(text: str) -> list[str]:
    return _chosen([STATE_CODES.get(word, word) for word in _words(text.upper())], "state", "a job state")


_LIST_READERS: Final[dict[str, Callable[[str], list[Any]]]] = {
    "job": _job_ids,
    "user": _words,
    "account": _words,
    "partition": _words,
    "node": _nodes,
    "name": lambda text: [text],  # a name may hold commas
    "state": _states,
    "cause": lambda text: _chosen(_words(text.lower()), "cause", "a cause"),
    "kind": lambda text: _chosen(_words(text), "kind", "a kind of event"),
}

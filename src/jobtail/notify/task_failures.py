"""Folds the failures of one manager's tasks into a few lines, however many there are."""

from collections import Counter
from collections.abc import Hashable

from jobtail.model.events import StoredEvent
from jobtail.words.manager_events import manager_name

# The first two come from a manager's log, one for each task. The others are counts from its status.
OUTCOMES = {
    "task_exited": "failed",
    "task_retried": "retried",
    "tasks_failed": "failed",
    "tasks_exhausted": "out of resources",
}
_WAYS_SHOWN, _TASKS_SHOWN = 6, 5


def manager_key(event: StoredEvent) -> Hashable:
    """A log and a status may tell of the same failures, so each kind is counted apart."""
    run = event.get("manager_run") or tuple(map(event.get, ("manager_pid", "host", "port")))
    return event["kind"], event["cluster"], run


class TaskFailures:
    def __init__(self, first: StoredEvent) -> None:
        self._named = first  # a run's first events may come before a poll has given its project
        self._total = 0
        self._ways: Counter[Hashable] = Counter()
        self._examples: dict[Hashable, list[StoredEvent]] = {}

    def add(self, event: StoredEvent) -> None:
        self._total += event["count"]
        if event.get("project"):
            self._named = event
        if "task_id" in event:
            way = tuple(map(event.get, ("category", "cause", "result", "exit_code")))
            self._ways[way] += 1
            if self._ways[way] <= _TASKS_SHOWN:
                self._examples.setdefault(way, []).append(event)

    def heading(self) -> str:
        named = self._named
        owner = f" ({named['owner']})" if named.get("owner") else ""
        return f"manager {manager_name(named)}: {_tasks(self._total)} {OUTCOMES[named['kind']]}{owner}"

    def details(self) -> list[str]:
        """A line for each way of failing, the commonest first."""
        ways = self._ways.most_common()
        lines = [_way(count, self._examples[way]) for way, count in ways[:_WAYS_SHOWN]]
        if rest := sum(count for _, count in ways[_WAYS_SHOWN:]):
            lines.append(f"… and {rest} in other ways; see `jobtail events`")
        return lines


def _tasks(count: int) -> str:
    return "1 task" if count == 1 else f"{count} tasks"


def _way(count: int, examples: list[StoredEvent]) -> str:
    first = examples[0]
    category = f" of {first['category']}" if first.get("category") not in (None, "default") else ""
    why = first.get("evidence") or " ".join(filter(None, (first["result"], first["exit_code"])))
    ids = ", ".join(str(event["task_id"]) for event in examples) + ", …" * (count > len(examples))
    return f"{_tasks(count)}{category} ({ids}): {why}"

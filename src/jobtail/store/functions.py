"""What queries need beyond SQL itself: fields of events, lists as parameters, and Slurm's lists."""

import sqlite3
from collections.abc import Iterable
from functools import lru_cache

from msgspec import json

from jobtail.model.hostlist import hosts
from jobtail.model.node_states import is_in_any_state
from jobtail.model.tasks import TaskSet
from jobtail.model.waits import merge_waits


def add_functions(connection: sqlite3.Connection) -> None:
    connection.create_function("on_any_node", 2, _on_any_node)
    connection.create_function("node_in_any_state", 2, _node_in_any_state)
    connection.create_function("has_any_task", 3, _has_any_task)
    connection.create_function("merge_waits", 2, merge_waits)


def _on_any_node(node_list: str | None, names: str) -> bool:
    """`names` is a JSON list."""
    if not node_list or ("[" not in node_list and "," not in node_list):
        return node_list in _names(names)
    return not _names(names).isdisjoint(hosts(node_list))


def _node_in_any_state(state: str, wanted: str) -> bool:
    return is_in_any_state(state, _names(wanted))


def _has_any_task(array_id: str | None, tasks: str | None, parts: str) -> bool:
    """`parts` is a JSON list of pairs: an array's id, and a list of its tasks."""
    if not tasks or (wanted := _tasks_by_array(parts).get(array_id)) is None:
        return False
    return int(tasks) in wanted if tasks.isdecimal() else bool(wanted & TaskSet.parse(tasks))


@lru_cache(maxsize=8)
def _names(text: str) -> frozenset[str]:
    return frozenset(json.decode(text))


@lru_cache(maxsize=8)
def _tasks_by_array(text: str) -> dict[str | None, TaskSet]:
    by_array: dict[str | None, TaskSet] = {}
    for array_id, tasks in json.decode(text):
        try:
            by_array[array_id] = by_array.get(array_id, TaskSet()) | TaskSet.parse(tasks)
        except ValueError:
            continue  # no array can have such tasks
    return by_array


def event_field(name: str) -> str:
    """The SQL for a field of an event's body. For jobtail's own names only, as nothing is escaped."""
    return f"json_extract(CAST(body AS TEXT), '$.{name}')"


def json_list(values: Iterable[object]) -> str:
    """A list as one parameter, for SQLite's json_each."""
    return json.encode(list(values)).decode()

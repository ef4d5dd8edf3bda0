"""The events of managers, their tasks and their workers, in words."""

from jobtail.model.events import MANAGER_KINDS, StoredEvent
from jobtail.model.managers import name_of_manager
from jobtail.model.text import clip, printable
from jobtail.words.units import amount

_KINDS = frozenset({*MANAGER_KINDS, "task_exited"})
_TROUBLE = frozenset({"manager_stalled", "manager_silent", "task_looping", "worker_suspect"})
_NAME_COLUMNS = 24


def is_manager_event(event: StoredEvent) -> bool:
    return event["kind"] in _KINDS


def is_trouble(event: StoredEvent) -> bool:
    """One failed task is not, since a run may have thousands. The end of their run is, once."""
    if event["kind"] in ("manager_exited", "manager_gone"):
        has_failures = event.get("tasks_failed") and not event.get("after")
        return bool(has_failures or (event.get("tasks_left") and event.get("after") != "exited"))
    return event["kind"] in _TROUBLE


def manager_name(event: StoredEvent) -> str:
    return name_of_manager(event.get("project"), event.get("port"), event["source"], event.get("manager_pid"))


def subject(event: StoredEvent, whole: bool = False) -> str:
    """Unless `whole`, a long name ends in an ellipsis."""
    if "task_id" in event:
        name = f"task {event['task_id']}"
    elif event["kind"] == "worker_suspect":
        name = f"worker {_worker(event)}"
    else:
        name = manager_name(event)
    return printable(name) if whole else clip(printable(name), _NAME_COLUMNS)


def change(event: StoredEvent) -> str:
    kind, count = event["kind"], event["count"]
    if "task_id" in event:
        words = _task_change(event)
    elif kind == "worker_suspect":
        words = f"fails every task: {event['failures']:,} so far; last time, {event['evidence']}"
    elif kind.startswith(("workers_", "tasks_")):
        noun, _, verb = kind.partition("_")
        words = f"{count} {noun if count != 1 else noun[:-1]} {verb}"
    else:
        words = "queue drained" if kind == "queue_drained" else kind.partition("_")[2]
        words += f": {event['reason']}" if event.get("reason") else ""
        words += f" ({event['hint']})" if event.get("hint") else ""
        counts = ((event.get(f"tasks_{what}"), what) for what in ("failed", "left"))
        if tasks := " and ".join(f"{amount(number, 'task')} {what}" for number, what in counts if number):
            words += f" with {tasks}"
    return printable(words)


def detail(event: StoredEvent) -> str:
    """Its owner and host, or its category, manager and worker."""
    if "port" in event:
        parts = [event.get("owner"), event.get("host")]
    else:
        parts = [
            event.get("category") and f"category {event['category']}",
            f"manager {manager_name(event)}" + (f" of {event['owner']}" if event.get("owner") else ""),
            "task_id" in event and event.get("worker") and f"on {_worker(event)}",
        ]
    return printable(", ".join(part for part in parts if part))


def _worker(event: StoredEvent) -> str:
    return str(event.get("worker_address") or event["worker"])


def _task_change(event: StoredEvent) -> str:
    why, attempt = event["evidence"], event.get("attempt")
    if event["kind"] == "task_looping":
        return f"is retried over and over: {attempt} attempts so far; last time, {why}"
    if event["kind"] == "task_retried":
        return f"will be tried again after attempt {attempt}: {why}"
    return f"failed at attempt {attempt}: {why}" if attempt and attempt > 1 else f"failed: {why}"

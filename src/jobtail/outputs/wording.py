"""Events in words, for terminals, pages and messages."""

import re

import msgspec

from jobtail.model.events import Event, StoredEvent
from jobtail.model.states import UNSUCCESSFUL_ENDS
from jobtail.model.text import clip, printable
from jobtail.model.times import brief_duration

_TROUBLE = frozenset({"job_stalled", "job_vanished", "manager_stalled", "manager_silent", "source_down"})
_RAW_CONTROLS = re.compile("[\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_encode = msgspec.json.Encoder(enc_hook=str).encode


def as_stored(event: Event) -> StoredEvent:
    stored: StoredEvent = msgspec.to_builtins(event)
    return stored


def json_line(value: object, **_: object) -> str:
    """JSON escapes most control characters; these others could also drive a terminal or split a line."""
    line = _encode(value).decode()
    return line if line.isascii() else _RAW_CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", line)


def is_trouble(event: StoredEvent) -> bool:
    kind = event["kind"]
    return kind in _TROUBLE or (kind == "job_state_changed" and event["to"] in UNSUCCESSFUL_ENDS)


def job_label(event: StoredEvent) -> str:
    """As squeue spells it."""
    if "array_job_id" not in event:
        return str(event["job_id"])
    tasks = event["array_tasks"]
    return f"{event['array_job_id']}_{tasks if tasks.isdecimal() else f'[{clip(tasks, 16)}]'}"


def subject(event: StoredEvent) -> str:
    """What the event is about."""
    kind = event["kind"]
    if kind.startswith("job_"):
        return f"job {job_label(event)}"
    if "port" in event:
        return clip(printable(event["project"] or f"port {event['port']}"), 24)
    if kind == "task_exited":
        return f"task {event['task_id']}"
    if kind == "profile_recorded":
        return f"run {event['run'][:6]}"
    return clip(
        printable(f"node {event['name']}" if kind.startswith("node_") else f"source {event['source']}"), 24
    )


def change(event: StoredEvent) -> str:
    """What happened to it."""
    kind, count = event["kind"], event["count"]
    ending = " ".join(filter(None, (event.get("exit_code"), event.get("signal"))))
    if kind in ("job_state_changed", "node_state_changed"):
        words = [f"{event['from']} → {event['to']}" if event["from"] else event["to"], ending]
        words.append(event.get("cancelled_by") and f"by {event['cancelled_by']}")
        words.append(kind == "node_state_changed" and event["reason"] and f"({event['reason']})")
    elif kind == "job_vanished":
        words = ["vanished", event["from"] and f"while {event['from']}"]
    elif kind == "task_exited":
        words = ["exited", ending, event["result"] != "SUCCESS" and event["result"]]
    elif kind == "profile_recorded":
        words = [f"{event['seconds']:g} s, {event['threads']} threads,", f"imbalance {event['imbalance']}"]
        words.append(event["change_seconds"] is not None and f"({event['change_seconds']:+g} s)")
    elif kind.startswith(("workers_", "tasks_")):
        noun, _, verb = kind.partition("_")
        words = [str(count), noun if count != 1 else noun[:-1], verb]
    else:
        verb = "queue drained" if kind == "queue_drained" else kind.partition("_")[2]
        reason = None if kind == "job_requeued" else event.get("reason")
        words = [f"{verb}: {reason}" if reason else verb, event.get("hint") and f"({event['hint']})"]
        words.append(event.get("tasks_left") and f"with {event['tasks_left']} tasks left")
    return printable(" ".join(word for word in words if word))


def detail(event: StoredEvent) -> str:
    """Whose it is, and what else helps to tell it from its like."""
    ran = event.get("exit_code") and event.get("run_time_seconds")
    parts = (
        event.get("user") or event.get("owner"),
        event["kind"].startswith("job_") and event["name"],
        event.get("host"),
        event.get("command"),
        ran and f"ran {brief_duration(ran)}",
    )
    return printable(", ".join(part for part in parts if part))


def headline(event: StoredEvent) -> str:
    extra = detail(event)
    return f"{subject(event)} {change(event)}" + (f" ({clip(extra, 120)})" if extra else "")

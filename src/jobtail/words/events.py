"""Events in words, for terminals, pages and messages."""

from typing import Any

import msgspec

from jobtail.model.events import Event, StoredEvent
from jobtail.model.states import is_failure
from jobtail.model.text import clip, printable
from jobtail.model.times import HOUR, brief_duration
from jobtail.words import manager_events as manager_wording
from jobtail.words.causes import cause_name
from jobtail.words.labels import event_label
from jobtail.words.units import amount, hours, percent

_TROUBLE = frozenset({"job_stalled", "job_vanished", "job_near_limit", "node_suspect", "source_down"})
# After these Slurm runs the job again, and its owner has nothing to fix.
_ROUTINE_REQUEUES = (None, "requeued", "preempted", "node_failure")


def as_stored(event: Event) -> StoredEvent:
    stored: StoredEvent = msgspec.to_builtins(event)
    return stored


def is_trouble(event: StoredEvent) -> bool:
    if manager_wording.is_manager_event(event):
        return manager_wording.is_trouble(event)
    kind = event["kind"]
    if kind == "job_requeued":
        return event.get("cause") not in _ROUTINE_REQUEUES
    return kind in _TROUBLE or (kind == "job_state_changed" and is_failure(event["to"], event.get("cause")))


def subject(event: StoredEvent, whole: bool = False) -> str:
    """What the event is about. Unless `whole`, a long name ends in an ellipsis."""
    if manager_wording.is_manager_event(event):
        return manager_wording.subject(event, whole)
    kind = event["kind"]
    if kind.startswith("job_"):
        return f"job {event_label(event, whole)}"
    if kind == "profile_recorded":
        name = f"run {event['run'][:6]}"
    else:
        name = f"node {event['name']}" if kind.startswith("node_") else f"source {event['source']}"
    return printable(name) if whole else clip(printable(name), 24)


def _cause(event: StoredEvent) -> str | None:
    """The cause, where it says more than the state and the exit code beside it."""
    cause = event.get("cause")
    is_plain = cause in ("exit_status", "cancelled") or (cause or "").upper() == event["to"]
    if not cause or is_plain or event.get("cancelled_by") or (cause == "signal" and event.get("signal")):
        return None
    return f"({cause_name(cause)})"


def _requeue(event: StoredEvent) -> str:
    """Say how the attempt before a requeue ended."""
    cause, code = event.get("cause"), event.get("exit_code")
    if cause == "requeued":
        what = cause_name(cause)
    else:
        what = f"requeued: {cause_name(cause)}" if cause else "requeued"
    facts = (
        code not in (None, "0:0") and f"exit {code}",
        event.get("attempt_state") and event.get("node_list") and f"was on {event['node_list']}",
    )
    known = ", ".join(fact for fact in facts if fact)
    return f"{what} ({known})" if known else what


def _nearness(event: StoredEvent) -> str:
    if event["reason"] == "time":
        used, limit = event.get("run_time_seconds"), event.get("time_limit_seconds")
    else:
        used, limit = event.get("max_rss_bytes"), event.get("memory_bytes")
    return f"near its {event['reason']} limit" + (
        f" ({percent(used / limit)} used)" if used and limit else ""
    )


def _idleness(event: StoredEvent) -> str:
    held, waiting = event.get("gpu_hours"), event.get("waiting_jobs")
    facts = (
        event.get("interactive") and "an interactive session",
        event["evidence"],
        held and f"{hours(held * HOUR)} GPU-hours held",
        waiting and f"keeping {amount(waiting, 'job')} of other users waiting",
    )
    return f"({'; '.join(fact for fact in facts if fact)})"


def _suspicion(event: StoredEvent) -> str:
    if event["kind"] == "node_cleared":
        has_recovered = event.get("reason") == "recovered"
        return f"no longer suspect: {'its jobs succeed again' if has_recovered else 'no recent failures'}"
    here = f"{event['failures']:,} of {event['attempts']:,} attempts by {event['users']:,} users failed on it"
    elsewhere = f"{event['failures_elsewhere']:,} of {event['attempts_elsewhere']:,} elsewhere"
    return f"suspect: {here}, against {elsewhere}"


def change(event: StoredEvent) -> str:
    """What happened to the event's subject."""
    if manager_wording.is_manager_event(event):
        return manager_wording.change(event)
    kind = event["kind"]
    ending = " ".join(filter(None, (event.get("exit_code"), event.get("signal"))))
    if kind == "job_requeued":
        words: list[Any] = [_requeue(event)]
    elif kind == "job_near_limit":
        words = [_nearness(event)]
    elif kind in ("node_suspect", "node_cleared"):
        words = [_suspicion(event)]
    elif kind in ("job_state_changed", "node_state_changed"):
        has_moved = event["from"] not in (None, event["to"])
        words = [f"{event['from']} → {event['to']}" if has_moved else event["to"], ending, _cause(event)]
        words.append(event.get("cancelled_by") and f"by {event['cancelled_by']}")
        if kind == "node_state_changed" and event["reason"]:
            words.append(f"({'now: ' if event['from'] == event['to'] else ''}{event['reason']})")
    elif kind == "job_vanished":
        words = ["vanished", event["from"] and f"while {event['from']}"]
    elif kind == "profile_recorded":
        words = [f"{event['seconds']:g} s, {event['threads']} threads,", f"imbalance {event['imbalance']}"]
        words.append(event["change_seconds"] is not None and f"({event['change_seconds']:+g} s)")
    else:
        verb = kind.partition("_")[2]
        words = [f"{verb}: {event['reason']}" if event.get("reason") else verb]
        words.append(kind == "job_stalled" and event.get("evidence") and _idleness(event))
    return printable(" ".join(word for word in words if word))


def detail(event: StoredEvent) -> str:
    """The job's owner, its name and how long it ran."""
    if manager_wording.is_manager_event(event):
        return manager_wording.detail(event)
    ran = (event.get("exit_code") or event.get("attempt_state")) and event.get("run_time_seconds")
    parts = (
        event.get("user"),
        event["kind"].startswith("job_") and (event.get("workflow_step") or event["name"]),
        event.get("command"),
        ran and f"ran {brief_duration(ran)}",
    )
    return printable(", ".join(part for part in parts if part))


def headline(event: StoredEvent) -> str:
    extra = detail(event)
    return f"{subject(event)} {change(event)}" + (f" ({clip(extra, 120)})" if extra else "")

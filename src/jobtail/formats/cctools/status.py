"""The status of managers and factories: a record from its keys and values, and the tools' JSON replies."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from jobtail.formats.items import Problem
from jobtail.formats.json_text import decode_all, depth_after
from jobtail.model.errors import SourceError
from jobtail.model.limits import CATEGORIES_PER_MANAGER, LARGEST_NUMBER, MIB
from jobtail.model.managers import SafeReply, Worker
from jobtail.model.records import MANAGER_FIGURES, Category, Factory, Manager
from jobtail.model.times import LATEST

Status = Manager | Factory

_SYSTEMS = {"wq_master": "work_queue", "wq_manager": "work_queue", "vine_manager": "taskvine"}
_FACTORY_TYPES = ("wq_factory", "vine_factory")
_FACTORY_WORKERS = {
    "needed": "workers_needed",
    "submitted": "workers_submitted",
    "requested": "workers_requested",
    "to_connect": "workers_to_connect",
    "max": "max_workers",
}
_LONGEST_TEXT = 256
# Together these cover all of a manager's time. TaskVine's time_scheduling is a part of time_send.
TIMERS = (
    "time_send",
    "time_receive",
    "time_status_msgs",
    "time_internal",
    "time_polling",
    "time_application",
)
# Figures that do not go by their own name in the record. The first key present is used.
_KEYS = {
    "tasks_done": ("tasks_done", "tasks_complete"),
    "tasks_dispatched": ("tasks_dispatched", "total_tasks_dispatched"),
    "workers_connected": ("workers_connected", "workers"),
    "workers_fast_aborted": ("workers_fast_aborted", "workers_slow"),
    "connection_failures": ("workers_lost",),
    "cache_inuse_bytes": ("inuse_cache",),
    "workers_lost": (),
    "workers_blocked": (),
}
_SOURCES = {
    name: _KEYS.get(name, (name.removesuffix("_bytes").removesuffix("_seconds"),)) for name in MANAGER_FIGURES
}
# Every key that is read; a status page is recognised by them.
KEYS = frozenset(
    [key for keys in _SOURCES.values() for key in keys]
    + ["type", "project", "owner", "name", "address", "port", "version", "starttime", "lastheardfrom"]
    + ["time_when_started", "categories", "workers_blocked", "project_regex", *_FACTORY_WORKERS.values()]
)


def status_records(objects: Iterable[Any], now: int | None) -> Iterator[Status | Problem]:
    for fields in objects:
        try:
            if isinstance(fields, dict) and (record := status_record(fields, now)):
                yield record
        except ValueError as error:
            yield Problem.of(error)


def salvage(text: str, now: int | None) -> Iterator[Status | Problem]:
    """Reads a reply that is not valid JSON, line by line. A catalog prints one record a line."""
    for line in text.split("\n"):
        line = line.strip().removeprefix("[").removesuffix("]")
        if line.startswith('{"'):
            try:
                depth_after(line)
                yield from status_records(list(decode_all(line)), now)
            except ValueError as error:
                yield Problem("unreadable", f"a status record is not JSON: {error}")


def parse_reply(reply: bytes, now: int) -> list[Status | Problem]:
    """A live reply, which must be a whole list to count as an answer."""
    text = reply.decode(errors="replace").strip()
    if not (text.startswith("[") and text.endswith("]")):
        raise SourceError("the reply is not a whole JSON list")
    try:
        depth_after(text)
        (objects,) = decode_all(text)
    except ValueError as error:
        found = list(salvage(text, now))
        if all(isinstance(item, Problem) for item in found):
            raise SourceError(f"the reply is not JSON: {error}") from None
        return found if any(isinstance(item, Problem) for item in found) else [*found, Problem.of(error)]
    return list(status_records(objects, now))


def parse_categories(reply: bytes) -> list[Category]:
    """The reply to `-l -A HOST PORT`."""
    return _categories(_entries(reply, "category"))


def parse_workers(reply: bytes) -> list[Worker]:
    """The reply to `-l -W HOST PORT`."""
    return [
        Worker(
            id=f"{_text(entry.get('address_port', entry.get('addrport')))} {_whole(entry.get('start_time'))}",
            tasks=_whole(entry.get("total_tasks_running")) or 0,
            resources={name: int(n) for name, n in read_figures(entry, SafeReply.RESOURCES).items()},
        )
        for entry in _entries(reply, "hostname")
    ]


def _entries(reply: bytes, key: str) -> list[dict[str, Any]]:
    text = reply.decode(errors="replace")
    try:
        depth_after(text)
        (entries,) = decode_all(text)
    except ValueError as error:
        raise SourceError(f"the manager's reply is not JSON: {error}") from None
    if not isinstance(entries, list) or not all(isinstance(each, dict) and key in each for each in entries):
        raise SourceError(f"the manager's reply is not a list of entries with a {key}")
    return entries


def status_record(fields: Mapping[str, Any], now: int | None) -> Manager | Factory | None:
    """None for the other services that share a catalog."""
    kind = fields.get("type", "wq_master" if "tasks_waiting" in fields else None)
    if kind in _FACTORY_TYPES:
        return _factory(fields, now)
    if not isinstance(kind, str) or kind not in _SYSTEMS:
        return None
    port = _whole(fields.get("port"))
    if port is None:
        raise ValueError("a manager's record has no port; it may be cut short")
    if port == 0:
        return None  # nothing listens there, and it marks a manager that is known only from its logs
    started, timers = _whole(fields.get("time_when_started")), [_whole(fields.get(key)) for key in TIMERS]
    own_clock = None
    if started and None not in timers:
        own_clock = min((started + sum(filter(None, timers))) / 1e6, LATEST)
    last_heard = _time(fields.get("lastheardfrom"))
    return Manager(
        system=_SYSTEMS[kind],
        project=_text(fields.get("project")),
        owner=_text(fields.get("owner")),
        host=_text(fields.get("name")),
        address=_text(fields.get("address")),
        port=port,
        version=_text(fields.get("version")),
        start_time=_time(fields.get("starttime")),
        last_heard_time=last_heard,
        own_clock=own_clock,
        figures=read_figures(fields),
        categories=tuple(_categories(fields.get("categories"))[:CATEGORIES_PER_MANAGER]),
        captured_at=now or max(int(own_clock or 0), last_heard or 0) or None,
        start_microseconds=started or None,
    )


def read_figures(fields: Mapping[str, Any], names: Iterable[str] = MANAGER_FIGURES) -> dict[str, int | float]:
    figures: dict[str, int | float] = {}
    for name in names:
        amount = next((_whole(fields[key]) for key in _SOURCES[name] if key in fields), None)
        if amount is not None:
            scale = MIB if name.endswith("_bytes") else 1
            figures[name] = amount / 1e6 if name.endswith("_seconds") else min(amount * scale, LARGEST_NUMBER)
    if "workers_blocked" in fields:  # a list of hosts
        figures["workers_blocked"] = len(_listed(fields["workers_blocked"]))
    # The record's own workers_lost counts port checks and misses hung nodes.
    departures = [
        figures.get(f"workers_{how}") for how in ("removed", "released", "idled_out", "fast_aborted")
    ]
    if None not in departures:
        removed, *asked_to = (amount or 0 for amount in departures)
        figures["workers_lost"] = max(0, removed - sum(asked_to))
    return figures


def _categories(value: object) -> list[Category]:
    found = {
        name: Category(
            name,
            tasks_waiting=_whole(item.get("tasks_waiting")),
            tasks_running=_whole(item.get("tasks_running")),
            tasks_on_workers=_whole(item.get("tasks_on_workers")),
            # A category's tasks_done counts only successes, except where there is a tasks_successful.
            tasks_succeeded=_whole(item.get("tasks_successful", item.get("tasks_done"))),
            tasks_failed=_whole(item.get("tasks_failed")),
        )
        for item in _listed(value)
        # "whole queue" repeats the totals.
        if isinstance(item, dict) and (name := _text(item.get("category"))) and name != "whole queue"
    }
    return [found[name] for name in sorted(found)]


def _factory(fields: Mapping[str, Any], now: int | None) -> Factory:
    amounts = {state: _whole(fields.get(key)) for state, key in _FACTORY_WORKERS.items()}
    return Factory(
        project=_text(fields.get("project_regex")),
        owner=_text(fields.get("owner")),
        host=_text(fields.get("name")),
        pid=_whole(str(fields.get("port")).lstrip("-")) or 0,
        workers={state: amount for state, amount in amounts.items() if amount is not None},
        captured_at=_time(fields.get("lastheardfrom")) or now,
    )


def _listed(value: object) -> list[Any]:
    if isinstance(value, str):
        try:
            value = next(decode_all(value), None)
        except ValueError:
            return []
    return value if isinstance(value, list) else []


def _whole(value: object) -> int | None:
    """A negative amount is an overflow in the manager (-2147483648), so it is unknown."""
    if isinstance(value, str) and len(value) < 30:
        value = value.removesuffix(".0")
        value = int(value) if value.isdecimal() else None
    return int(value) if isinstance(value, int | float) and 0 <= value <= LARGEST_NUMBER else None


def _time(value: object) -> int | None:
    seconds = _whole(value)
    return seconds if seconds and seconds <= LATEST else None


def _text(value: object) -> str | None:
    if not isinstance(value, str | int) or value in ("", "???"):
        return None
    return str(value)[:_LONGEST_TEXT].encode(errors="replace").decode()

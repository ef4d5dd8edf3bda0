"""Events and timelines as text. Only a terminal shortens a line."""

from collections.abc import Iterator, Sequence

import click

from jobtail.cli.output import fit_line, note_shortening, print_json, terminal_width
from jobtail.model.events import StoredEvent
from jobtail.model.text import printable
from jobtail.model.times import brief_duration, local_time, unix_time
from jobtail.words import events as wording


def _subject(event: StoredEvent, room: int | None) -> str:
    subject = wording.subject(event, whole=room is None)
    if subject != wording.subject(event, whole=True):
        note_shortening()
    return subject


def event_line(event: StoredEvent, room: int | None) -> str:
    moment = local_time(unix_time(event["time"]))
    text = f"{moment} {_subject(event, room):<10} {wording.change(event)}"
    line = fit_line(f"{text}  {wording.detail(event)}".rstrip(), room)
    news = click.style(line[len(moment) : len(text)], fg="red" if wording.is_trouble(event) else None)
    return moment + news + click.style(line[len(text) :], dim=True)


def print_events(events: Sequence[StoredEvent], as_json: bool) -> None:
    if events and as_json:
        print_json(events)
    elif events:
        room = terminal_width()
        click.echo("\n".join(event_line(event, room) for event in events))


def timeline_lines(job: str, events: list[StoredEvent]) -> Iterator[str]:
    last, room = events[-1], terminal_width()
    yield click.style(fit_line(printable(f"job {job}  {last['name'] or ''}".rstrip()), room), bold=True)
    keys = ("user", "account", "partition", "cpus", "gpus", "cluster")
    yield fit_line(printable(", ".join(f"{key} {last[key]}" for key in keys if last[key])), room)
    yield ""
    previous = None
    for event in events:
        moment = unix_time(event["time"])
        gap = "" if previous is None else f"+{brief_duration(max(0, moment - previous))}"
        tasks = f"{_subject(event, room).removeprefix('job ')} " if "array_job_id" in event else ""
        has_started = event["kind"] == "job_state_changed" and event["from"] != "RUNNING"
        place = f" on {event['node_list']}" if has_started and event.get("node_list") else ""
        line = f"{local_time(moment)} {gap:>7}  {tasks}{wording.change(event)}{printable(place)}"
        yield click.style(fit_line(line, room), fg="red" if wording.is_trouble(event) else None)
        previous = moment

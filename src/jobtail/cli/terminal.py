"""Events, status and timelines as text that fits the terminal."""

import shutil
from collections.abc import Iterator, Sequence

import click

from jobtail.cli.rows import print_json
from jobtail.cli.tables import fit_line, note_shortening, terminal_width
from jobtail.model.events import StoredEvent
from jobtail.model.text import clip, printable
from jobtail.model.times import brief_duration, local_time, unix_time
from jobtail.outputs import timeline, wording
from jobtail.outputs.status import Status

_STALLS_SHOWN = 40


def width() -> int:
    return max(40, shutil.get_terminal_size().columns)


def event_line(event: StoredEvent, room: int | None) -> str:
    moment = local_time(unix_time(event["time"]))
    subject = wording.subject(event, whole=room is None)
    if subject != wording.subject(event, whole=True):
        note_shortening()
    text = f"{moment} {subject:<10} {wording.change(event)}"
    line = fit_line(f"{text}  {wording.detail(event)}".rstrip(), room)
    news = click.style(line[len(moment) : len(text)], fg="red" if wording.is_trouble(event) else None)
    return moment + news + click.style(line[len(text) :], dim=True)


def print_events(events: Sequence[StoredEvent], as_json: bool) -> None:
    if events and as_json:
        print_json(events)
    elif events:
        room = terminal_width()
        click.echo("\n".join(event_line(event, room) for event in events))


def _table(rows: list[Sequence[object]]) -> Iterator[str]:
    cells = [[printable("?" if cell is None else cell) for cell in row] for row in rows]
    widths = [min(26, max(map(len, column))) for column in zip(*cells, strict=True)]
    for number, (*first, last) in enumerate(cells):
        padded = (clip(cell, room).ljust(room) for cell, room in zip(first, widths, strict=False))
        line = clip("  ".join((*padded, last)).rstrip(), width())
        yield line if number else click.style(line, bold=True)
    yield ""


def status_lines(status: Status, now: int) -> Iterator[str]:
    def age(moment: int | None) -> str:
        return brief_duration(max(0, now - moment)) if moment else "never"

    sources = [
        (s.name, s.cluster, "up" if s.up else "DOWN", age(s.last_success), s.note or "")
        for s in status.sources
    ]
    yield from _table([("SOURCE", "CLUSTER", "HEALTH", "LAST ANSWER", ""), *sources])
    for title, counts in (("JOBS", status.jobs), ("NODES", status.nodes)):
        rows = [
            (state, f"{count:,}", cluster)
            for cluster, states in counts.items()
            for state, count in states.items()
        ]
        if rows:
            yield from _table([(title, "COUNT", "CLUSTER"), *rows])
    if status.managers:
        managers = [
            (m.project, m.status, m.tasks_waiting, m.tasks_running, m.tasks_done, m.workers_connected)
            for m in status.managers
        ]
        yield from _table([("MANAGER", "STATUS", "WAITING", "RUNNING", "DONE", "WORKERS"), *managers])
    stalls = [
        (s.job_id or "manager", s.user, s.reason, age(s.since), s.name) for s in status.stalls[:_STALLS_SHOWN]
    ]
    if stalls:
        yield from _table([("STALLED", "USER", "REASON", "FOR", "NAME"), *stalls])
    if len(status.stalls) > len(stalls):
        yield f"and {len(status.stalls) - len(stalls):,} more stalls"
    if not stalls:
        yield "Nothing is stalled."


def timeline_lines(job: str, events: list[StoredEvent]) -> Iterator[str]:
    last, columns = events[-1], width()
    yield click.style(clip(printable(f"job {job}  {last['name'] or ''}"), columns), bold=True)
    facts = (
        f"{key} {last[key]}"
        for key in ("user", "account", "partition", "cpus", "gpus", "cluster")
        if last[key]
    )
    yield clip(printable(", ".join(facts)), columns)
    yield ""
    previous = None
    for event in events:
        moment = timeline.seconds(event["time"])
        gap = "" if previous is None else f"+{brief_duration(max(0, moment - previous))}"
        tasks = f"{wording.job_label(event)} " if "array_job_id" in event else ""
        line = f"{event['time'][:10]} {event['time'][11:]} {gap:>7}  {tasks}{wording.change(event)}"
        yield click.style(clip(line, columns), fg="red" if wording.is_trouble(event) else None)
        previous = moment

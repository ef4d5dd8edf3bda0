"""States, times and amounts as the pages spell them. Times are local to the daemon, as on its terminals."""

import re
import time
from typing import Final
from urllib.parse import quote

from markupsafe import Markup, escape

from jobtail.model.node_states import FAULTY_STATES, USABLE_STATES
from jobtail.model.states import UNSUCCESSFUL_ENDS, VANISHED, stage
from jobtail.model.text import printable
from jobtail.model.times import brief_duration, iso, local_time, unix_time
from jobtail.web.pages.address import url

TONES: Final = ("bad", "paused", "running", "waiting", "done")  # what most needs to be seen comes first
_COMMAND = re.compile(r"`([^`]+)`|(?<!\S)(--[a-z-]+=[^\s$]*[^\s$.,])")
_JOB_ID = re.compile(r"\d+(?:_\d+|_\[[\d,:-]+\]|\+\d+)?")
# As in "job 12", "`jobtail why 12_3`" and "3 jobs (12, 13 and 14)".
_JOBS_NAMED = re.compile(
    rf"\b(?:[Jj]ob|[Aa]rray|jobtail why|jobtail jobs) {_JOB_ID.pattern}"
    rf"|(?<=jobs \()(?:{_JOB_ID.pattern}(?:, | and (?!\d+ more)|(?=\))))+"
)


def tone(state: str) -> str:
    if state in UNSUCCESSFUL_ENDS or state == VANISHED:
        return "bad"
    if state in ("SUSPENDED", "STOPPED"):
        return "paused"
    return ("waiting", "running", "done")[stage(state)]


def node_tone(state: str) -> str:
    """The colour of a node's summary state."""
    if state in USABLE_STATES:
        return "done" if state == "IDLE" else "running"
    return "paused" if state in ("DRAIN", "MAINTENANCE") else "bad" if state in FAULTY_STATES else "waiting"


def spaced(name: str) -> str:
    return name.lower().replace("_", " ")


def number(value: float | None) -> str:
    return "?" if value is None else f"{value:,.0f}"


def seconds_of(moment: int | str) -> int:
    return unix_time(moment) if isinstance(moment, str) else moment


def clock(moment: int | str, exact: bool = False) -> str:
    """A time of day, with the date unless it is today, and the year unless it is this year."""
    then, today = time.localtime(seconds_of(moment)), time.localtime()
    day = "" if then[:3] == today[:3] else "%b %d " if then.tm_year == today.tm_year else "%Y-%m-%d "
    return time.strftime(day + ("%H:%M:%S" if exact else "%H:%M"), then)


def when(moment: int | str, exact: bool = False) -> Markup:
    seconds = seconds_of(moment)
    tag = Markup('<time datetime="{}" title="{}">{}</time>')
    return tag.format(iso(seconds), local_time(seconds), clock(seconds, exact))


def age(moment: int | str) -> Markup:
    """The page's script keeps it counting."""
    seconds = seconds_of(moment)
    return Markup('<span data-since="{}">{}</span>').format(
        seconds, brief_duration(max(0, time.time() - seconds))
    )


def with_job_links(sentence: str, cluster: str | None, start: int = 0) -> Markup:
    """Each job that is named from `start` on becomes a link to its page."""

    def link(job: re.Match[str]) -> str:
        address = url(f"/job/{quote(job[0])}", [("cluster", cluster)] if cluster else [])
        return Markup('<a href="{}">{}</a>').format(address, job[0])

    def linked(named: re.Match[str]) -> str:
        return _JOB_ID.sub(link, named[0]) if named.start() >= start else named[0]

    text = sentence if isinstance(sentence, Markup) else escape(printable(sentence))
    return Markup(_JOBS_NAMED.sub(linked, text))


def with_commands(sentence: str) -> Markup:
    """What an explanation sets in backticks is set as code, and so are sbatch's options."""
    pieces = enumerate(_COMMAND.split(printable(sentence)))
    return Markup().join(
        Markup("<code>{}</code>").format(piece) if at % 3 else piece for at, piece in pieces if piece
    )

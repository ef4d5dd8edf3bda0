"""The pages for people. They need no script, and load nothing from anywhere else."""

import time
from itertools import islice
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from jobtail import __version__
from jobtail.model.events import KINDS, StoredEvent
from jobtail.model.states import UNSUCCESSFUL_ENDS, stage
from jobtail.model.text import clip, printable
from jobtail.model.times import brief_duration, iso
from jobtail.outputs import timeline, wording
from jobtail.outputs.status import Status
from jobtail.store import EventFilter, StoreReader

_EVENTS_SHOWN = 30
_TIMELINES_SHOWN = 8
_EVENTS_OF_A_JOB = 2000
_NO_LAST_ID = 2**62


def _tone(state: str) -> str:
    if state in UNSUCCESSFUL_ENDS or state in ("VANISHED", "DOWN", "NOT_RESPONDING"):
        return "bad"
    if state in ("SUSPENDED", "STOPPED", "DRAIN"):
        return "paused"
    return ("waiting", "running", "done")[stage(state)]


def _span(lanes: list[timeline.Lane], now: int) -> tuple[int, int]:
    stretches = [stretch for lane in lanes for stretch in (*lane.stretches, *lane.stalls)]
    start = min((stretch.start for stretch in stretches), default=now)
    return start, max([start + 1, *(stretch.end or now for stretch in stretches)])


_templates = Environment(
    loader=PackageLoader("jobtail.outputs.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(printable=printable, clip=clip, duration=brief_duration, iso=iso, tone=_tone)
_templates.globals.update(wording=wording, span=_span, version=__version__, kinds=KINDS)


def _history(store: StoreReader, job: str) -> list[StoredEvent]:
    return store.page(EventFilter(job=job), limit=_EVENTS_OF_A_JOB, before=_NO_LAST_ID)[0][::-1]


def front_page(
    store: StoreReader,
    status: Status,
    wanted: EventFilter,
    before: int | None,
    form: dict[str, str],
    complaint: str | None,
) -> str:
    events, resume = store.page(wanted, limit=_EVENTS_SHOWN, before=before or _NO_LAST_ID)
    jobs = dict.fromkeys(
        event.get("array_job_id") or event["job_id"] for event in events if "job_id" in event
    )
    histories = ((job, _history(store, job)) for job in islice(jobs, _TIMELINES_SHOWN))
    return _templates.get_template("front.html").render(
        status=status,
        events=events,
        timelines=[(job, history[-1], timeline.lanes(history)) for job, history in histories if history],
        older=resume and urlencode({**form, "before": resume}),
        form=form,
        complaint=complaint,
        now=int(time.time()),
    )


def job_page(store: StoreReader, job: str) -> tuple[str, bool]:
    events = _history(store, job)
    template = _templates.get_template("job.html")
    return template.render(job=job, events=events, lanes=timeline.lanes(events), now=int(time.time())), bool(
        events
    )

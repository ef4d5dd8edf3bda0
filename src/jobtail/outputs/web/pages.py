"""The pages for people. They need no script, and load nothing from anywhere else."""

import time
from itertools import islice
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from jobtail import __version__
from jobtail.model.events import KINDS
from jobtail.model.states import UNSUCCESSFUL_ENDS, stage
from jobtail.model.text import clip, printable
from jobtail.model.times import brief_duration, iso
from jobtail.model.tracked import NEVER
from jobtail.outputs import timeline, wording
from jobtail.queries.events import History, event_filter, split_by_job
from jobtail.queries.filters import Filter, JobId, read_job_id
from jobtail.queries.status import Status
from jobtail.store import StoreReader

_EVENTS_SHOWN = 30
_TIMELINES_SHOWN = 8
_EVENTS_OF_A_JOB = 2000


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
_templates.globals.update(
    wording=wording, span=_span, version=__version__, kinds=KINDS, lanes_of=timeline.lanes
)


def _histories(
    store: StoreReader, job: JobId, cluster: str | None, before: int | None = None
) -> tuple[list[History], int | None]:
    """From the id's newest events, and the id below which there may be more."""
    wanted = event_filter(Filter(jobs=(job,), cluster=cluster))
    events, older = store.page(wanted, limit=_EVENTS_OF_A_JOB, before=before or NEVER)
    return split_by_job(store, reversed(events)), older


def front_page(
    store: StoreReader,
    status: Status,
    wanted: Filter,
    before: int | None,
    form: dict[str, str],
    complaint: str | None,
) -> str:
    events, resume = store.page(event_filter(wanted), limit=_EVENTS_SHOWN, before=before or NEVER)
    shown = {event["id"] for event in events}
    jobs = dict.fromkeys(
        (JobId(event.get("array_job_id") or event["job_id"]), event["cluster"])
        for event in events
        if "job_id" in event
    )
    histories = (
        history
        for job in jobs
        for history in _histories(store, *job)[0]
        if any(event["id"] in shown for event in history.events)
    )
    return _templates.get_template("front.html").render(
        status=status,
        events=events,
        histories=list(islice(histories, _TIMELINES_SHOWN)),
        older=resume and urlencode({**form, "before": resume}),
        form=form,
        complaint=complaint,
        now=int(time.time()),
    )


def job_page(store: StoreReader, job: str, cluster: str | None, before: int | None) -> tuple[str, bool]:
    """The page, and whether the id names any job."""
    try:
        named, complaint = read_job_id(job), None
    except ValueError as error:
        named, complaint = None, str(error)
    histories, older = _histories(store, named, cluster, before) if named else ([], None)
    page = _templates.get_template("job.html").render(
        job=job,
        histories=histories,
        complaint=complaint,
        older=older and urlencode({"cluster": cluster or "", "before": older}),
        now=int(time.time()),
    )
    return page, bool(histories)

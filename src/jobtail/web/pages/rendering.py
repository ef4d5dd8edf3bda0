"""Fills a template. Every value is escaped, and its control characters are spelled out."""

import time
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from jobtail import __version__
from jobtail.api.nodes import whole_state
from jobtail.api.sources import SourceList
from jobtail.model.filter import choices
from jobtail.model.log_paths import log_paths
from jobtail.model.node_states import STATE_WORDS, summary_state
from jobtail.model.text import printable
from jobtail.model.times import brief_duration, iso, local_time
from jobtail.web.pages import address, words
from jobtail.web.pages.charts import task_map
from jobtail.web.pages.page import Context, Values
from jobtail.words import events as wording
from jobtail.words.causes import cause_name
from jobtail.words.labels import event_label, job_label
from jobtail.words.units import amount, hours, percent, size


def _as_text(value: object) -> object:
    if value is None:
        return ""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _link(path: str, subject: str = "", **parameters: object) -> str:
    pairs = [(name, str(value)) for name, value in parameters.items() if value is not None]
    return address.url(path + quote(subject, safe=""), pairs)


_templates = Environment(
    loader=PackageLoader("jobtail.web.pages"),
    autoescape=True,
    finalize=_as_text,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(
    {
        function.__name__: function
        for function in (
            *(words.age, words.clock, words.node_tone, words.number),
            *(words.seconds_of, words.spaced, words.tone, words.when, words.with_commands),
            *(log_paths, words.with_job_links),
            *(amount, event_label, hours, iso, local_time, percent, size, summary_state, whole_state),
        )
    },
    job_label=job_label,
    task_map=task_map,
    cause_words=cause_name,
    duration=brief_duration,
)
_templates.globals.update(
    link=_link,
    wording=wording,
    version=__version__,
    choices=choices,
    node_states=sorted(STATE_WORDS),
    FLAGS=address.FLAGS,
    TIMES=address.TIMES,
    PAGING=address.PAGING,
)


def render(template: str, page: Context, frame: SourceList, values: Values) -> str:
    notices: dict[str, str] = {}
    for notice in (*frame.freshness.notices, *page.notices):
        notices.setdefault(notice.partition(". ")[0], notice)  # a kept answer may have an older wording
    return _templates.get_template(f"{template}.html").render(
        values,
        address=page.address,
        viewer=page.viewer,
        now=page.now,
        as_of=page.as_of,
        zone=time.strftime("%Z"),
        clusters=frame.clusters,
        sources=frame.sources,
        notices=list(notices.values()),
    )

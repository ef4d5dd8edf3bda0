"""`sources`: the health of each source, and how old its data is. One that answers may have nothing new."""

from collections.abc import Iterator

from msgspec import Struct

from jobtail.api.notices import ALL_TOPICS, SourceState, Topic, accounting_lag, data_time, source_state
from jobtail.api.question import Answer, Request
from jobtail.api.view import View
from jobtail.model.stored import (
    Health,
    SweepState,
    seconds_behind,
    sweep_space,
)
from jobtail.model.times import brief_duration


class SourceRow(Struct):
    name: str
    cluster: str
    up: bool
    last_success: int | None
    note: str | None
    last_data: int | None  # a file can be readable and yet not have been written for hours
    accounting_behind_seconds: int | None
    state: SourceState
    data_time: int | None  # the time that its newest data describes


class SourceList(Answer):
    sources: list[SourceRow]
    clusters: list[str]  # all of them, whatever the filter


class SourcesRequest(Request[SourceList], frozen=True, kw_only=True):
    """Of `wanted`, only the cluster chooses sources."""

    about: tuple[Topic, ...] = ALL_TOPICS

    def topics(self) -> tuple[Topic, ...]:
        return self.about


def answer(view: View, request: SourcesRequest) -> SourceList:
    return SourceList(source_rows(view, request.wanted.cluster), view.clusters())


def source_rows(view: View, cluster: str | None) -> list[SourceRow]:
    return [_row(view, name, health) for name, health in view.sources(cluster).items()]


def _row(view: View, name: str, health: Health) -> SourceRow:
    sweep = view.recall(sweep_space(health.cluster), name, SweepState)
    return SourceRow(
        name=name,
        cluster=health.cluster,
        up=health.is_up,
        last_success=health.last_success,
        note=health.error or "; ".join(_notes(view, name, health)) or None,
        last_data=health.last_data,
        accounting_behind_seconds=seconds_behind(sweep, health),
        state=source_state(health, view.now),
        data_time=data_time(health),
    )


def _notes(view: View, name: str, health: Health) -> Iterator[str]:
    if health.files == 0:
        yield "no file matches yet"
    for query in sorted(query for query, works in health.queries.items() if not works):
        why = health.turned_off.get(query)
        yield f"no {query} ({why})" if why else f"the query for {query} fails"
    if lag := accounting_lag(view, name, health):
        yield f"accounting is {brief_duration(lag)} behind, so some ends have yet to be told"

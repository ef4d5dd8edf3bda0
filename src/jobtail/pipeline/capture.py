"""Takes one capture's bytes through to the tracker. Tailing and replay share it, so they agree."""

import re
from collections.abc import Iterable

from jobtail.formats.capture import Bookmark, CaptureReader
from jobtail.formats.items import Coverage, Item, Problem, Sighting, SnapshotEnd
from jobtail.formats.zones import Zone
from jobtail.model.policy import Origin
from jobtail.model.records import Factory, Job, Manager
from jobtail.pipeline.core import Pipeline
from jobtail.tracking.view import View, file_lister

_SERIAL = re.compile(r"\d+")
_PASSING_SUFFIX = re.compile(r"(?:\.(?:tmp|part|new|gz))*$")


def family_of(path: str) -> str:
    """Files whose paths differ only in their digits are taken for successive snapshots of one queue."""
    return _SERIAL.sub("", _PASSING_SUFFIX.sub("", path, count=1)).rstrip("._-")


class CaptureFeed:
    """`series` names the files that speak for the same jobs; `written_at` dates what has no date."""

    def __init__(
        self,
        pipeline: Pipeline,
        origin: Origin,
        path: str,
        series: str,
        zones: tuple[Zone | None, Zone],
        bookmark: Bookmark | None = None,
        fast: bool = True,
    ) -> None:
        self.path, self.series = path, series
        self.written_at = pipeline.tick()
        self.records = 0
        self._pipeline, self._origin = pipeline, origin
        self._cluster = pipeline.tracker.cluster(origin.cluster)
        self._view = self._new_view()
        self._is_new = bookmark is None
        self.reader = CaptureReader(*zones, bookmark, self._awaited if fast else None, with_paths=False)

    def _new_view(self) -> View:
        return View(self._origin, file_lister(self._origin.name, self.series), 0)

    def _awaited(self, now: int) -> dict[int, str]:
        self._view.time = now
        return self._cluster.jobs.book.call_roll(self._view)

    def feed(self, chunk: bytes, again: bool = False) -> None:
        """`again`: these bytes were committed before a restart, and only rebuild the open snapshot."""
        items = self.reader.feed(chunk)
        self._apply((item for item in items if isinstance(item, Sighting)) if again else items)

    def pause(self, quiet: bool) -> None:
        self._apply(self.reader.pause(quiet))

    def finish(self, ends_snapshot: bool) -> None:
        self._apply(self.reader.finish(ends_snapshot))

    def _apply(self, items: Iterable[Item]) -> None:
        self._pipeline.tick()
        for item in items:
            if isinstance(item, Sighting):
                self._observe(item)
            elif isinstance(item, Problem):
                self._pipeline.reject(self._origin, f"{self.path}:{item.line}", item)
            else:
                self._end(item)
                self._view = self._new_view()

    def _observe(self, sighting: Sighting) -> None:
        view, record = self._view, sighting.record
        view.time, view.exact = sighting.time or self.written_at, sighting.exact and bool(sighting.time)
        if not view.seen and isinstance(record, Job):
            self._begin_snapshot()
        self.records += 1
        self._cluster.observe(record, view, sighting.fingerprint)
        if isinstance(record, Manager | Factory):
            self._cluster.managers.sweep(view)

    def _begin_snapshot(self) -> None:
        view, jobs = self._view, self._cluster.jobs
        roll = jobs.book.rolls.live.get(view.lister)
        if (
            self._is_new
            and roll
            and view.exact
            and view.time < roll.time
            and self.series == family_of(self.path)
        ):
            self.series = self.path  # it overlaps its namesakes in time, so it does not follow them
            view.lister = file_lister(self._origin.name, self.series)
        self._is_new = False
        health = self._pipeline.tracker.health.of(self._origin)
        if health.dump_failed:
            self._pipeline.tracker.health.edit(self._origin).dump_failed = False
            jobs.postpone(view.lister, max(0, view.time - (health.last_dump or view.time)), 0)

    def _end(self, end: SnapshotEnd) -> None:
        view, coverage = self._view, end.coverage
        health = self._pipeline.tracker.health.edit(self._origin)
        if coverage is Coverage.FAILED:
            health.dump_failed = True
            return
        view.time = end.time or self.written_at
        if coverage is Coverage.CATALOG:
            self._cluster.managers.close_catalog(view)
            return
        health.last_dump = view.time
        view.exact = end.exact
        departures, family = self._cluster.jobs.departures, family_of(self.path)
        if coverage is Coverage.ONE_JOB and departures.lists_queues(view.lister, family):
            coverage = Coverage.QUEUE
        if coverage in (Coverage.QUEUE, Coverage.BROKEN):
            departures.vanish(departures.close_queue(view, family, coverage is Coverage.QUEUE), view)
        else:
            departures.vanish(departures.close_page(view), view)
        departures.sweep(view)

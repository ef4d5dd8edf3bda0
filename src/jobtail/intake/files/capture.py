"""Feeds one capture's bytes to the tracker. Tailing and replay share it, so they give the same events."""

import re
from collections.abc import Iterable

from msgspec import structs

from jobtail.formats.capture import Bookmark, CaptureReader
from jobtail.formats.items import Coverage, Item, Problem, Sighting, SnapshotEnd
from jobtail.formats.zones import Zone
from jobtail.intake.pipeline import Pipeline
from jobtail.model.attempts import JobRows
from jobtail.model.policy import Origin
from jobtail.model.records import Factory, Job, Manager
from jobtail.tracking.cluster import Cluster
from jobtail.tracking.jobs.tracker import JobTracker
from jobtail.tracking.snapshot import Snapshot, file_lister

_TIMES = ("submit_time", "eligible_time", "start_time", "end_time")
_SERIAL = re.compile(r"\d+")
_TEMPORARY_SUFFIX = re.compile(r"(?:\.(?:tmp|part|new|gz))*$")


def family_of(path: str) -> str:
    """Files whose paths differ only in their digits are taken for successive snapshots of one queue."""
    return _SERIAL.sub("", _TEMPORARY_SUFFIX.sub("", path, count=1)).rstrip("._-")


class CaptureFeed:
    """Files of one `series` are snapshots of the same queue. `written_at` dates a dump that has no date."""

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
        self.records = 0
        self._pipeline, self._origin = pipeline, origin
        self._snapshots: dict[str | None, Snapshot] = {}  # the open ones, by the cluster that the file names
        self._is_new = bookmark is None
        self._may_warn_unrecognised = bookmark is None or not bookmark.offset
        self.reader = CaptureReader(*zones, bookmark, self._awaited if fast else None)
        self.written_at = pipeline.tick()

    @property
    def written_at(self) -> int:
        return self._written_at

    @written_at.setter
    def written_at(self, seconds: int) -> None:
        self._written_at = seconds
        self.reader.set_written_at(seconds)

    def _cluster(self, name: str | None) -> Cluster:
        return self._pipeline.tracker.cluster(name or self._origin.cluster)

    def _snapshot(self, cluster: str | None) -> Snapshot:
        if (snapshot := self._snapshots.get(cluster)) is None:
            snapshot = self._snapshots[cluster] = self._new_snapshot(cluster)
        return snapshot

    def _new_snapshot(self, cluster: str | None) -> Snapshot:
        origin, health = self._origin, self._pipeline.tracker.health
        if cluster and cluster != origin.cluster:
            if cluster not in health.of(origin).named_clusters:
                health.edit(origin).named_clusters += (cluster,)
            origin = structs.replace(origin, cluster=cluster)
        return Snapshot(origin, file_lister(origin.name, self.series), 0)

    def _awaited(self, now: int) -> dict[int, str]:
        cluster = self.reader.context.cluster
        snapshot = self._snapshot(cluster)
        snapshot.time = now
        return self._cluster(cluster).jobs.index.begin_snapshot(snapshot)

    def feed(self, chunk: bytes, again: bool = False) -> None:
        """`again`: these bytes were committed before a restart, and only rebuild the open snapshot."""
        items = self.reader.feed(chunk)
        self._apply((item for item in items if isinstance(item, Sighting)) if again else items)

    def pause(self, quiet: bool) -> None:
        self._apply(self.reader.pause(quiet))
        if quiet and self._may_warn_unrecognised and not (self.records or self.reader.recognised):
            self._may_warn_unrecognised = False
            problem = Problem("doubtful", f"nothing is recognised so far: {self.reader.why_unread}")
            self._pipeline.reject(self._origin, self.path, problem)

    def finish(self, ends_snapshot: bool) -> None:
        self._apply(self.reader.finish(ends_snapshot))

    def _apply(self, items: Iterable[Item]) -> None:
        self._pipeline.tick()
        for item in items:
            if isinstance(item, Sighting):
                self.records += 1
                if item.sacct_rows is None:
                    self._observe(item)
                elif item.sacct_rows:
                    self._take_sacct_rows(item, item.sacct_rows)
            elif isinstance(item, Problem):
                self._pipeline.reject(self._origin, f"{self.path}:{item.line}", item)
            else:
                self._end(item)
                del self._snapshots[item.cluster]

    def _take_sacct_rows(self, last: Sighting, jobs: list[JobRows]) -> None:
        snapshot = self._new_snapshot(last.cluster)
        self._date(snapshot, last)
        tracker = self._cluster(last.cluster).jobs
        for rows in jobs:
            for row in rows:
                self._keep_known_times(row.job, tracker)
            rows.sort(key=lambda row: row.job.submit_time or 0)
        tracker.take_captured_rows(jobs, snapshot)

    def _keep_known_times(self, job: Job, tracker: JobTracker) -> None:
        """A repeated hour's time is read as its later instant, unless an earlier dump has shown it."""
        earlier_reading = self.reader.zone.earlier_reading
        for field in _TIMES:
            time = getattr(job, field)
            earlier = time and earlier_reading(time)
            if earlier and any(getattr(known, field) == earlier for known in tracker.known_attempts(job)):
                setattr(job, field, earlier)

    def _date(self, snapshot: Snapshot, sighting: Sighting) -> None:
        snapshot.time = sighting.time or self._written_at
        snapshot.exact = sighting.exact and bool(sighting.time)

    def _observe(self, sighting: Sighting) -> None:
        snapshot, record = self._snapshot(sighting.cluster), sighting.record
        cluster = self._cluster(sighting.cluster)
        self._date(snapshot, sighting)
        if isinstance(record, Job):
            self._keep_known_times(record, cluster.jobs)
            if not snapshot.seen:
                self._begin_snapshot(snapshot, cluster.jobs)
        cluster.observe(record, snapshot, sighting.fingerprint)
        if isinstance(record, Manager | Factory):
            cluster.managers.sweep(snapshot)

    def _begin_snapshot(self, snapshot: Snapshot, jobs: JobTracker) -> None:
        last_queue = jobs.index.last_queues.live.get(snapshot.lister)
        if (
            self._is_new
            and last_queue
            and snapshot.exact
            and snapshot.time < last_queue.time
            and self.series == family_of(self.path)
        ):
            self.series = self.path  # it overlaps the other files in time, so it is a series of its own
            snapshot.lister = file_lister(self._origin.name, self.series)
        self._is_new = False
        health = self._pipeline.tracker.health.of(self._origin)
        if health.dump_failed:
            self._pipeline.tracker.health.edit(self._origin).dump_failed = False
            jobs.postpone(snapshot.lister, max(0, snapshot.time - (health.last_dump or snapshot.time)), 0)

    def _end(self, end: SnapshotEnd) -> None:
        snapshot, cluster, coverage = self._snapshot(end.cluster), self._cluster(end.cluster), end.coverage
        health = self._pipeline.tracker.health.edit(self._origin)
        if coverage is Coverage.FAILED:
            health.dump_failed = True
            return
        snapshot.time = end.time or self.written_at
        if coverage is Coverage.CATALOG:
            cluster.managers.presence.close_catalog(snapshot)
            return
        health.last_dump = snapshot.time
        snapshot.exact = end.exact
        departures, family = cluster.jobs.departures, family_of(self.path)
        if coverage is Coverage.ONE_JOB and departures.lists_queues(snapshot.lister, family):
            coverage = Coverage.QUEUE
        if coverage in (Coverage.QUEUE, Coverage.BROKEN):
            departures.vanish(departures.close_queue(snapshot, family, coverage is Coverage.QUEUE), snapshot)
        else:
            departures.vanish(departures.close_page(snapshot), snapshot)
        departures.sweep(snapshot)

"""One poll of a catalog, or of one manager."""

from jobtail.formats.cctools.catalog_json import parse_reply
from jobtail.formats.items import Problem
from jobtail.intake.pipeline import Pipeline
from jobtail.model.errors import SourceError
from jobtail.model.policy import Origin
from jobtail.model.records import Manager
from jobtail.tracking.snapshot import Snapshot


def take_status(
    pipeline: Pipeline,
    origin: Origin,
    reply: bytes,
    system: str,
    direct_host: str | None,
    is_first: bool,
    clock_step: int,
    direct_port: int | None = None,
) -> set[str]:
    """Returns the versions that the managers gave."""
    now = pipeline.tick()
    found = parse_reply(reply, now)
    if direct_host and not any(isinstance(item, Manager) for item in found):
        raise SourceError("the manager's reply holds no status")
    cluster, snapshot = pipeline.tracker.cluster(origin.cluster), Snapshot(origin, origin.name, now)
    blind = pipeline.blind_seconds(origin, now, is_first, clock_step)
    health = pipeline.tracker.health.edit(origin)
    if blind or clock_step or health.failures:
        cluster.managers.presence.postpone(origin.name, blind + clock_step, now, health.failures > 0)
    health.last_success = now
    for item in found:
        if isinstance(item, Problem):
            pipeline.reject(origin, "status", item)
        elif not isinstance(item, Manager):
            cluster.observe(item, snapshot)
        elif item.system == system:
            item.host = item.host or direct_host
            cluster.observe(item, snapshot)
    if direct_host:
        cluster.managers.close_direct_poll(f"{direct_host}:{direct_port}", snapshot)
    else:
        is_whole = not any(isinstance(item, Problem) for item in found)
        health.frozen = cluster.managers.close_catalog(snapshot, is_whole)
    cluster.managers.sweep(snapshot)
    return {item.version for item in found if isinstance(item, Manager) and item.version}


def take_refusal(pipeline: Pipeline, origin: Origin, host: str, port: int) -> bool:
    """Nothing listens at a manager's port. True if a manager has ended, and the source is not at fault."""
    snapshot = Snapshot(origin, origin.name, pipeline.tick())
    return pipeline.tracker.cluster(origin.cluster).managers.port_closed(f"{host}:{port}", snapshot)

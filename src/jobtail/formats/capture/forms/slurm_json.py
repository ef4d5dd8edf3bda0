"""The `--json` of squeue, scontrol, sacct and sinfo, and slurmrestd's replies."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from jobtail.formats.capture.forms.accounting import RowBuffer
from jobtail.formats.capture.forms.base import Found
from jobtail.formats.capture.snapshot import OpenSnapshot
from jobtail.formats.items import Coverage, Problem
from jobtail.formats.json_text import objects
from jobtail.formats.slurm.json_records import (
    attempt_from_json,
    is_attempt,
    job_from_json,
    members,
    node_from_json,
    nodes_from_sinfo,
    number,
    text,
)

LISTS = ("jobs", "nodes", "sinfo")


def is_from_slurm(document: dict[str, Any]) -> bool:
    return any(isinstance(document.get(key), list) for key in LISTS)


def slurm_document(document: dict[str, Any], snapshot: OpenSnapshot) -> Iterator[Found]:
    now = snapshot.date or number(document.get("last_update")) or None
    if not isinstance(document.get("jobs"), list):
        yield from _nodes(document, snapshot, now)
        return
    jobs = objects(document["jobs"])
    first = next(jobs, None)
    jobs = chain([] if first is None else [first], jobs)
    if _is_from_accounting(document) or (first and is_attempt(first)):
        if document.get("errors") and first is None:
            raise ValueError("sacct's JSON has errors in place of jobs")
        yield from _attempts(jobs, snapshot)
    else:
        yield from _queue(document, jobs, snapshot, now)


def _is_from_accounting(document: dict[str, Any]) -> bool:
    """An empty list from accounting must not pass for an empty queue."""
    plugin = text(members(members(document, "meta"), "plugin").get("type")) or ""
    is_sacct = any(word.endswith("sacct") for word in _command(document)[:1])
    return is_sacct or plugin.startswith(("openapi/db", "openapi/slurmdbd"))


def _attempts(jobs: Iterable[dict[str, Any]], snapshot: OpenSnapshot) -> Iterator[Found]:
    buffer = RowBuffer()
    snapshot.recognised = True
    snapshot.headers |= {"sacct --json"}
    for fields in jobs:
        try:
            buffer.add(attempt_from_json(fields, snapshot.date), text(fields.get("cluster")))
        except ValueError as error:
            yield Problem.of(error)
        yield from buffer.flush_oldest(snapshot)
    yield from buffer.flush(snapshot)


def _queue(
    document: dict[str, Any], jobs: Iterable[dict[str, Any]], snapshot: OpenSnapshot, now: int | None
) -> Iterator[Found]:
    yield from snapshot.end(keeps_date=True)
    # With the controller down, Slurm exits 0 and prints an empty list with errors or with no time.
    is_undated = "last_update" in document and not number(document["last_update"])
    if document.get("errors") or (not document["jobs"] and is_undated):
        yield from snapshot.end(Coverage.FAILED)
        return
    snapshot.recognised, snapshot.context.broken = True, False
    for fields in jobs:
        try:
            job = job_from_json(fields, now)
        except ValueError as error:
            snapshot.context.broken = True
            yield Problem.of(error)
            continue
        if len(snapshot.submissions) < 2:
            snapshot.submissions.add(job.array.job_id if job.array else job.het_job_id or job.job_id)
        yield job
    if any(re.match(r"\d|-j|--job", word) for word in _command(document)):
        yield from snapshot.end(Coverage.PAGE)
    else:
        yield from snapshot.end(Coverage.ONE_JOB if len(snapshot.submissions) == 1 else Coverage.QUEUE)


def _nodes(document: dict[str, Any], snapshot: OpenSnapshot, now: int | None) -> Iterator[Found]:
    is_sinfo = isinstance(document.get("sinfo"), list)
    names: set[str] = set()  # sinfo has a node once for each of its partitions
    snapshot.recognised |= "meta" in document and not document.get("errors")
    for fields in objects(document["sinfo" if is_sinfo else "nodes"]):
        try:
            for node in nodes_from_sinfo(fields, now) if is_sinfo else [node_from_json(fields, now)]:
                if node.name not in names:
                    names.add(node.name)
                    yield node
        except ValueError as error:
            yield Problem.of(error)


def _command(document: dict[str, Any]) -> list[str]:
    command = members(document, "meta").get("command")
    return [str(word) for word in command] if isinstance(command, list) else []

"""The `--json` of squeue and scontrol, and slurmrestd's replies."""

import re
from collections.abc import Iterator
from typing import Any

from jobtail.formats.capture.forms.base import Found
from jobtail.formats.capture.snapshot import OpenSnapshot
from jobtail.formats.items import Coverage, Problem
from jobtail.formats.json_text import objects
from jobtail.formats.slurm.job_json import job_from_json, number


def is_from_slurm(document: dict[str, Any]) -> bool:
    return isinstance(document.get("jobs"), list)


def slurm_document(document: dict[str, Any], snapshot: OpenSnapshot) -> Iterator[Found]:
    updated = number(document.get("last_update"))
    # With the controller down, Slurm exits 0 and prints an empty list with errors or with no time.
    if document.get("errors") or (not document["jobs"] and "last_update" in document and not updated):
        yield from snapshot.end(Coverage.FAILED)
        return
    snapshot.recognised, snapshot.context.broken = True, False
    for fields in objects(document["jobs"]):
        try:
            job = job_from_json(fields, snapshot.date or updated or None)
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


def _command(document: dict[str, Any]) -> list[str]:
    meta = document.get("meta")
    command = meta.get("command") if isinstance(meta, dict) else None
    return [str(word) for word in command] if isinstance(command, list) else []

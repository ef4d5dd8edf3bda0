"""Tries a configuration once, on a scratch store, and says what it found."""

import asyncio
import os
from collections import Counter
from pathlib import Path
from typing import Literal

import structlog
from msgspec import Struct

from jobtail.config import Config, SourceSettings
from jobtail.model.changes import Changes
from jobtail.model.errors import JobtailError, SourceError
from jobtail.outputs.notify.channels import apprise_service
from jobtail.outputs.web import Access
from jobtail.pipeline.core import Pipeline
from jobtail.pipeline.intake import Intake
from jobtail.sources.factory import build_source
from jobtail.sources.files import FileSource
from jobtail.sources.slurm import SlurmSource
from jobtail.sources.watcher import Watcher
from jobtail.store import Store, StoreReader
from jobtail.store.schema import FILE_NAME
from jobtail.threads import SerialExecutor

_WITHOUT = {
    "sacct": "a job that ends unseen will be job_vanished",
    "nodes": "there will be no node metrics",
    "sstat": "no_progress cannot be judged",
}


class Finding(Struct):
    grade: Literal["ok", "note", "FAIL"]
    subject: str
    text: str


async def check_all(config: Config) -> list[Finding]:
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    findings = [Finding("ok", "configuration", "valid"), _check_state(config.state_dir)]
    try:
        Access(config.web)
        for rule in config.notify:
            if rule.apprise:
                apprise_service(rule)
    except JobtailError as error:
        findings[0] = Finding("FAIL", "configuration", str(error))
    if config.listen[0] not in ("127.0.0.1", "::1", "localhost") and not (config.web.users or config.web.tls):
        findings.append(Finding("note", "listen", "other hosts can read every job's name; see [web]"))
    for found in await asyncio.gather(*(_check_source(config, source) for source in config.sources)):
        findings += found
    return findings


def _check_state(state_dir: Path) -> Finding:
    nearest = next(folder for folder in (state_dir, *state_dir.absolute().parents) if os.path.exists(folder))
    if not os.path.isdir(nearest) or not os.access(nearest, os.W_OK):
        return Finding("note", "state_dir", f"this user cannot write {nearest}; the daemon's user must")
    try:
        if os.path.exists(state_dir / FILE_NAME) and os.path.getsize(state_dir / FILE_NAME):
            StoreReader.open(state_dir).close()
    except JobtailError as error:
        return Finding("FAIL", "state_dir", str(error))
    return Finding("ok", "state_dir", str(state_dir))


async def _check_source(config: Config, settings: SourceSettings) -> list[Finding]:
    subject = f'source "{settings.origin.name}"'
    pipeline = Pipeline(Store.scratch(), config.stall, keep_events=False)
    kinds: Counter[str] = Counter()
    notes: list[Finding] = []

    def count(changes: Changes, _: bool) -> None:
        kinds.update(event.kind.partition("_")[0] for event in changes.events)

    pipeline.on_commit = count
    pipeline.on_problem = lambda _, place, problem: notes.append(
        Finding("note", subject, f"{place}: {problem.message}")
    )
    intake = Intake(pipeline, SerialExecutor("check"))
    source = build_source(settings, intake, Watcher())
    polling = asyncio.ensure_future(source.poll())
    while not (await asyncio.wait([polling], timeout=0.1))[0]:
        if source.error:  # a file source waits for a hung mount for ever
            polling.cancel()
            return [Finding("FAIL", subject, source.error)]
    try:
        polling.result()
    except SourceError as error:
        return [Finding("FAIL", subject, str(error))]
    await intake.run(pipeline.commit)
    del notes[5:]
    if isinstance(source, SlurmSource):
        failed = {query: error for query, error in source.query_errors.items() if error}
        notes += [Finding("note", subject, f"{error}; {_WITHOUT[query]}") for query, error in failed.items()]
    if isinstance(source, FileSource):
        if not pipeline.tracker.health.of(settings.origin).files:
            return [Finding("FAIL", subject, f"no file matches {source.path} yet")]
        if not kinds:
            return [Finding("FAIL", subject, f"nothing is recognised in {source.path}"), *notes]
    found = ", ".join(f"{count:,} {kind} event{'s' * (count != 1)}" for kind, count in kinds.most_common())
    return [Finding("ok", subject, f"answers, with {found or 'nothing queued'}"), *notes]

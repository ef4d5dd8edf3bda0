"""Tries a configuration once, on a scratch store, and says what it found."""

import asyncio
import os
from collections import Counter
from pathlib import Path
from typing import Literal

import structlog
from msgspec import Struct

from jobtail.config import Config, FileSettings, SourceSettings
from jobtail.intake.files.watcher import Watcher
from jobtail.intake.gate import Gate
from jobtail.intake.pipeline import Pipeline
from jobtail.intake.scheduler import Runner, assignments
from jobtail.model.errors import JobtailError
from jobtail.store import Store, StoreReader
from jobtail.store.schema import FILE_NAME
from jobtail.threads import SerialExecutor
from jobtail.web import Access

_PROBLEMS_SHOWN = 5


class Finding(Struct):
    grade: Literal["ok", "note", "FAIL"]
    subject: str
    text: str


async def check_all(config: Config) -> list[Finding]:
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    findings = [Finding("ok", "configuration", "valid"), _check_state(config.state_dir)]
    try:
        Access(config.web)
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
    kinds: Counter[str] = Counter()
    problems: list[str] = []
    gate = await Gate.open(
        SerialExecutor("check"),
        Pipeline,
        Store.scratch(),
        config.stall,
        keep_events=False,
        on_commit=lambda changes, _: kinds.update(event.kind.partition("_")[0] for event in changes.events),
        on_problem=lambda _, place, problem: problems.append(f"{place}: {problem.message}"),
    )
    main, *others = (
        Runner(*assigned, gate, Watcher(), lambda name, is_due: None)
        for assigned in assignments(settings, config.stall)
    )
    await _try_once(main)
    if main.error:
        return [Finding("FAIL", subject, str(main.error))]
    await asyncio.gather(*map(_try_once, others))
    await gate.call(Pipeline.commit)
    lacks = [f"{runner.error}; {runner.collector.without_it}" for runner in others if runner.error]
    cautions = [runner.collector.caution for runner in (main, *others) if runner.collector.caution]
    notes = [Finding("note", subject, text) for text in (*cautions, *problems[:_PROBLEMS_SHOWN], *lacks)]
    if len(problems) > _PROBLEMS_SHOWN:
        notes.append(Finding("note", subject, f"{len(problems):,} records in all were left out or doubted"))
    if isinstance(settings, FileSettings):
        if not await gate.call(lambda pipeline: pipeline.tracker.health.of(settings.origin).files):
            return [Finding("FAIL", subject, f"no file matches {settings.path} yet")]
        if not kinds:
            fault = f"nothing is recognised in {settings.path}; `jobtail parse FILE` says why"
            return [Finding("FAIL", subject, fault), *notes]
    found = ", ".join(f"{count:,} {kind} event{'s' * (count != 1)}" for kind, count in kinds.most_common())
    return [Finding("ok", subject, f"answers, with {found or 'nothing queued'}"), *notes]


async def _try_once(runner: Runner) -> None:
    """A collection on a hung mount never ends, so wait only until it has been tried."""
    collecting, tried = asyncio.create_task(runner.collect_once()), asyncio.create_task(runner.tried.wait())
    done, pending = await asyncio.wait((collecting, tried), return_when=asyncio.FIRST_COMPLETED)
    for task in pending:
        task.cancel()
    await asyncio.gather(*done)

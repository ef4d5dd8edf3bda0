"""Tries a configuration once, on a scratch store, and says what it found."""

import asyncio
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

import structlog
from msgspec import Struct

from jobtail.config import Config, FileSettings, SlurmSettings, SourceSettings
from jobtail.intake.cluster_names import ClusterNameCollector
from jobtail.intake.files.collector import QUIET_SECONDS, FileCollector
from jobtail.intake.files.watcher import Watcher
from jobtail.intake.gate import Gate
from jobtail.intake.pipeline import Pipeline
from jobtail.intake.scheduler import Runner, assignments
from jobtail.intake.slurm.privacy import privacy_table
from jobtail.model.errors import JobtailError
from jobtail.model.privacy import SlurmPrivacy
from jobtail.store import Store, StoreReader
from jobtail.store.schema import FILE_NAME
from jobtail.threads import SerialExecutor
from jobtail.web import Access
from jobtail.words.units import amount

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
    said: dict[str, SlurmPrivacy] = {}
    for found in await asyncio.gather(*(_check_source(config, source, said) for source in config.sources)):
        findings += found
    return [*findings, *_check_access(config, said)]


def _check_access(config: Config, said: Mapping[str, SlurmPrivacy]) -> Iterator[Finding]:
    for source in config.sources:
        if privacy := said.get(source.origin.name):
            user = privacy.asked_as
            if user == "root":  # root checks on behalf of whoever has the store
                with suppress(OSError, KeyError):
                    user = config.state_dir.owner()
            if fault := privacy.why_blind(user, source.origin.scope):
                yield Finding("FAIL", f'source "{source.origin.name}"', fault)
    visibility, access = config.visibility(said), config.access
    operators = ["root", "the daemon's user", *sorted(access.operators)]
    operators += [f"the group {group}" for group in sorted(access.operator_groups)]
    operators += ["Slurm's operators"] * bool(said) + ["whoever has a password"] * bool(config.web.users)
    hidden = " and ".join(sorted(visibility.private & {"nodes", "reservations"}))
    if visibility.why_own:
        yield Finding("ok", "access", f"each user sees only their own jobs, because {visibility.why_own}")
    else:
        yield Finding("ok", "access", "every user sees every job")
    if hidden:
        yield Finding("ok", "access", f"only operators see {hidden}")
    if visibility.why_own or hidden:
        yield Finding("ok", "access", f"these operators see everything: {', '.join(operators)}")
        scrapers = ", ".join(["operators", *sorted(access.scrapers)])
        yield Finding("ok", "access", f"/metrics answers only these: {scrapers}")
    if not (config.is_local or visibility.why_own or config.web.users):
        yield Finding("note", "listen", "other hosts can read every job's name; see [access] and [web]")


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


async def _check_source(
    config: Config, settings: SourceSettings, said: dict[str, SlurmPrivacy]
) -> list[Finding]:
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
    await main.collect_all(deadline=0)
    if isinstance(main.collector, FileCollector) and not main.error:
        await asyncio.sleep(QUIET_SECONDS)  # only quiet shows that a file's last table is whole
        await main.collect_all(deadline=0)
    if main.error:
        return [Finding("FAIL", subject, str(main.error))]
    if isinstance(settings, SlurmSettings) and any(runner.collector.name == "usage" for runner in others):
        # The cluster's name picks its series in Prometheus.
        await Runner(
            ClusterNameCollector, settings, 0, gate, Watcher(), lambda name, is_due: None
        ).collect_once()
    await asyncio.gather(*(runner.collect_all(deadline=0) for runner in others))
    await gate.call(Pipeline.commit)
    said |= await gate.call(lambda pipeline: dict(privacy_table(pipeline.tracker).live))
    lacks = [f"{runner.error}; {runner.collector.without_it}" for runner in others if runner.error]
    cautions = [runner.collector.caution for runner in (main, *others) if runner.collector.caution]
    notes = [Finding("note", subject, text) for text in (*cautions, *problems[:_PROBLEMS_SHOWN], *lacks)]
    notes[:0] = [
        Finding("ok", subject, runner.collector.summary) for runner in others if runner.collector.summary
    ]
    if len(problems) > _PROBLEMS_SHOWN:
        notes.append(Finding("note", subject, f"{len(problems):,} records in all were left out or doubted"))
    if isinstance(settings, FileSettings):
        if not await gate.call(lambda pipeline: pipeline.tracker.health.of(settings.origin).files):
            return [Finding("FAIL", subject, f"no file matches {settings.path} yet")]
        if isinstance(main.collector, FileCollector) and not main.collector.has_recognised:
            fault = f"nothing is recognised in {settings.path}; `jobtail parse FILE` says why"
            return [Finding("FAIL", subject, fault), *notes]
    found = ", ".join(amount(count, f"{kind} event") for kind, count in kinds.most_common())
    none = "no events" if isinstance(settings, FileSettings) else "nothing queued"
    return [Finding("ok", subject, f"answers, with {found or none}"), *notes]

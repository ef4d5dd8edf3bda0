"""Checks the configuration, and tries each source once on a scratch store."""

import asyncio
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import starmap
from pathlib import Path
from typing import Any

import structlog

from jobtail.checkup import Check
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


async def check_all(config: Config) -> list[Check]:
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    checks = [Check("ok", "configuration", "valid"), _check_state(config.state_dir)]
    try:
        Access(config.web)
    except JobtailError as error:
        checks[0] = Check("FAIL", "configuration", str(error))
    privacy_by_source: dict[str, SlurmPrivacy] = {}
    for found in await asyncio.gather(
        *(_check_source(config, source, privacy_by_source) for source in config.sources)
    ):
        checks += found
    return [*checks, *_check_access(config, privacy_by_source)]


def _check_access(config: Config, privacy_by_source: Mapping[str, SlurmPrivacy]) -> Iterator[Check]:
    for source in config.sources:
        if privacy := privacy_by_source.get(source.origin.name):
            user = privacy.asked_as
            if user == "root":  # the daemon will run as the store's owner, not as root
                with suppress(OSError, KeyError):
                    user = config.state_dir.owner()
            if fault := privacy.why_blind(user, source.origin.scope):
                yield Check("FAIL", f'source "{source.origin.name}"', fault)
    visibility, access = config.visibility(privacy_by_source), config.access
    operators = ["root", "the daemon's user", *sorted(access.operators)]
    operators += [f"the group {group}" for group in sorted(access.operator_groups)]
    if privacy_by_source:
        operators.append("Slurm's operators")
    if config.web.users:
        operators.append("whoever has a password")
    hidden = " and ".join(sorted(visibility.private & {"nodes", "reservations"}))
    if visibility.why_own:
        yield Check("ok", "access", f"each user sees only their own jobs, because {visibility.why_own}")
    else:
        yield Check("ok", "access", "every user sees every job")
    if hidden:
        yield Check("ok", "access", f"only operators see {hidden}")
    if visibility.why_own or hidden:
        yield Check("ok", "access", f"these operators see everything: {', '.join(operators)}")
        scrapers = ", ".join(["operators", *sorted(access.scrapers)])
        yield Check("ok", "access", f"/metrics answers only these: {scrapers}")
    if not (config.is_local or visibility.why_own or config.web.users):
        yield Check("note", "listen", "other hosts can read every job's name; see [access] and [web]")


def _check_state(state_dir: Path) -> Check:
    nearest = next(folder for folder in (state_dir, *state_dir.absolute().parents) if os.path.exists(folder))
    if not os.path.isdir(nearest) or not os.access(nearest, os.W_OK):
        return Check("note", "state_dir", f"this user cannot write {nearest}; the daemon's user must")
    try:
        if os.path.exists(state_dir / FILE_NAME) and os.path.getsize(state_dir / FILE_NAME):
            StoreReader.open(state_dir).close()
    except JobtailError as error:
        return Check("FAIL", "state_dir", str(error))
    return Check("ok", "state_dir", str(state_dir))


async def _check_source(
    config: Config, settings: SourceSettings, privacy_by_source: dict[str, SlurmPrivacy]
) -> list[Check]:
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

    def runner_of(collector: type[Any], source: SourceSettings, interval: float) -> Runner:
        return Runner(collector, source, interval, gate, Watcher(), lambda name, is_due: None)

    main, *others = starmap(runner_of, assignments(settings, config.stall))
    await main.collect_all(deadline=0)
    if isinstance(main.collector, FileCollector) and not main.error:
        await asyncio.sleep(QUIET_SECONDS)  # a file's last table counts as whole only after a quiet time
        await main.collect_all(deadline=0)
    if main.error:
        return [Check("FAIL", subject, str(main.error))]
    if isinstance(settings, SlurmSettings) and any(runner.collector.name == "usage" for runner in others):
        # The cluster's name picks its series in Prometheus.
        await runner_of(ClusterNameCollector, settings, 0).collect_once()
    await asyncio.gather(*(runner.collect_all(deadline=0) for runner in others))
    await gate.call(Pipeline.commit)
    privacy_by_source |= await gate.call(lambda pipeline: dict(privacy_table(pipeline.tracker).live))
    lacks = [f"{runner.error}; {runner.collector.without_it}" for runner in others if runner.error]
    cautions = [runner.collector.caution for runner in (main, *others) if runner.collector.caution]
    notes = [Check("note", subject, text) for text in (*cautions, *problems[:_PROBLEMS_SHOWN], *lacks)]
    notes[:0] = [
        Check("ok", subject, runner.collector.summary) for runner in others if runner.collector.summary
    ]
    if len(problems) > _PROBLEMS_SHOWN:
        notes.append(Check("note", subject, f"{len(problems):,} records in all were left out or doubted"))
    if isinstance(settings, FileSettings):
        if not await gate.call(lambda pipeline: pipeline.tracker.health.of(settings.origin).files):
            return [Check("FAIL", subject, f"no file matches {settings.path} yet")]
        if isinstance(main.collector, FileCollector) and not main.collector.has_recognised:
            fault = f"nothing is recognised in {settings.path}; `jobtail parse FILE` says why"
            return [Check("FAIL", subject, fault), *notes]
    found = ", ".join(amount(count, f"{kind} event") for kind, count in kinds.most_common())
    none = "no events" if isinstance(settings, FileSettings) else "nothing queued"
    return [Check("ok", subject, f"answers, with {found or none}"), *notes]

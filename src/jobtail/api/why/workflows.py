"""The run of a workflow tool: which of its steps failed, and how to go on in the tool's own terms."""

import posixpath
from collections import Counter, defaultdict
from itertools import chain, islice, zip_longest

from msgspec import Struct

from jobtail.api.sql import Where, in_cluster
from jobtail.api.view import View
from jobtail.api.why.choice import own_first
from jobtail.api.why.ended import advise_on_end
from jobtail.api.why.explanation import Explanation, end_of
from jobtail.api.why.logs import MOST_PARTS
from jobtail.model.records import Job
from jobtail.model.states import UNSUCCESSFUL_ENDS
from jobtail.model.times import HOUR
from jobtail.model.workflows import WorkflowStep, step_of
from jobtail.store.job_rows import StoredJob
from jobtail.words.causes import outcome
from jobtail.words.labels import job_label, progress_word
from jobtail.words.units import amount, listed
from jobtail.words.workflows import in_own_terms, rerun_advice, run_argument

_MOST_JOBS = 20_000
_CANDIDATES = 200
_SHORTEST_PREFIX = 8
_KINDS_SHOWN = 6
# The script's path may be the only one with the folder, and it is in `extra`.
_MENTIONS = "instr(name, ?) OR instr(stdout_path, ?) OR instr(work_dir, ?) OR instr(extra, CAST(? AS BLOB))"
_PAUSE = 6 * HOUR  # a folder that had no job for this long has been used for a new run


class WorkflowRow(Struct):
    cluster: str
    user: str | None
    workflow: str
    tool: str
    job_counts: dict[str, int]  # by state
    failed_steps: dict[str, list[str]]  # each step's failed jobs, without those that were run again


def find_workflow_run(view: View, typed: str, cluster: str | None) -> StoredJob | None:
    """A job of the newest run with this name, which is the start of its id or the end of its folder."""
    typed = typed.rstrip("/")
    if not typed or (typed.isdecimal() and len(typed) < _SHORTEST_PREFIX):  # most likely a mistyped job id
        return None
    named = in_cluster(cluster).also(_MENTIONS, *[typed] * 4)
    for where in own_first(view, named, typed):
        for stored in view.jobs(
            f"{where.sql} ORDER BY +present_until DESC LIMIT {_CANDIDATES}", where.values
        ):
            if (step := step_of(stored.entry.job)) and _is_named(step, typed):
                return stored
    return None


def _is_named(step: WorkflowStep, typed: str) -> bool:
    if step.tool == "Snakemake":
        return len(typed) >= _SHORTEST_PREFIX and step.run.startswith(typed)
    return f"/{step.run}".endswith(f"/{typed}")


def _jobs_of(view: View, one: StoredJob, step: WorkflowStep) -> list[tuple[StoredJob, str]]:
    """Each with the name of its step, the newest first."""
    job = one.entry.job
    where = Where().also("user = ? AND cluster = ?", job.user, one.cluster)
    where = where.also(_MENTIONS, *[step.run] * 4)
    jobs, began = [], None
    for stored in view.jobs(f"{where.sql} ORDER BY present_until DESC LIMIT {_MOST_JOBS}", where.values):
        if (own := step_of(stored.entry.job)) and own.run == step.run:
            if step.tool != "Snakemake" and began and stored.present_until < began - _PAUSE:
                break
            jobs.append((stored, own.name))
            began = min(began or stored.entry.incarnation, stored.entry.incarnation)
    return jobs


def _work_of(job: Job, step: WorkflowStep) -> object:
    """Equal for a job and its retries."""
    if step.tool == "submitit" or job.array:
        return job_label(job)
    return job.name if step.tool == "Nextflow" else job.comment or posixpath.dirname(job.stdout_path or "")


def explain_workflow_run(view: View, one: StoredJob, step: WorkflowStep) -> tuple[WorkflowRow, Explanation]:
    jobs, user = _jobs_of(view, one, step), one.entry.job.user
    states: Counter[str] = Counter()
    statuses: Counter[str] = Counter()
    last_submitted: dict[object, int] = defaultdict(int)
    for stored, _ in jobs:
        states[stored.state] += stored.entry.count
        statuses[progress_word(stored.state, stored.in_queue)] += stored.entry.count
        work = _work_of(stored.entry.job, step)
        last_submitted[work] = max(last_submitted[work], stored.entry.incarnation)
    summary = listed([f"{count:,} {status}" for status, count in sorted(statuses.items())], 5)
    whose = f" ({user})" if user else ""
    explanation = Explanation(
        [f"{step.tool} run {step.run}{whose}, {amount(states.total(), 'job')}: {summary}."]
    )
    alike, failed_steps, retried = defaultdict(list), defaultdict(list), 0
    for stored, name in sorted(jobs, key=lambda pair: int(pair[0].entry.job.job_id)):
        job = stored.entry.job
        if stored.state not in UNSUCCESSFUL_ENDS:
            continue
        if last_submitted[_work_of(job, step)] > max(stored.entry.incarnation, stored.present_until - 1):
            retried += 1
        else:
            alike[name, job.cause, job.exit_code].append(stored)
            failed_steps[name].append(job_label(job))
    kinds = sorted(alike.items(), key=lambda kind: (kind[1][0].state == "CANCELLED", -len(kind[1])))
    for (name, *_), kind in kinds[:_KINDS_SHOWN]:
        _say_failure(view, explanation, step._replace(name=name), kind)
    if rest := kinds[_KINDS_SHOWN:]:
        explanation.say(f"Jobs failed in {amount(len(rest), 'more way')}; --json lists every step.")
    if retried:
        explanation.say(
            f"{amount(retried, 'job')} that did not complete {'were' if retried > 1 else 'was'} run again."
        )
    if len(jobs) == _MOST_JOBS:
        explanation.say(f"Only its last {_MOST_JOBS:,} jobs were looked at.")
    if kinds and not (statuses["waiting"] or statuses["running"]):
        explanation.advise(rerun_advice(step.tool))
    in_turn = chain.from_iterable(zip_longest(*(kind for _, kind in kinds)))
    started = [stored.entry.job for stored in in_turn if stored and stored.entry.job.node_list]
    explanation.parts, explanation.failed_parts = list(islice(started, MOST_PARTS)), len(started)
    return WorkflowRow(one.cluster, user, step.run, step.tool, dict(states), dict(failed_steps)), explanation


def _say_failure(view: View, explanation: Explanation, step: WorkflowStep, kind: list[StoredJob]) -> None:
    job, labels = kind[0].entry.job, listed([job_label(stored.entry.job) for stored in kind])
    which = f"{len(kind):,} jobs ({labels})" if len(kind) > 1 else f"job {labels}"
    explanation.say(f"In step {step.name}, {which} {outcome(job, of_tasks=len(kind) > 1)}.")
    own = Explanation([])
    advise_on_end(view, own, kind[0])
    if advice := in_own_terms(" ".join(own.advice), step.tool):
        explanation.advise(advice := f"For step {step.name}: {advice}")
        explanation.guesses_by_end.setdefault(end_of(job), []).append(advice)


def say_step(explanation: Explanation, job: Job, has_failed: bool) -> None:
    """If the job is a workflow's, name its run, and put the advice in the tool's terms."""
    if (step := step_of(job)) is None:
        return
    explanation.say(f"It is step {step.name} of a {step.tool} run: `jobtail why {run_argument(step)}`.")
    explanation.advice = list(filter(None, (in_own_terms(line, step.tool) for line in explanation.advice)))
    for guesses in (explanation.guesses, *explanation.guesses_by_end.values()):
        guesses += [in_own_terms(line, step.tool) for line in guesses]
    explanation.advise(rerun_advice(step.tool) if has_failed else None)

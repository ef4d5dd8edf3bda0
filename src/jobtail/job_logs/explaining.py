"""Adds what the logs show to an explanation, which was made without reading any."""

import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable

from msgspec import Struct

from jobtail.api.why.explanation import Explanation, end_of
from jobtail.job_logs.examining import JobLog, examine_file, examine_jobs
from jobtail.job_logs.files import MOST_BYTES, Log, as_shown, line_number
from jobtail.job_logs.silence import say_silence
from jobtail.model.errors import JobtailError
from jobtail.model.findings import INEXACT_CAUSES, SLURM_ENDINGS, DecisiveLine, Finding
from jobtail.model.log_paths import is_named_for, log_paths
from jobtail.model.records import Job
from jobtail.model.states import END_STATES
from jobtail.model.text import printable
from jobtail.model.workflows import step_of
from jobtail.words import findings as words
from jobtail.words.labels import job_label
from jobtail.words.units import amount, listed

_SECONDS = 10  # the time limit for all the logs of one reader, as a file system may hang
_BYTES_OF_A_PART = 128 * 1024
_GROUPS_SHOWN = 6
_SLURMS_REASON = re.compile(r"\*\*\* REASON: (.{1,300}) \*\*\*")
# These end a job from outside, and say nothing of whether it had failed before.
_CUT_SHORT = ("time_limit", "cancelled", "cancelled_by_owner", "cancelled_by_other")


class FindingGroup(Struct):
    """The tasks of an array, or the jobs of one step of a run, whose logs show the same."""

    finding: Finding | None
    workflow_step: str | None
    jobs: list[str]
    log_path: str | None  # of the first of them
    log_line: str | None


class Findings(Struct):
    shown: JobLog | None = None  # the job's log; or among several, one with the commonest finding
    news: DecisiveLine | None = None  # only if it says more than the scheduler's record
    groups: list[FindingGroup] = []


class LogReader:
    """Reads the logs that explanations point to, within one time limit for them all.

    Without `may_quote`, none of a log's own text gets into an explanation. With `owner`, only files of that
    uid are read. `may_read` chooses the jobs whose logs are opened.
    """

    def __init__(
        self,
        may_quote: bool = True,
        owner: int | None = None,
        may_read: Callable[[Job], bool] = lambda _: True,
    ) -> None:
        self._may_quote, self._owner, self._may_read = may_quote, owner, may_read
        self._seconds_left: float = _SECONDS

    def add_findings(self, explanation: Explanation) -> Findings:
        """Rewrite the explanation, in place, with what the logs show."""
        logs = self._examine(list(filter(self._may_read, explanation.jobs_with_logs)), explanation.later_jobs)
        if not logs:
            return Findings()
        if explanation.parts:
            _add_throttle(explanation, logs[0].job)
            return self._add_groups(explanation, logs)
        (only,) = logs
        if not _is_worth_showing(only):
            return Findings()
        if explanation.running and only.latest:
            say_silence(explanation, explanation.running.job, only.latest, is_news(only))
        return Findings(only, self._add_one(explanation, only))

    def _examine(self, jobs: list[Job], later_jobs: list[Job]) -> list[JobLog]:
        """Read as many of the jobs' logs as time allows, on a thread that is abandoned if it hangs."""
        if not jobs:
            return []
        logs: list[JobLog] = []
        deadline = time.monotonic() + self._seconds_left
        most_bytes = max(MOST_BYTES // len(jobs), _BYTES_OF_A_PART)

        def read() -> None:
            unread = examine_jobs(jobs, later_jobs, self._owner, most_bytes)
            while time.monotonic() < deadline and (examined := next(unread, None)):
                logs.append(examined)
                log, found = examined.log, examined.found
                # Numbering a line of a large file is slow, so among several jobs it is skipped.
                if log and found and self._may_quote and (len(jobs) == 1 or not log.tail_offset):
                    examined.line_number = line_number(log, found.index)

        thread = threading.Thread(target=read, name="logs", daemon=True)
        thread.start()
        thread.join(max(self._seconds_left, 0))
        self._seconds_left = deadline - time.monotonic()
        if not logs:
            slow = [Log(path, problem="could not be read in time") for path in log_paths(jobs[0])]
            return [JobLog(jobs[0], next(iter(slow), None))]
        return logs.copy()

    def _add_one(self, explanation: Explanation, log: JobLog) -> DecisiveLine | None:
        job, found = log.job, log.found
        if not (job and found):
            if job and log.log and not log.log.lines and job.cause == "exit_status" and not step_of(job):
                # The general advice is to read the log.
                explanation.advice = [line for line in explanation.advice if line not in explanation.guesses]
                explanation.advice[:0] = [] if log.log.problem else [words.EMPTY_LOG]
            return None
        if self._add_early_end(explanation, log):
            return None
        if self._may_quote:
            explanation.lines.insert(1, quote(log))
        if not is_news(log):
            return None
        shown = words.phrase(found, self._may_quote)
        link = ": " if job.state != "COMPLETED" and _is_inexact(job) else ", but its log shows that "
        answer = explanation.lines[0]
        explanation.drop_guesses()
        if job.state in END_STATES:
            explanation.lines[0] = f"{answer.removesuffix('.')}{link}{shown}."
        else:
            explanation.lines.insert(1, f"Its log shows that {shown}.")
        notes = [
            explanation.readings.get(found.finding) or explanation.readings.get(""),
            words.aftermath(job, bool(log.log and is_named_for(log.log.path, job))),
        ]
        at = 1 + self._may_quote + (job.state not in END_STATES)
        explanation.lines[at:at] = filter(None, notes)
        if not (explanation.has_memory_advice and found.finding == "out_of_memory"):
            explanation.advice[:0] = words.advice(found, job, self._may_quote)
        return found

    def _add_early_end(self, explanation: Explanation, log: JobLog) -> bool:
        """Slurm's record says only TIMEOUT. Where the limit was not the job's own, the log names it."""
        job, found = _job_and_line(log)
        below = log.log.lines[found.index + 1 : found.index + 9] if log.log else []
        reason = next((match[1] for match in map(_SLURMS_REASON.search, below) if match), "")
        known = [said for start, said in words.EARLY_ENDS.items() if reason.startswith(start)]
        if not known or job.state != "TIMEOUT" or found.finding != "time_limit":
            return False
        ((phrase, advice),) = known
        explanation.drop_guesses()
        explanation.lines[0] = f"{explanation.lines[0].removesuffix('.')}: {phrase}."
        explanation.lines[1:1] = [f"Its log says: {as_shown(reason)}."] * self._may_quote
        explanation.advice.insert(0, f"More time will not help. {advice}")
        return True

    def _add_groups(self, explanation: Explanation, logs: list[JobLog]) -> Findings:
        alike = defaultdict(list)
        for log in logs:
            if log.job and _is_worth_showing(log):
                step = step_of(log.job)
                key = step and step.name, log.job.state == "COMPLETED", log.found and log.found.finding
                alike[*key, is_news(log)].append(log)
        groups = sorted(alike.values(), key=lambda group: (not is_news(group[0]), -len(group)))
        news = [group for group in groups if is_news(group[0])]
        if not news:
            return Findings(groups[0][0] if groups else None, None, list(map(_as_group, groups)))
        for end, guesses in explanation.guesses_by_end.items():
            if {is_news(log) for log in logs if log.job and end_of(log.job) == end} == {True}:
                explanation.advice = [line for line in explanation.advice if line not in guesses]
        lines, advice = [], []
        for group in news[:_GROUPS_SHOWN]:
            job, found = _job_and_line(group[0])
            is_same = all(_job_and_line(log)[1].subject == found.subject for log in group)
            who, with_subject = _who(group), self._may_quote and is_same
            though = ", though Slurm has it as completed" * (job.state == "COMPLETED")
            lines.append(f"{who[0].upper()}{who[1:]}: {words.phrase(found, with_subject)}{though}.")
            if self._may_quote:
                lines.append(quote(group[0], f"The log of job {job_label(job)}"))
            whose = f"For {who}: " * (len(groups) > 1)
            advice.append(whose + " ".join(words.advice(found, job, with_subject)))
        if rest := news[_GROUPS_SHOWN:]:
            lines.append(f"The logs show {amount(len(rest), 'more kind')} of failure; --json lists them all.")
        read = sum(1 for log in logs if log.job and log.job.cause and log.log and log.log.lines)
        if read < explanation.failed_parts:
            lines.append(f"That is from the logs of {read} of the {explanation.failed_parts:,} that failed.")
        if any(not _job_and_line(group[0])[0].cause for group in news):
            completed = sum(1 for log in logs if log.job and not log.job.cause)
            lines.append(f"Of those that completed, the logs of {completed} were read.")
        explanation.lines[1:1], explanation.advice[:0] = lines, advice
        return Findings(news[0][0], news[0][0].found, list(map(_as_group, groups)))


def explain_file(path: str) -> tuple[Explanation, Findings]:
    """Explain a log file by itself, when nothing is known of its job."""
    shown = examine_file(path)
    if shown.log and shown.log.problem:
        raise JobtailError(f"{printable(path)} {shown.log.problem}")
    if found := shown.found:
        explanation = Explanation([f"This log shows that {words.phrase(found)}.", quote(shown, "It")])
        explanation.advise(*words.advice(found, None))
    else:
        explanation = Explanation(["This log shows no failure that jobtail knows."])
        explanation.advise("If the job did fail, `jobtail why JOB` says what Slurm recorded.")
    if shown.log and shown.log.tail_offset:
        explanation.say("The file is large, so only its start and its end were read.")
    return explanation, Findings(shown)


def _add_throttle(explanation: Explanation, task: Job | None) -> None:
    """Once no task waits, only the script may still say how many ran at once."""
    if task and task.array_throttle and (tasks := explanation.rerun) and "%" not in tasks:
        explanation.rerun = f"{tasks}%{task.array_throttle}"
        old, new = f"--array={tasks}", f"--array={explanation.rerun}"
        explanation.advice = [line.replace(old, new) for line in explanation.advice]


def _is_worth_showing(log: JobLog) -> bool:
    return bool(log.found or (log.job and (log.job.cause or log.job.state != "COMPLETED")))


def is_news(log: JobLog) -> bool:
    """Whether the log adds to the scheduler's record. An exact cause from the scheduler always stands."""
    job, found = log.job, log.found
    if not (job and found) or found.is_echo or found.finding in SLURM_ENDINGS:
        return False
    return _is_inexact(job) or job.cause in _CUT_SHORT


def quote(log: JobLog, whose: str = "Its log") -> str:
    assert log.log and log.found
    line = f"line {log.line_number:,} of " if log.line_number else ""
    return f"{whose} says: {as_shown(log.found.text)} ({line}{log.log.path})"


def _is_inexact(job: Job) -> bool:
    return job.cause is None or job.cause in INEXACT_CAUSES


def _job_and_line(log: JobLog) -> tuple[Job, DecisiveLine]:
    assert log.job and log.found
    return log.job, log.found


def _who(group: list[JobLog]) -> str:
    jobs = [log.job for log in group if log.job]
    if step := step_of(jobs[0]):
        return f"step {step.name} ({listed(list(map(job_label, jobs)))})"
    tasks = [job.array.tasks if job.array else job.job_id for job in jobs]
    return f"task {tasks[0]}" if len(tasks) == 1 else f"{len(tasks)} tasks ({listed(tasks, 8)})"


def _as_group(group: list[JobLog]) -> FindingGroup:
    jobs, first = [log.job for log in group if log.job], group[0]
    step, found = step_of(jobs[0]), first.found
    return FindingGroup(
        found.finding if found else None,
        step.name if step else None,
        list(map(job_label, jobs)),
        first.log.path if first.log else None,
        found.text if found else None,
    )

"""A batch of events in words.

Events that are alike form a group, of which the first few are shown. Rare groups come first, and
completions and cancellations last, so that one failure in a flood is at the top. Jobs and managers get
`why`'s explanation.
"""

import os
import re
from collections import Counter
from collections.abc import Hashable, Iterable
from hashlib import sha256
from itertools import islice
from urllib.parse import quote

import structlog
from msgspec import Struct, json

from jobtail.api.question import ask
from jobtail.api.view import View
from jobtail.api.why import WhyRequest
from jobtail.host.users import user_name
from jobtail.job_logs.examining import JobLog
from jobtail.job_logs.explaining import LogReader
from jobtail.model.errors import JobtailError, StoreError
from jobtail.model.events import StoredEvent, owner_of
from jobtail.model.filter import Filter
from jobtail.model.records import Job
from jobtail.model.text import clip, printable
from jobtail.notify.backlog import Batch, Occasion, array_key, is_end
from jobtail.notify.digest import unused
from jobtail.words import events as wording
from jobtail.words.findings import finding_name
from jobtail.words.labels import command_id
from jobtail.words.manager_events import manager_name
from jobtail.words.units import amount

_LINES_SHOWN = 20
_JOBS_EXPLAINED = 5
_ARRAYS_EXPLAINED = 5
_EXPLAINED = (  # beside jobs' ends
    *("job_stalled", "job_requeued"),
    *("manager_stalled", "manager_silent", "manager_exited", "manager_gone"),
)
_ROUTINE_ENDS = {"COMPLETED", "CANCELLED"}
_LOGS_SHOWN = 3
_TITLE_COLUMNS, _LINE_COLUMNS = 120, 5_000
_OCCASIONS: dict[Occasion, str] = {
    "ended": "ended",
    "failing": "is failing from the start",
    "running": "is still running",
}
_EARLY_WARNING = "Every task that has ended so far has failed. `scancel {id}` stops the rest."
# The first two come from a manager's log, one for each task. The others are counts from its status.
_TASK_OUTCOMES = {
    "task_exited": "failed",
    "task_retried": "retried",
    "tasks_failed": "failed",
    "tasks_exhausted": "out of resources",
}
_WAYS_SHOWN, _TASKS_SHOWN = 6, 5
# What chat services would take for a mention, a link, a tag or a code block.
_ACTIVE_TEXT = re.compile(r"[@<`]|\](?=\()|:(?=//)")

log = structlog.get_logger()


class Summary(Struct):
    title: str
    text: str
    events: int
    digest: str = ""  # of the events


class _Group(Struct):
    first: list[StoredEvent]
    events: int = 0
    tasks: "_TaskSummary | None" = None  # if they are the failures of one manager's tasks

    def add(self, event: StoredEvent) -> None:
        self.events += 1
        if self.events <= _LINES_SHOWN:
            self.first.append(event)
        if event["kind"] in _TASK_OUTCOMES:
            self.tasks = self.tasks or _TaskSummary(event)
            self.tasks.add(event)


def summarise(
    view: View, batch: Batch, events: Iterable[StoredEvent], log_lines: int, url: str | None
) -> Summary:
    occasions = {f"{held.job_id} {held.cluster}": occasion for held, occasion in batch.arrays}
    array_tallies: dict[str, Counter[str]] = {key: Counter() for key in occasions}
    tally: Counter[str] = Counter()
    groups: dict[Hashable, _Group] = {}
    jobs: set[Hashable] = set()  # enough of them to tell one from several
    count, digest = 0, sha256(json.encode([held for held, _ in batch.arrays if not held.span.count]))
    for event in events:
        count += 1
        digest.update(json.encode(event))
        if len(jobs) < 2:
            jobs.add((event["cluster"], event.get("job_id")))
        what = _outcome(event)
        tally[what] += event["count"]
        if "array_job_id" in event and array_key(event) in occasions and is_end(event):
            array_tallies[array_key(event)][what] += event["count"]
            continue
        key = _manager_key(event) if event["kind"] in _TASK_OUTCOMES else _group_key(event)
        groups.setdefault(key, _Group([])).add(event)
    writer = _Writer(view, log_lines, url)
    if batch.is_digest:
        writer.say_paragraph(unused(view))
    writer.say_groups([group for group in groups.values() if not _is_routine(group)])
    writer.say_arrays(batch, array_tallies)
    writer.say_groups([group for group in groups.values() if _is_routine(group)])
    title = _title(batch, list(groups.values()), tally, is_one_job=len(jobs) == 1)
    if findings := ", ".join(dict.fromkeys(writer.findings)):
        title = clip(title, _TITLE_COLUMNS * 2 // 3) + (": " if count == 1 else "; logs show: ") + findings
    title = clip(f"jobtail: {title or f'{len(batch.arrays)} arrays ended'}", _TITLE_COLUMNS)
    writer.say_logs()
    text = "\n".join(writer.lines)
    return Summary(defuse(title), text, count, digest.hexdigest()[:8])


def _title(batch: Batch, groups: list[_Group], tally: Counter[str], is_one_job: bool) -> str:
    """It names the job, array or manager if there is only one, and otherwise gives counts."""
    counts = _counts(tally)
    if batch.is_digest:
        return f"daily digest: {counts}".removesuffix(": ")
    if len(batch.arrays) == 1 and not groups:
        held, occasion = batch.arrays[0]
        title = f"array {held.job_id} {_OCCASIONS[occasion]}"
        return title if held.was_reported else f"{title}: {counts}"  # the counts would leave out earlier ends
    if batch.arrays or not groups:
        return counts
    first = groups[0].first[0]
    if len(groups) == 1 and groups[0].tasks:
        return printable(groups[0].tasks.heading())
    if len(groups) == 1 and groups[0].events == 1:
        return f"{wording.subject(first)} {wording.change(first)}"
    if tally.keys() == {"job_stalled"} and is_one_job:
        return f"{wording.subject(first)} stalled: {', '.join(group.first[0]['reason'] for group in groups)}"
    return counts


def part_text(events: list[StoredEvent]) -> str:
    """The text of any part of a message but the first."""
    tally: Counter[str] = Counter()
    for event in events:
        tally[_outcome(event)] += event["count"]
    return defuse(f"More events of the message before: {_counts(tally)}.")


def defuse(text: str) -> str:
    return _ACTIVE_TEXT.sub(lambda match: match[0] + "\N{ZERO WIDTH SPACE}", text)


def _outcome(event: StoredEvent) -> str:
    if event["kind"] in _TASK_OUTCOMES:
        return f"tasks {_TASK_OUTCOMES[event['kind']]}"
    is_change = event["kind"] in ("job_state_changed", "node_state_changed")
    return printable(event["to"] if is_change else event["kind"])


def _counts(tally: Counter[str]) -> str:
    return ", ".join(f"{count} {what}" for what, count in tally.most_common())


def _is_routine(group: _Group) -> bool:
    return group.first[0].get("to") in _ROUTINE_ENDS


def _group_key(event: StoredEvent) -> Hashable:
    return (owner_of(event), *map(event.get, ("kind", "to", "cause", "exit_code", "reason", "project")))


class _Writer:
    def __init__(self, view: View, log_lines: int, url: str | None) -> None:
        self.lines: list[str] = []
        self.findings: list[str] = []
        self._view, self._log_lines, self._url = view, log_lines, url
        self._has_pointed_to_log = False
        self._logs: list[JobLog] = []
        self._log_reader = LogReader(may_quote=log_lines > 0, owner=os.geteuid(), may_read=_is_own)
        self._explained: set[tuple[str, str]] = set()

    def say_paragraph(self, lines: list[str]) -> None:
        for line in (*lines, "") if lines else ():
            self._say(line)

    def say_groups(self, groups: list[_Group]) -> None:
        groups.sort(key=lambda group: group.events)
        shown = groups[:_LINES_SHOWN]
        is_few = sum(group.events for group in groups) <= _JOBS_EXPLAINED
        for group in shown:
            if group.tasks:
                self._say(group.tasks.heading())
                for line in group.tasks.details():
                    self._say(line, indent="  ")
                self._link(_page_of(group.first[0]), group.first[0]["cluster"])
                continue
            events = group.first[: _LINES_SHOWN if is_few else _LINES_SHOWN // len(shown)]
            for event in events:
                self._say(wording.headline(event))
                if is_few or event is events[0]:
                    self._explain_job(event)
                self._link(_page_of(event), event["cluster"])
            if rest := group.events - len(events):
                self.lines.append(f"… and {rest} more like it; see `jobtail events`")
        if rest := sum(group.events for group in groups[_LINES_SHOWN:]):
            self.lines.append(f"… and {rest} more; see `jobtail events`")

    def say_arrays(self, batch: Batch, tallies: dict[str, Counter[str]]) -> None:
        arrays = sorted(
            zip(batch.arrays, tallies.values(), strict=True), key=lambda pair: set(pair[1]) <= _ROUTINE_ENDS
        )
        for rank, ((held, occasion), tally) in enumerate(islice(arrays, _LINES_SHOWN)):
            counts = f": {_counts(tally)}" + " since the last message" * held.was_reported if tally else ""
            self._say(f"array {held.job_id} {_OCCASIONS[occasion]}{counts}")
            if occasion == "failing":
                self._say(_EARLY_WARNING.format(id=held.job_id), indent="  ")
            if rank < _ARRAYS_EXPLAINED:
                self._explain(held.cluster, held.job_id)
            self._link(f"job/{held.job_id}", held.cluster)
        if len(arrays) > _LINES_SHOWN:
            self.lines.append(f"… and {len(arrays) - _LINES_SHOWN} more arrays; see `jobtail jobs --failed`")

    def _explain_job(self, event: StoredEvent) -> None:
        is_worth_it = event["kind"] in _EXPLAINED or is_end(event)
        if not is_worth_it or len(self._explained) >= _JOBS_EXPLAINED:
            return
        job = event.get("job_id") or event.get("manager_run") or manager_name(event)
        if "array_job_id" in event:
            job = f"{event['array_job_id']}_[{event['array_tasks']}]"
        if (event["cluster"], job) not in self._explained:
            self._explained.add((event["cluster"], job))
            self._explain(event["cluster"], job)

    def _explain(self, cluster: str, job: str) -> None:
        """Adds what `jobtail why` says. A failure here is skipped, so that one odd job blocks no message."""
        try:
            why = ask(self._view, WhyRequest(Filter(cluster=cluster), name=job)).subjects[0].explanation
        except StoreError:
            raise
        except JobtailError:  # it is no longer stored
            return
        except Exception as error:
            log.warning("explanation_failed", job_id=job, error=repr(error))
            return
        found = self._log_reader.add_findings(why)
        self.findings += [finding_name(found.news)] if found.news else []
        self._logs += filter(None, [found.shown])
        # The list to rerun goes first, where a short message still has room for it.
        for line in (*why.lines, *sorted(why.advice, key=lambda line: "--array=" not in line)):
            self._say(line, indent="  ")
        has_unread_log = any(
            one and (one.cause or why.running) and not _is_own(one) for one in (why.log_of, *why.parts)
        )
        if has_unread_log and not self._has_pointed_to_log:
            self._has_pointed_to_log = True
            command = f"jobtail why {command_id(why.log_of) if why.log_of and not why.parts else job}"
            self._say(f"This daemon cannot read job logs. `{command}` will, and may name the cause.", "  ")

    def _link(self, page: str | None, cluster: str) -> None:
        if self._url and page:
            self.lines.append(f"  {self._url}/{page}?cluster={quote(cluster, safe='')}")

    def say_logs(self) -> None:
        """Logs come last, so that they are cut first from a message that is too long."""
        for log in (shown.log for shown in self._logs[:_LOGS_SHOWN] if shown.log and self._log_lines):
            self.lines.append("")
            if not log.lines:
                self._say(f"The log {log.path} {log.problem or 'is empty'}.")
                continue
            self._say(f"The end of {log.path}:")
            self.lines += (f"  {defuse(line)}" for line in log.last_lines(self._log_lines)[0])

    def _say(self, line: str, indent: str = "") -> None:
        # A defused backtick would leave an invisible character in a command that people copy.
        self.lines.append(indent + defuse(clip(printable(line), _LINE_COLUMNS).replace("`", '"')))


def _page_of(event: StoredEvent) -> str | None:
    if "array_job_id" in event:
        task: str = event["array_tasks"]
        return f"job/{event['array_job_id']}" + f"_{task}" * task.isdecimal()
    if "job_id" in event:
        return f"job/{quote(event['job_id'], safe='')}"
    manager = event.get("manager_run") or event.get("project")
    return f"manager/{quote(manager, safe='', errors='replace')}" if manager else None


def _manager_key(event: StoredEvent) -> Hashable:
    """A log and a status may report the same failures, so each kind of event is counted apart."""
    run = event.get("manager_run") or tuple(map(event.get, ("manager_pid", "host", "port")))
    return event["kind"], event["cluster"], run


class _TaskSummary:
    """Folds the failures of one manager's tasks into a few lines, however many there are."""

    def __init__(self, first: StoredEvent) -> None:
        self._named = first  # a run's first events may come before a poll has given its project
        self._total = 0
        self._ways: Counter[Hashable] = Counter()
        self._examples: dict[Hashable, list[StoredEvent]] = {}

    def add(self, event: StoredEvent) -> None:
        self._total += event["count"]
        if event.get("project"):
            self._named = event
        if "task_id" in event:
            way = tuple(map(event.get, ("category", "cause", "result", "exit_code")))
            self._ways[way] += 1
            if self._ways[way] <= _TASKS_SHOWN:
                self._examples.setdefault(way, []).append(event)

    def heading(self) -> str:
        named = self._named
        owner = f" ({named['owner']})" if named.get("owner") else ""
        tasks = amount(self._total, "task")
        return f"manager {manager_name(named)}: {tasks} {_TASK_OUTCOMES[named['kind']]}{owner}"

    def details(self) -> list[str]:
        """A line for each way of failing, the commonest first."""
        ways = self._ways.most_common()
        lines = [_failure_line(count, self._examples[way]) for way, count in ways[:_WAYS_SHOWN]]
        if rest := sum(count for _, count in ways[_WAYS_SHOWN:]):
            lines.append(f"… and {rest} in other ways; see `jobtail events`")
        return lines


def _failure_line(count: int, examples: list[StoredEvent]) -> str:
    first = examples[0]
    category = f" of {first['category']}" if first.get("category") not in (None, "default") else ""
    why = first.get("evidence") or " ".join(filter(None, (first["result"], first["exit_code"])))
    ids = ", ".join(str(event["task_id"]) for event in examples) + ", …" * (count > len(examples))
    return f"{amount(count, 'task')}{category} ({ids}): {why}"


def daemon_user() -> str | None:
    """The only user whose logs are read. None for root, which a job could trick into reading any file."""
    return user_name(os.geteuid()) if os.geteuid() else None


def _is_own(job: Job) -> bool:
    return job.user is not None and job.user == daemon_user()

"""Finds the decisive line of a job's log: the one that says why the job failed.

Neither the first alarming line nor the last is usually right. Scripts survive early errors, and launchers
repeat a failure without its cause. What tells them apart is work: the ordinary lines that a job prints as
it runs. An error that work follows was survived. Failures with no work between them are one incident, in
which the first caused the rest. The last incident is what ended the job, unless Slurm ended it while it was
still at work.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from jobtail.formats.job_log.messages import (
    Message,
    compiled,
    is_frame,
    is_work,
    read_messages,
    split_rank,
    visible,
    without_bar,
)
from jobtail.formats.job_log.phrases import PHRASES
from jobtail.formats.job_log.rules import ECHO, ENDING, ERROR, FATAL, MINOR, TRIVIAL, USAGE, Rule
from jobtail.model.findings import DecisiveLine, Finding

_FOOTER_LINES = 4  # what a script may print after its program has died, such as the date and "done"
_INCIDENT_LINES = 30  # with more work than this between them, two failures have separate causes
_RUN_LINES = 100  # more work than this after Slurm's last word is not just output that was flushed late
_REASON_LINES = 8  # how far below its header a reason may stand, not counting a stack's frames
_STACK_LINES = 200
_MOST_COMPARED = 1000  # of an incident's messages of one weight

_CONTROL_FLOW = re.compile(r"KeyError|StopIteration|AttributeError|[\w.]+:?$")
_WORDLESS = re.compile(r"[\w.]+:")
_GOES_ON_BELOW = re.compile(r"\s|,|Caused by|because")
_COMPLAINT = re.compile(
    r"(?i)\b(?:error|fatal|fail(?:ed|ure)|can(?:no|')t|could(?: not|n't)|unable|invalid|must|diverged|nan"
    r"|not (?:found|exist|converge|enough))\b"
)
_KILLS = ("crash", "out_of_memory")  # an echo that names the signal says something of its own
# The findings that lead to anything, and those that lead to a certain other.
_BREAKDOWNS = ("disk_full", "file_system", "licence", "out_of_memory", "gpu_out_of_memory", "gpu_error")
_CAUSES: dict[Finding, tuple[Finding, ...]] = {
    "missing_file": ("command_not_found", "permission_denied", "network"),
    "missing_package": ("environment", "network"),
    "missing_library": ("environment",),
    "command_not_found": ("environment",),
}


def classify(lines: Sequence[str], has_failed: bool = False) -> DecisiveLine | None:
    """None for a healthy log. Split `lines` at newlines only.

    With `has_failed`, the job is known to have failed, so an error that a script may survive counts too.
    """
    chosen = _decisive(lines, has_failed)
    return _as_line(chosen, lines) if chosen else None


def classify_streams(
    errors: Sequence[str], output: Sequence[str], has_failed: bool = False
) -> tuple[int, DecisiveLine | None]:
    """For a job with a file for each. The number is 0 if the line is among the errors, and 1 if not.

    Many programs print their fatal message with their output, and leave only an echo among the errors.
    """
    first = _decisive(errors, has_failed)
    if first is None or first.weight is not FATAL:
        # How the job ended decides which of the output's errors count.
        ending = [errors[first.index]] if first and first.weight in (ENDING, ECHO) else []
        second = _decisive([*output, *ending], has_failed)
        if second and second.index < len(output):
            stronger = (FATAL,) if first and first.weight is ERROR else (FATAL, ERROR)
            if first is None or second.weight in stronger:
                return 1, _as_line(second, output)
    # The work that shows an error to have been survived is in the other file.
    is_doubtful = first and (first.weight is MINOR or (first.weight is ERROR and not first.rule.tool))
    if first is None or (is_doubtful and not has_failed):
        return 0, None
    return 0, _as_line(first, errors)


def _decisive(lines: Sequence[str], has_failed: bool) -> Message | None:
    messages, work = read_messages(lines)
    messages = _last_run(messages, work)
    if endings := [message for message in messages if message.weight is ENDING]:
        return _choose_with_ending(messages, endings)
    incident = _last_incident(messages, work)
    failure = _cause_of(incident)
    if failure and failure.weight is ECHO and failure.rule.finding not in _KILLS:
        echoes = [message for message in incident if message.weight is ECHO]
        said = _complaint_above(echoes[0], lines) or _complaint_above(echoes[-1], lines)
        return _error_before(messages, failure.index, failure.work) or said or failure
    if failure is None and has_failed and messages:
        last = messages[-1]
        minor = last if last.weight in (MINOR, TRIVIAL) and work - last.work <= _FOOTER_LINES else None
        return _error_before(messages, last.index + 1, work) or minor
    return failure


def _last_run(messages: list[Message], work: int) -> list[Message]:
    """A requeued job, or the next job with the same log, may have appended to it."""
    start = 0
    for place, message in enumerate(messages):
        if message.weight is ENDING and message.rule.finding != "out_of_memory":
            is_requeue = "REQUEUE" in message.text or "PREEMPTION" in message.text
            if work - message.work > (_FOOTER_LINES if is_requeue else _RUN_LINES):
                start = place + 1
    return messages[start:]


def _error_before(messages: list[Message], index: int, work: int) -> Message | None:
    """The last error before `index`. The job is known to have failed, so later output does not excuse it."""
    errors = [one for one in messages if one.weight is ERROR and one.index < index]
    # A compiler's notes on an error can be of any length.
    if not errors or (work - errors[-1].work > _INCIDENT_LINES and errors[-1].rule.tool != "compiler"):
        return None
    return _cause_of([error for error in errors if errors[-1].work - error.work <= _FOOTER_LINES])


def _complaint_above(echo: Message, lines: Sequence[str]) -> Message | None:
    """A program's last words may have any shape, but an echo just below shows that they were its last."""
    for index, text in islice(_worded(range(echo.index - 1, -1, -1), lines), 3):
        if is_work(text.strip()) and (echo.rule.tool == "MATLAB" or _COMPLAINT.search(text)):
            return Message(index, text, Rule(echo.rule.tool, ERROR, ""), ERROR, echo.work)
    return None


def _choose_with_ending(messages: list[Message], endings: list[Message]) -> Message:
    # Slurm reports a kill for memory late, below the failures that came of it.
    if for_memory := [ending for ending in endings if ending.rule.finding == "out_of_memory"]:
        return for_memory[0]
    ending = endings[0]
    incident = _last_incident([message for message in messages if message.index < ending.index], None)
    failure = _cause_of(incident)
    if failure is None or failure.weight is ECHO or ending.work - incident[-1].work > _INCIDENT_LINES:
        return ending
    return ending if ending.rule.finding == "node_failure" else failure


def _last_incident(messages: list[Message], work: int | None) -> list[Message]:
    """`work` is the count at the log's end, or None if Slurm cut the log short."""
    incident: list[Message] = []
    stopped_at = work  # where work is known to have stopped
    for message in reversed(messages):
        if incident and incident[-1].work - message.work > _INCIDENT_LINES:
            break
        allowed = _FOOTER_LINES if incident or message.weight is ERROR else 0
        is_at_the_end = stopped_at is not None and stopped_at - message.work <= allowed
        if message.weight in (FATAL, ECHO) or (is_at_the_end and message.weight is not TRIVIAL):
            incident.append(message)
            if message.rule.finding != "cancelled":
                stopped_at = message.work
    return incident[::-1]


def _cause_of(incident: list[Message]) -> Message | None:
    fatal, errors, echoes, minor = (
        [_root_of(one) for one in islice((one for one in incident if one.weight is weight), _MOST_COMPARED)]
        for weight in (FATAL, ERROR, ECHO, MINOR)
    )
    if fatal:
        # When one rank dies, the others complain that they cannot reach it, and may do so first.
        breakdowns = [error for error in errors if _finding(error) in _BREAKDOWNS]
        first = next((one for one in fatal + breakdowns if _finding(one) != "communication"), fatal[0])
    elif errors:
        # A header such as "Error: the run failed" says less than a later line that names the trouble.
        named = (error for error in errors if _finding(error) != "program_error")
        first = next(named, errors[0])
        first = errors[0] if errors[0].rule.tool and _finding(first) not in _BREAKDOWNS else first
        if not first.rule.tool and _finding(first) == "program_error" and USAGE in (m.rule for m in minor):
            first.rule = USAGE  # a program that shows its usage with an error has refused its arguments
    else:
        kills = [echo for kind in _KILLS for echo in echoes if echo.rule.finding == kind]
        is_first = kills and (kills[0] is echoes[0] or kills[0].rule.finding == "crash")
        return next(iter(kills if is_first else echoes or minor), None)
    causes = (one for one in minor + errors if one.index < first.index and _led_to(one, first))
    return next(causes, first)


def _led_to(error: Message, failure: Message) -> bool:
    """Does an error that might have been survived explain the failure after it?"""
    cause, finding = _finding(error), _finding(failure)
    is_old_python = cause == "environment" and failure.text.startswith("SyntaxError")
    if is_old_python or cause in _CAUSES.get(finding, ()):
        return failure.work - error.work <= _FOOTER_LINES
    if error.weight is MINOR or finding in _BREAKDOWNS:
        return False
    if cause in _BREAKDOWNS:
        return True
    if finding == "communication" or (finding == "crash" and cause == "missing_file"):
        return error.rule.tool != "shell" and (bool(error.rule.tool) or finding == "crash")
    return finding != "missing_file" and error.rule.tool == failure.rule.tool == "Python"


def _root_of(message: Message) -> Message:
    """In a chain of exceptions, the first that names the trouble. Later ones wrap it."""
    chain = [message]
    while chain[-1].cause:
        chain.append(chain[-1].cause)
    chain = [one for one in reversed(chain) if one.rule.weight is not ECHO] or [message]
    named = (one for one in chain if _finding(one) != "program_error")
    meant = (one for one in chain if not _CONTROL_FLOW.match(one.text))
    return next(named, None) or next(meant, chain[-1])


def _as_line(chosen: Message, lines: Sequence[str]) -> DecisiveLine:
    index, (finding, subject) = _reason(chosen, lines)
    text, tool = without_bar(visible(lines[index])), chosen.rule.tool
    if tool == "Slurm" and (glued := re.search(r"slurmstepd|srun: ", text)):
        text = text[glued.start() :]
    is_guess = chosen.rule.finding == "out_of_memory" and (tool in ("shell", "MPI") or chosen.weight is ECHO)
    is_echo = chosen.weight is ECHO and finding not in _KILLS
    return DecisiveLine(finding, index, text.strip(), tool, subject, not is_guess, is_echo)


def _reason(message: Message, lines: Sequence[str]) -> tuple[int, tuple[Finding, str | None]]:
    """The line of a message that says most, with its finding and subject."""
    index, text, pattern = message.index, message.text, message.rule.reason_below
    if message.rule.finding:
        return index, _named(message, text)
    if pattern:
        index, reason = next((one for one in _below(index, lines) if re.search(pattern, one[1])), (index, ""))
        text = f"{text} {reason}"
    named, is_open = _named(message, text), text.rstrip().endswith(":")
    if named[0] == "program_error" and message.weight is not ECHO:
        for below, more in _below(index, lines):
            if not (is_open or _GOES_ON_BELOW.match(more)):
                break
            if (found := _named(message, more))[0] != "program_error":
                return below, found
            is_open = more.endswith(":")
        if _WORDLESS.fullmatch(text):
            index = next(_below(index, lines), (index, ""))[0]
    return index, named


def _below(index: int, lines: Sequence[str]) -> Iterator[tuple[int, str]]:
    return islice(_worded(range(index + 1, len(lines)), lines), _REASON_LINES)


def _worded(places: range, lines: Sequence[str]) -> Iterator[tuple[int, str]]:
    """The lines at these places, without empty ones, rules and a stack's frames."""
    texts = ((place, split_rank(lines[place])[1]) for place in places[:_STACK_LINES])
    return (one for one in texts if re.search(r"[A-Za-z]", one[1]) and not is_frame(one[1]))


def _finding(message: Message) -> Finding:
    return _named(message, message.text)[0]


def _named(message: Message, text: str) -> tuple[Finding, str | None]:
    """The finding and its subject."""
    if finding := message.rule.finding:
        match = compiled(message.rule.pattern).search(text)
        return finding, match.groupdict().get("subject") if match else None
    for finding, *patterns in PHRASES:
        for pattern in patterns:
            if match := compiled(pattern, re.IGNORECASE).search(text):
                return finding, match.groupdict().get("subject")
    return "program_error", None

"""Finds the decisive line of a job's log: the one that says why the job failed.

Neither the first alarming line nor the last is usually right. Scripts survive early errors, and launchers
repeat a failure without its cause. What tells them apart is work: the ordinary lines that a job prints as
it runs. An error that work follows was survived. Failures with no work between them are one incident, in
which the first caused the rest. The last incident is what ended the job, unless Slurm ended it while it was
still at work.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cache

from msgspec import Struct

from jobtail.formats.job_log.rules import (
    CLUES,
    ECHO,
    ENDING,
    ERROR,
    FATAL,
    MINOR,
    NOISE,
    PHRASES,
    RULES,
    Rule,
    Weight,
)
from jobtail.model.findings import DecisiveLine, Finding

_FOOTER_LINES = 4  # what a script may print after its program has died, such as the date and "done"
_INCIDENT_LINES = 30  # with more work than this between them, two failures have separate causes
_REASON_LINES = 8  # how far below its header a reason may stand
_LINE_END = 400  # of a long line only the ends are searched, which keeps the time linear

_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]|\x00")
_RANK = re.compile(
    r"(?: {0,4}\d{1,5}: |\[(?:rank|default)?\d+\]:? ?|\[\d+,\d+\]<std\w+>: ?"
    r"|\((?:\S+ )?pid=\d+[^)]{0,40}\) ){1,2}"
)
_FOOTER = re.compile(
    r"(?i)^\W*$|^(?:real|user|sys)\s+\d|^\s+(?:at |@ |\[?\d+[\].] )"
    r"|^(?:frame )?#\d|^(?:calls|stacktrace|backtrace)"
    r"|^\W*(?:job|slurm|nodes?|cores?|cpus?|memory|mem|wall|state|cluster|user|exit|partition|account|elapsed)"
    r"[\w /()-]{0,30}[:=]|\b(?:epilog|resources? (?:used|usage))|\d%\|.*\|"
    r'|^"\S+"$|^Please check the spelling|^It is also possible your|^Also make sure that|\$ module |^#%Module'
)
_TRACEBACK = re.compile(r"Traceback \(most recent call last\)")
_CHAINED = re.compile(r"During handling of the above exception|The above exception was the direct cause")
_OUTERMOST = re.compile(r"in (?:<module>|_run_module_as_main)")
_EXCEPTION = re.compile(r"(?:\w+\.)*[A-Z_]\w*(?::|$)|(?:\w+\.)+\w+: ")
_CONTROL_FLOW = re.compile(r"KeyError|StopIteration|AttributeError|[\w.]+:?$")
_LOGGED = re.compile(r"\b(?:WARN(?:ING)?|ERROR|INFO)\b|Exception ignored|Error in atexit")
_PYTHON = Rule("Python", ERROR, "")


class _Message(Struct):
    index: int
    text: str  # without its rank's prefix
    rule: Rule
    weight: Weight
    work: int  # the lines of work before it
    cause: "_Message | None" = None  # the exception before it in a Python chain


class _Traceback(Struct):
    is_logged: bool  # the program caught the exception, and printed it itself
    cause: _Message | None
    is_uncaught: bool | None = None  # known at its first frame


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
    if first is None or (first.weight is ERROR and not first.rule.tool and not has_failed):
        return 0, None
    return 0, _as_line(first, errors)


def _decisive(lines: Sequence[str], has_failed: bool) -> _Message | None:
    messages, work = _read(lines)
    return _choose(_last_run(messages, work), work, has_failed)


def _as_line(chosen: _Message, lines: Sequence[str]) -> DecisiveLine:
    index = _reason_index(chosen, lines)
    text = visible(lines[index])
    finding, subject = _finding(chosen, _without_rank(text)[1])
    if chosen.rule.tool == "Slurm" and (glued := re.search(r"slurmstepd|srun: ", text)):
        text = text[glued.start() :]
    is_guess = finding == "out_of_memory" and chosen.rule.tool in ("shell", "MPI")
    is_echo = chosen.weight is ECHO and finding in ("program_error", "cancelled")
    return DecisiveLine(finding, index, text.strip(), chosen.rule.tool, subject, not is_guess, is_echo)


def visible(line: str) -> str:
    """What a terminal showed: no colours, and only a progress bar's last drawing."""
    text = _COLOUR.sub("", line).rstrip().rpartition("\r")[2]
    return text if len(text) <= 2 * _LINE_END else f"{text[:_LINE_END]}…{text[-_LINE_END:]}"


def _without_rank(text: str) -> tuple[str, str]:
    rank = _RANK.match(text)
    return (rank[0].strip(), text[rank.end() :]) if rank else ("", text)


@cache
def _compiled(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """Compiled at first use, as most commands read no log."""
    return re.compile(pattern, flags)


def _rule_for(text: str) -> Rule | None:
    if not _compiled(CLUES).search(text.lower()):
        return None
    return next((rule for rule in RULES if _compiled(rule.pattern).search(text)), None)


def _read(lines: Iterable[str]) -> tuple[list[_Message], int]:
    """The lines that speak of a failure, and the count of those that show work."""
    messages: list[_Message] = []
    tracebacks = _Tracebacks()
    rule_for = cache(_rule_for)  # ranks repeat a line thousands of times
    work = 0
    for index, line in enumerate(lines):
        rank, text = _without_rank(visible(line))
        if not text or tracebacks.take_frame(rank, text):
            continue
        rule = rule_for(text)
        if tracebacks.is_exception(rank, text):
            rule = rule if rule and rule.weight is not NOISE else _PYTHON
            messages.append(tracebacks.close(rank, _Message(index, text, rule, rule.weight, work)))
        elif rule is None:
            work += not _FOOTER.search(text)
        elif rule.weight is not NOISE:
            messages.append(_Message(index, text, rule, rule.weight, work))
    return messages, work


class _Tracebacks:
    """Python's tracebacks, of which each rank may have one open."""

    def __init__(self) -> None:
        self._open: dict[str, _Traceback] = {}
        self._last_line: dict[str, str] = {}
        self._last_exception: dict[str, _Message] = {}

    def take_frame(self, rank: str, text: str) -> bool:
        """Is this a part of a traceback above its exception?"""
        above, self._last_line[rank] = self._last_line.get(rank, ""), text
        if _TRACEBACK.search(text):
            cause = self._last_exception.get(rank) if _CHAINED.match(above) else None
            self._open[rank] = _Traceback(bool(_LOGGED.search(above + text)), cause)
            return True
        traceback = self._open.get(rank)
        if traceback is None or not text.startswith((" ", "│", "╰")):
            return bool(_CHAINED.match(text))
        if traceback.is_uncaught is None:
            traceback.is_uncaught = bool(_OUTERMOST.search(text)) and not traceback.is_logged
        return True

    def is_exception(self, rank: str, text: str) -> bool:
        return rank in self._open and bool(_EXCEPTION.match(text))

    def close(self, rank: str, exception: _Message) -> _Message:
        traceback = self._open.pop(rank)
        exception.cause, self._last_exception[rank] = traceback.cause, exception
        if traceback.cause:
            traceback.cause.weight = NOISE  # the chain's last exception stands for all of it
        if traceback.is_uncaught and exception.weight is ERROR:
            exception.weight = FATAL
        return exception


def _last_run(messages: list[_Message], work: int) -> list[_Message]:
    """A requeued job, or the next job with the same log, may have appended to it."""
    start = 0
    for place, message in enumerate(messages):
        if message.weight is ENDING and message.rule.finding != "out_of_memory":
            is_requeue = "REQUEUE" in message.text or "PREEMPTION" in message.text
            if work - message.work > (_FOOTER_LINES if is_requeue else _INCIDENT_LINES):
                start = place + 1
    return [message for message in messages[start:] if message.weight is not NOISE]


def _choose(messages: list[_Message], work: int, has_failed: bool) -> _Message | None:
    endings = [message for message in messages if message.weight is ENDING]
    if endings:
        return _choose_with_ending(messages, endings)
    failure = _cause_of(_last_incident(messages, work))
    if failure and failure.weight is ECHO and failure.rule.finding != "crash":
        return _error_before(messages, failure.index, failure.work) or failure
    if failure is None and has_failed and messages:
        last = messages[-1]
        minor = last if last.weight is MINOR and work - last.work <= _FOOTER_LINES else None
        return _error_before(messages, last.index + 1, work) or minor
    return failure


def _error_before(messages: list[_Message], index: int, work: int) -> _Message | None:
    """The last error before `index`. The job is known to have failed, so later output does not excuse it."""
    errors = [one for one in messages if one.weight is ERROR and one.index < index]
    if not errors or work - errors[-1].work > _INCIDENT_LINES:
        return None
    return _cause_of([error for error in errors if errors[-1].work - error.work <= _FOOTER_LINES])


def _choose_with_ending(messages: list[_Message], endings: list[_Message]) -> _Message:
    # Slurm reports a kill for memory late, below the failures that came of it.
    if for_memory := [ending for ending in endings if ending.rule.finding == "out_of_memory"]:
        return for_memory[0]
    ending = endings[0]
    incident = _last_incident([message for message in messages if message.index < ending.index], None)
    failure = _cause_of(incident)
    if failure is None or failure.weight is ECHO or ending.work - incident[-1].work > _INCIDENT_LINES:
        return ending
    return ending if ending.rule.finding == "node_failure" else failure


def _last_incident(messages: list[_Message], work: int | None) -> list[_Message]:
    """`work` is the count at the log's end, or None if Slurm cut the log short."""
    incident: list[_Message] = []
    stopped_at = work  # where work is known to have stopped
    for message in reversed(messages):
        if incident and incident[-1].work - message.work > _INCIDENT_LINES:
            break
        is_at_the_end = stopped_at is not None and stopped_at - message.work <= _FOOTER_LINES
        if message.weight in (FATAL, ECHO) or (is_at_the_end and (message.weight is ERROR or incident)):
            incident.append(message)
            if message.rule.finding != "cancelled":
                stopped_at = message.work
    return incident[::-1]


def _cause_of(incident: list[_Message]) -> _Message | None:
    fatal, errors, echoes, minor = (
        [_root_of(message) for message in incident if message.weight is weight]
        for weight in (FATAL, ERROR, ECHO, MINOR)
    )
    if fatal:
        # When one rank dies, the others complain that they cannot reach it, and may do so first.
        first = next((one for one in fatal if _finding(one)[0] != "communication"), fatal[0])
        errors = [error for error in errors if error.index < first.index and _led_to(error, first)]
        return errors[0] if errors else first
    # A header such as "Error: the run failed" says less than a later line that names the trouble.
    named = [error for error in errors if _finding(error)[0] != "program_error"]
    if errors and (not named or errors[0].rule.tool):
        return errors[0]
    return next(
        iter(named or [echo for echo in echoes if echo.rule.finding == "crash"] or echoes or minor), None
    )


def _led_to(error: _Message, fatal: _Message) -> bool:
    """Does an error that might have been survived explain the fatal one after it?"""
    finding = _finding(fatal)[0]
    if finding == "missing_file":  # the output of a command that did not run
        return _finding(error)[0] in ("command_not_found", "disk_full", "permission_denied")
    if finding == "communication":
        return error.rule.tool not in ("", "shell", "Lmod", "modules", "conda")
    return error.rule.tool == fatal.rule.tool == "Python"


def _root_of(message: _Message) -> _Message:
    """In a chain of exceptions, the first that names the trouble. Later ones wrap it."""
    chain = [message]
    while chain[-1].cause:
        chain.append(chain[-1].cause)
    chain = [one for one in reversed(chain) if one.rule.weight is not ECHO] or [message]
    named = (one for one in chain if _finding(one)[0] != "program_error")
    meant = (one for one in chain if not _CONTROL_FLOW.match(one.text))
    return next(named, None) or next(meant, chain[-1])


def _reason_index(message: _Message, lines: Sequence[str]) -> int:
    if pattern := message.rule.reason_below:
        for index in range(message.index + 1, min(len(lines), message.index + 1 + _REASON_LINES)):
            if re.search(pattern, _without_rank(visible(lines[index]))[1]):
                return index
    return message.index


def _finding(message: _Message, reason: str = "") -> tuple[Finding, str | None]:
    """The finding and its subject. `reason` is the line below a header."""
    rule = message.rule
    if rule.finding:
        match = _compiled(rule.pattern).search(message.text)
        return rule.finding, match.groupdict().get("subject") if match else None
    text = f"{message.text} {reason}" if rule.reason_below else message.text
    for finding, pattern in PHRASES:
        if match := _compiled(pattern, re.IGNORECASE).search(text):
            return finding, match.groupdict().get("subject")
    return "program_error", None

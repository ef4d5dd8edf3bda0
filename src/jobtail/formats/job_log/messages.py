"""Sorts a log's lines into messages of failure, work, and what is neither, such as a stack's frames."""

import re
from collections.abc import Sequence
from functools import cache

from msgspec import Struct

from jobtail.formats.job_log.rules import (
    ADVICE,
    CLUES,
    ECHO,
    ERROR,
    FATAL,
    MINOR,
    NOISE,
    RULES,
    TRIVIAL,
    USAGE,
    Rule,
    Weight,
)

_LINE_END = 400  # of a long line only the ends are searched, which keeps the time linear
_DETAIL_LINES = 25  # that may stand indented below a message
_EPILOGUE_LINES = 80

_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]|\x00|[{}]\x08")  # MATLAB puts errors in braces
_BAR = re.compile(r".{0,200}?\d%\|[^|]*\|[^\[]{0,40}\[[^\]]*\](?=.)|^ *\|[= ]+\| +\d+%")
_RANK = re.compile(
    r"(?: {0,4}\d{1,5}:(?: |$)|\[(?:rank|default)?\d+\]:? ?|\[\d+,\d+\]<std\w+>: ?"
    r"|\((?:\S+ )?pid=\d+[^)]{0,40}\) ){1,2}"
)
_TIME = re.compile(
    r"(?:[\[(# ]{0,2}(?:\d{4}[-/]\d\d[-/]\d\d[T ,_]|(?:[A-Z][a-z]{2} ){1,2} ?\d\d?,? )?\d\d:\d\d:\d\d"
    r"(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d|(?: [AP]M)?(?: [A-Z]{3,4})? \d{4})?[\])]?:?(?: |$|(?<=\]))){1,2}"
)
_FRAME = re.compile(
    r"\s+(?:at |@ |\[?\d+[\].] )|(?:frame )?#\d|.*(?:\b0x[0-9a-f]{6}|\b0000[0-9A-F]{12}| at \S+:\d+$)"
)
_FOOTER = re.compile(
    r"(?i)^\W*$|^(?:real|user|sys)\s+\d|^(?:calls|stacktrace|backtrace)|(?<!100)%\|.*\|"
    r"|^\W*(?:job|slurm|nodes?|cores?|cpus?|memory|mem|wall|state|cluster|user|exit"
    r"|partition|account|elapsed)"
    rf"[\w /()-]{{0,30}}[:=]|{ADVICE}"
)
_FIGURE = re.compile(r"\d{3,}|(?<=\.)\d+")  # no rule tells one of these from another
_DETAIL = re.compile(r"(?:\t| {2})\s*[^-.\d\s]")
_HELP = re.compile(r"\s|-|.*:$")
_EPILOGUE = re.compile(
    r"(?i)^.{0,30}\b(?:epilog|resources? (?:used|usage|utili)"
    r"|job (?:\d+ )?(?:accounting|statistics|stats|summary|report|feedback|efficiency|usage))"
)
_GOES_ON = re.compile(
    r"(?i)\b(?:(?P<again>retrying|will retry|trying (?:again|to restart))"
    r"|skipp(?:ing|ed)|falling back|continuing)\b"
)
_SURVIVED = {FATAL: ERROR, ERROR: TRIVIAL, MINOR: TRIVIAL, ECHO: NOISE}

_TRACEBACK = re.compile(r"Traceback \(most recent call last\)")
_CHAINED = re.compile(r"During handling of the above exception|The above exception was the direct cause")
_OUTERMOST = re.compile(r"in (?:<module>|_run_module_as_main)")
_AT_EXIT = re.compile(r"Exception ignored|Error in atexit|in _run_finalizers")
_EXCEPTION = re.compile(r"(?:\w+\.)*[A-Z_]\w*(?::|$)|(?:\w+\.)+\w+: ")
_LOGGED = re.compile(r"\b(?:WARN(?:ING)?|ERROR|INFO)\b")
_DIGITS = str.maketrans("123456789", "0" * 9)
_PYTHON = Rule("Python", ERROR, "")
_NO_PROGRAM = Rule("Python", ERROR, r"No such file or directory: '(?P<subject>[^/']+)'", "command_not_found")


class Message(Struct):
    index: int
    text: str  # without its prefixes
    rule: Rule
    weight: Weight
    work: int  # the lines of work before it
    cause: "Message | None" = None  # the exception before it in a Python chain


class _Traceback(Struct):
    margin: str  # what a logger or launcher puts before each of its lines
    heading: str  # its first line, and the one above
    cause: Message | None
    first_frame: str = ""
    starts_a_program: bool = False


def visible(line: str) -> str:
    """What a terminal showed: no colours, and only a progress bar's last drawing."""
    text = _COLOUR.sub("", line).rstrip().rpartition("\r")[2]
    return text if len(text) <= 2 * _LINE_END else f"{text[:_LINE_END]}…{text[-_LINE_END:]}"


def without_bar(text: str) -> str:
    """A progress bar has no newline, so the next message is glued to it."""
    bar = _BAR.match(text) if "%" in text else None
    return text[bar.end() :] if bar else text


def split_rank(line: str) -> tuple[str, str]:
    """The rank that printed a line, and its text without that or the time."""
    text = without_bar(visible(line))
    time = _TIME.match(text)
    rank = _RANK.match(text, time.end() if time else 0)
    if rank:
        time = _TIME.match(text, rank.end())
    prefix = time or rank
    return rank[0].strip() if rank else "", text[prefix.end() :] if prefix else text


def is_frame(text: str) -> bool:
    return _FRAME.match(text) is not None


def is_work(text: str) -> bool:
    return not (_rule_for(text) or is_frame(text) or _FOOTER.search(text))


@cache
def compiled(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """Compiled at first use, as most commands read no log."""
    return re.compile(pattern, flags)


def _rule_for(text: str) -> Rule | None:
    if not compiled(CLUES).search(text.lower()):
        return None
    return next((rule for rule in RULES if compiled(rule.pattern).search(text)), None)


def read_messages(lines: Sequence[str]) -> tuple[list[Message], int]:
    """The lines that speak of a failure, and the count of those that show work."""
    messages: list[Message] = []
    tracebacks = _Tracebacks()
    rule_for = cache(_rule_for)  # a log repeats its lines thousands of times, with other figures
    work = settled = 0
    in_epilogue = False
    for index, line in enumerate(lines):
        rank, text = split_rank(line)
        text = tracebacks.without_margin(rank, text)
        if not text or tracebacks.take_frame(rank, text):
            continue
        rule = rule_for(_FIGURE.sub("1111", text.lstrip()))
        if tracebacks.is_exception(rank, text):
            rule = rule if rule and rule.weight is not NOISE else _PYTHON
            messages.append(tracebacks.close(rank, Message(index, text, rule, rule.weight, work)))
            continue
        if rule and rule.weight is not NOISE:
            if text.startswith("Execution halted") and messages and messages[-1].weight is ERROR:
                messages[-1].weight = FATAL  # R words an error that it catches like one that it dies of
            messages.append(Message(index, text.lstrip(), rule, rule.weight, work))
        if not messages:  # only the work between and after them matters
            continue
        last = messages[-1]
        is_near = settled < len(messages) and work - last.work <= 1
        if is_near and (rule is None or not rule.tool) and (goes_on := _GOES_ON.search(text)):
            _excuse(messages[settled:], work, bool(goes_on["again"]))
            settled = len(messages)
        if rule is None:
            in_epilogue |= len(lines) - index <= _EPILOGUE_LINES and bool(_EPILOGUE.match(text))
            is_detail = last.work == work and index - last.index <= _DETAIL_LINES and _DETAIL.match(text)
            is_detail = is_detail or (last.rule is USAGE and last.work == work and _HELP.match(text))
            work += not (in_epilogue or is_detail or is_frame(text) or _FOOTER.search(text))
    return [message for message in messages if message.weight is not NOISE], work


def _excuse(messages: list[Message], work: int, tries_again: bool) -> None:
    """The job has said that it goes on, so the failures just above weigh less."""
    for message in messages:
        # What a script passes over after a command's failure is the rest of its work.
        if work - message.work <= 1 and (tries_again or message.rule.tool != "shell"):
            message.weight = _SURVIVED.get(message.weight, message.weight)


class _Tracebacks:
    """Python's tracebacks, of which each rank may have one open."""

    def __init__(self) -> None:
        self._open: dict[str, _Traceback] = {}
        self._last_line: dict[str, str] = {}
        self._last_exception: dict[str, Message] = {}

    def without_margin(self, rank: str, text: str) -> str:
        margin = self._open[rank].margin if rank in self._open else ""
        has_it = margin and text[: len(margin)].translate(_DIGITS) == margin and not _TRACEBACK.search(text)
        return text[len(margin) :] if has_it else text

    def take_frame(self, rank: str, text: str) -> bool:
        """Is this a part of a traceback above its exception?"""
        above, self._last_line[rank] = self._last_line.get(rank, ""), text
        if start := _TRACEBACK.search(text):
            cause = self._last_exception.get(rank) if _CHAINED.search(above) else None
            self._open[rank] = _Traceback(text[: start.start()].translate(_DIGITS), above + text, cause)
            return True
        traceback = self._open.get(rank)
        if traceback is None or not text.startswith((" ", "│", "╰")):
            return bool(_CHAINED.match(text))
        traceback.first_frame = traceback.first_frame or text
        traceback.starts_a_program |= text.endswith("in _execute_child")
        return True

    def is_exception(self, rank: str, text: str) -> bool:
        return rank in self._open and bool(_EXCEPTION.match(text))

    def close(self, rank: str, exception: Message) -> Message:
        traceback = self._open.pop(rank)
        exception.cause, self._last_exception[rank] = traceback.cause, exception
        if traceback.cause:
            traceback.cause.weight = NOISE  # the chain's last exception stands for all of it
        if traceback.starts_a_program and re.search(_NO_PROGRAM.pattern, exception.text):
            exception.rule = _NO_PROGRAM
        is_uncaught = _OUTERMOST.search(traceback.first_frame) and not _LOGGED.search(traceback.heading)
        if _AT_EXIT.search(traceback.heading + traceback.first_frame):
            exception.weight = NOISE
        elif is_uncaught and exception.weight is ERROR:
            exception.weight = FATAL
        return exception

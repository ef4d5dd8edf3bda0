"""The few options that jobtail needs of a job's submission, from sbatch's command line or its script."""

import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

_KEPT = {
    "--array": "array",
    "-a": "array",
    "--output": "output",
    "-o": "output",
    "--error": "error",
    "-e": "error",
    "--comment": "comment",
}
_MEMORY_OPTIONS = {"--mem": "node", "--mem-per-cpu": "cpu", "--mem-per-gpu": "gpu"}
# Every other option takes the next word as its value, unless it has one attached.
_WITHOUT_VALUE = re.compile(
    r"-[HkOQsvW]+|--(?:contiguous|exclusive|get-user-env|hold|ignore-pbs|nice|no-kill|no-requeue|overcommit"
    r"|oversubscribe|parsable|propagate|quiet|reboot|requeue|spread-job|stepmgr|use-min-nodes|verbose|wait)"
)
_MOST_CHARACTERS = 8192


class SbatchOptions(NamedTuple):
    output: str | None = None
    error: str | None = None
    comment: str | None = None
    script: str | None = None
    memory_is_per: str | None = None
    array: str | None = None


def read_submit_line(line: str) -> SbatchOptions:
    """Accounting joins the arguments with spaces and drops their quotes, so a value ends at a space."""
    program, *words = line[:_MOST_CHARACTERS].split() or [""]
    return _read(words) if program.rpartition("/")[2] == "sbatch" else SbatchOptions()


def read_directives(script: Iterable[str]) -> SbatchOptions:
    """sbatch reads #SBATCH lines up to the script's first command."""
    words: list[str] = []
    for line in script:
        if line.strip() and not line.lstrip().startswith("#"):
            break
        if line.startswith("#SBATCH"):
            with suppress(ValueError):  # an open quote
                words += shlex.split(line[len("#SBATCH") : _MOST_CHARACTERS], comments=True)
    return _read(words)


def _read(arguments: list[str]) -> SbatchOptions:
    found: dict[str, str | None] = {}
    words = iter(arguments)
    for word in words:
        if not word.startswith("-"):
            found["script"] = word
            break
        option, value = word.partition("=")[::2] if word.startswith("--") else (word[:2], word[2:])
        if option == "--wrap":  # the rest cannot be told from the wrapped command's own options
            break
        if word == option and not _WITHOUT_VALUE.fullmatch(word):
            value = next(words, "")
        if option in _KEPT:
            found[_KEPT[option]] = value or None
        elif option in _MEMORY_OPTIONS:
            found["memory_is_per"] = _MEMORY_OPTIONS[option]
    return SbatchOptions(**found)

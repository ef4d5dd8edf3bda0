"""Slurm's compressed lists of node names, such as "gpu[01-04,07],login1"."""

import re
from collections.abc import Iterator
from itertools import islice

from jobtail.model.limits import HOSTS_PER_JOB

_GROUP = re.compile(r"(?:[^,\[\]]++|\[[^\[\]]*+\])++")
_BRACKET = re.compile(r"\[([^\[\]]*+)\]")
_SPAN = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?", re.ASCII)
_MOST_BRACKETS = 5


def hosts(text: str) -> Iterator[str]:
    groups = (_BRACKET.split(group, _MOST_BRACKETS) for group in _GROUP.findall(text))
    return islice((name for pieces in groups for name in _expand(pieces)), HOSTS_PER_JOB)


def _expand(pieces: list[str]) -> Iterator[str]:
    if len(pieces) == 1:
        yield pieces[0]
        return
    spans = [span for span in map(_SPAN.fullmatch, pieces[1].split(",")) if span]
    endings = list(islice(_expand(pieces[2:]), HOSTS_PER_JOB))
    for span in spans if endings else ():
        for number in range(int(span[1]), int(span[2] or span[1]) + 1):
            yield from (f"{pieces[0]}{number:0{len(span[1])}}{ending}" for ending in endings)

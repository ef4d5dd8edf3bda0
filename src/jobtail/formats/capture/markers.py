"""Lines that hold no record, but show where a snapshot begins and which jobs it covers."""

import re
from typing import Literal

from msgspec import Struct

EMPTY_QUEUE = "No jobs in the system"
CLUSTER_NAME = re.compile(r"[\w.-]{1,64}", re.ASCII)

_LONGEST_LINE = 400
_QUEUE_ERROR = re.compile(
    r"slurm_load_\w{1,20} error|^(?:scontrol|squeue): (?:error|fatal)|^Suppressed \d+ messages from"
)
_OTHER_ERROR = re.compile(r"(?:sacct|sinfo): (?:error|fatal)|slurm_load_\w{1,20}: ")
_CLUSTER = re.compile(rf"CLUSTER: ({CLUSTER_NAME.pattern})", re.ASCII)
# The header of a table that is not read, such as sprio's. Its rows must not be taken for the table above.
_OTHER_TABLE = re.compile(
    r"(?=.*\b(?:JOBID|JobID|STEPID|NODELIST|PARTITION|RawShares)\b)(?:[A-Z][\w()/:]*+[ |,\t]*+){2,}"
)
_WATCH = re.compile(r"Every [\d.,]+s: (.*?) *(?:\S+: )?((?:Mon|Tue|Wed|Thu|Fri|Sat|Sun) .{15,30})?")
_ONE_JOB_BANNER = re.compile(r"\bjob(?: ?id)?:? (?:-\w{1,9} ){0,3}[#$\"]?(?:\d|SLURM|\{)", re.IGNORECASE)
_SCONTROL_PROMPT = re.compile(r"\bscontrol\b.{0,40}\bshow\b.{0,20}\bjob")
_SQUEUE_PROMPT = re.compile(r"(?:^|[$#%>+] ?|\bwatch .{0,20})squeue((?: .*)?)$")
# squeue's options that pick jobs.
_FILTER = re.compile(
    r" (?:--me\b|(?:-[AjnpqRuwL]|--(?:account|job|name|partition|qos|reserv|user|nodelist|licen)\w*)[= ]?\S*)"
)
# A job that leaves a list of some states, or what a pipe let through, may still be in the queue.
_STATE_FILTER = re.compile(r" (?:--start\b|(?:-t|--states?)(?![= ]?(?i:all)\b))|\|")


class Marker(Struct, frozen=True):
    kind: Literal[
        "empty_queue", "queue_error", "other_error", "other_table", "cluster", "prompt", "banner", "watch"
    ]
    text: str = ""  # the cluster's name; for squeue's command, what picks its jobs
    is_partial: bool = False  # the command shows only some of the jobs that it picks
    date: str = ""


def read_marker(line: str) -> Marker | None:
    if line == EMPTY_QUEUE:
        return Marker("empty_queue")
    if _QUEUE_ERROR.search(line, 0, 200):
        return Marker("queue_error")
    if _OTHER_ERROR.match(line):
        return Marker("other_error")
    if _OTHER_TABLE.fullmatch(line, 0, 4096):
        return Marker("other_table")
    if len(line) > _LONGEST_LINE:
        return None
    if cluster := _CLUSTER.fullmatch(line):
        return Marker("cluster", cluster[1])
    if watch := _WATCH.fullmatch(line):
        return Marker("watch", *_picks(watch[1]), date=watch[2] or "")
    if prompt := _SQUEUE_PROMPT.search(line):
        return Marker("prompt", *_picks(prompt[1]))
    if len(line) >= 200:
        return None
    if "=" not in line.strip("= ") and _ONE_JOB_BANNER.search(line):
        return Marker("banner")
    return Marker("prompt") if _SCONTROL_PROMPT.search(line) else None


def _picks(options: str) -> tuple[str, bool]:
    unquoted = re.sub(r"\"[^\"]*\"|'[^']*'", lambda quoted: re.sub(r"[ |]", "_", quoted[0]), options)
    return "".join(sorted(_FILTER.findall(unquoted))), _STATE_FILTER.search(unquoted) is not None

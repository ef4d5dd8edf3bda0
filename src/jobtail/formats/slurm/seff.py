"""seff's report on one job: lines of "Label: value"."""

import re
from collections.abc import Mapping

from jobtail.formats.slurm import values
from jobtail.formats.slurm.table_values import read_table_id
from jobtail.model.records import Job
from jobtail.model.states import END_STATES, SLURM_STATES

FIRST_LINE = re.compile(r"Job ID: +\d{1,12}(?:_\d{1,10})?", re.ASCII)
LABELS = frozenset({
    "Array Job ID", "Cluster", "User/Group", "State", "Cores", "Nodes", "Cores per node", "CPU Utilized",
    "CPU Efficiency", "Job Wall-clock time", "Memory Utilized", "Memory Efficiency",
})  # fmt: skip

_STATE = re.compile(r"([A-Z_]{1,20})(?: by \d{1,10})?(?: \(exit code (\d{1,3})\))?", re.ASCII)
_SIZE = re.compile(r"(?:\S+ +of +)?(\d{1,9}(?:\.\d{1,9})?) ?([KMGTP])i?B\b", re.ASCII)
_CORE_TIME = re.compile(r" of (\S+) core-walltime")


def parse_seff(fields: Mapping[str, str], now: int | None) -> Job:
    get = fields.get
    state_line = _STATE.fullmatch(get("State", ""))
    if not state_line or state_line[1] not in SLURM_STATES:
        raise ValueError(f"seff's report on job {fields['Job ID']} has no readable State")
    state, status = state_line[1], int(state_line[2] or 0)
    name = read_table_id(get("Array Job ID") or fields["Job ID"], False, fields["Job ID"])
    run_time = values.duration(get("Job Wall-clock time"))
    has_ended = state in END_STATES  # until then, accounting has no usage and seff prints zeros
    return Job(
        job_id=name.job_id,
        state=state,
        user=values.optional(get("User/Group", "").partition("/")[0]),
        # seff leaves out the signal, so a status of 0 says nothing of a job that did not complete.
        exit_code=f"{status}:0" if status or state == "COMPLETED" else None,
        cpus=None if state == "PENDING" else _cpus(fields, run_time),
        memory_bytes=_size(get("Memory Efficiency", "")),
        run_time_seconds=run_time,
        array=name.array,
        captured_at=now,
        cpu_seconds_used=(values.duration(get("CPU Utilized")) or None) if has_ended else None,
        max_rss_bytes=_size(get("Memory Utilized", "")) if has_ended else None,
    )


def unread_labels(fields: Mapping[str, str]) -> list[str]:
    """The labels that this report lacks, or that cannot be read. Other tools print reports like seff's."""
    get = fields.get
    is_read = {"Cores": "Cores" in fields or "Cores per node" in fields}
    if get("State", "").partition(" ")[0] in END_STATES:
        is_read |= {
            "CPU Utilized": values.duration(get("CPU Utilized")) is not None,
            "Job Wall-clock time": values.duration(get("Job Wall-clock time")) is not None,
            "Memory Utilized": _SIZE.match(get("Memory Utilized", "")) is not None,
        }
    return [label for label, found in is_read.items() if not found]


def _cpus(fields: Mapping[str, str], run_time: int | None) -> int | None:
    """seff rounds the cores of a node down, so the CPUs are worked out from the core time if possible."""
    core_time = _CORE_TIME.search(fields.get("CPU Efficiency", ""))
    if core_time and run_time and (seconds := values.duration(core_time[1])) and not seconds % run_time:
        return seconds // run_time
    nodes, each = (values.small_count(fields.get(label)) for label in ("Nodes", "Cores per node"))
    return nodes * each if nodes and each else values.count(fields.get("Cores"))


def _size(text: str) -> int | None:
    match = _SIZE.match(text)
    return values.size(match[1] + match[2]) if match else None

"""The rows of sinfo's tables. States are spelt as scontrol spells them, so that the two can be mixed."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from jobtail.formats.slurm import values
from jobtail.formats.slurm.node_text import gpu_groups, gpu_totals
from jobtail.formats.slurm.table_values import HOSTS, NUMBER, RESOURCES, TIME, Row, Times, completed
from jobtail.formats.tables import TEXT, Field, pattern
from jobtail.model.hostlist import hosts
from jobtail.model.node_states import MARKS, UNSPECIFIED_FAULT
from jobtail.model.records import Node

# sinfo shows a flag in place of the base state. Where it tells busy from idle, the base is kept.
_STATES = {
    "idle": "IDLE", "alloc": "ALLOCATED", "allocated": "ALLOCATED", "mix": "MIXED", "mixed": "MIXED",
    "down": "DOWN", "drain": "IDLE+DRAIN", "drained": "IDLE+DRAIN", "drng": "ALLOCATED+DRAIN",
    "draining": "ALLOCATED+DRAIN", "fail": "IDLE+FAIL", "failg": "ALLOCATED+FAIL",
    "failing": "ALLOCATED+FAIL", "comp": "COMPLETING", "completing": "COMPLETING",
    "maint": "MAINTENANCE", "resv": "IDLE+RESERVED",
    "reserved": "IDLE+RESERVED", "plnd": "IDLE+PLANNED", "planned": "IDLE+PLANNED", "inval": "INVALID_REG",
    "futr": "FUTURE", "future": "FUTURE", "unk": "UNKNOWN", "unknown": "UNKNOWN", "boot": "REBOOT",
    "reboot": "REBOOT", "block": "IDLE+BLOCKED", "blocked": "IDLE+BLOCKED", "npc": "PERFCTRS",
    "perfctrs": "PERFCTRS", "cloud": "CLOUD", "pow_up": "POWERING_UP", "powering_up": "POWERING_UP",
    "pow_dn": "POWER_DOWN", "power_down": "POWER_DOWN", "powered_dn": "POWERED_DOWN",
    "powered_down": "POWERED_DOWN", "powring_dn": "POWERING_DOWN", "powering_down": "POWERING_DOWN",
}  # fmt: skip
_SIGNS = MARKS | {"+": "COMPLETING"}
_WORDS = frozenset(_STATES)
_STATE = re.compile(r"([a-z_]{3,20})((?:\+[a-z_]{1,20}){0,12})([*~#!%$@^+-]?)")
_PLAIN_HOSTS = re.compile(r"(?:[\w.-]++(?:\[[\d,-]++\][\w.-]*+){0,5}+(?:,|$))++", re.ASCII)


@lru_cache(maxsize=256)
def _is_state(cell: str) -> bool:
    match = _STATE.fullmatch(cell)
    return cell == "n/a" or (match is not None and any(word.startswith(match[1]) for word in _WORDS))


FIELDS = {
    "NODELIST": Field("hosts", HOSTS),
    "HOSTNAMES": Field("host_names", HOSTS),
    "STATE": Field("state", _is_state),
    "STATECOMPLETE": Field("state", _is_state),
    "REASON": Field("reason", TEXT),
    "USER": Field("reason_by"),
    "TIMESTAMP": Field("reason_time", TIME),
    "CPUS": Field("cpus", NUMBER),
    "CPUS(A/I/O/T)": Field("cpu_use", pattern(r"[\d/.K]+")),
    "MEMORY": Field("memory", NUMBER),
    "ALLOCMEM": Field("memory_allocated", NUMBER),
    "GRES": Field("gres", RESOURCES),
    "GRES_USED": Field("gres_used", RESOURCES),
    **dict.fromkeys(("NODES", "TMP_DISK", "WEIGHT"), Field(None, pattern(r"\d[\d.-]*[KMGT]?\+?"))),
    **dict.fromkeys(("PARTITION", "AVAIL", "TIMELIMIT", "AVAIL_FEATURES", "CPU_LOAD", "FREE_MEM"), Field()),
    **dict.fromkeys(("COMMENT", "EXTRA"), Field(None, TEXT)),
}
NEVER_CUT = frozenset({"state", "reason_time"})


def nodes_from_row(row: Row, times: Times, now: int | None) -> Iterator[Node]:
    get = row.whole.get
    listed = get("hosts") or get("host_names") or ""
    if get("state") == "n/a":  # a partition with no nodes
        return
    if not listed and (cut := row.cut.get("hosts") or row.cut.get("host_names")):
        raise ValueError(f"{cut[:40]!r} fills its column and may be cut; widen the column")
    if not _PLAIN_HOSTS.fullmatch(listed):
        raise ValueError(f"{listed[:40]!r} is not a whole list of nodes")
    state = _state(row.whole["state"]) if "state" in row.whole else UNSPECIFIED_FAULT
    reason = f"{row.cut['reason']}…" if "reason" in row.cut else get("reason")
    reason = None if reason == "none" else values.optional(reason)
    # A row for several nodes has sums of these, or one node's figure.
    is_single = len(list(islice(hosts(listed), 2))) == 1
    use = get("cpu_use", "").split("/") if is_single else []
    allocated, *_, cpus = map(values.count, use) if len(use) == 4 else (None, None)
    memory_allocated = _exact(get("memory_allocated")) if is_single else None
    groups = gpu_groups(get("gres"), get("gres_used"))
    gpus, gpus_allocated = gpu_totals(groups) if "gres" in row.whole else (None, None)
    memory, reason_time = _exact(get("memory")), times("reason_time") if reason else None
    whole, cut = get("reason_by"), row.cut.get("reason_by", "")
    # It is printed as "name(uid)", so a cut cell still has the whole name if it reaches the bracket.
    reason_by = (whole or (cut if "(" in cut else "")).partition("(")[0]
    for name in hosts(listed):
        yield Node(
            name=name,
            state=state,
            reason=reason,
            cpus=_exact(get("cpus")) or cpus,
            cpus_allocated=allocated,
            gpus=gpus,
            gpus_allocated=gpus_allocated,
            memory_bytes=memory << 20 if memory else None,
            memory_allocated_bytes=None if memory_allocated is None else memory_allocated << 20,
            captured_at=now,
            reason_by=values.optional(reason_by) if reason and reason_by != "Unknown" else None,
            reason_time=reason_time,
            gpu_groups=groups,
        )


def _exact(text: str | None) -> int | None:
    """Not "32+" or "16-32", which stand for nodes that differ."""
    return values.count(text) if text and text.isdecimal() else None


@lru_cache(maxsize=256)
def _state(cell: str) -> str:
    match = _STATE.fullmatch(cell)
    assert match is not None
    word, flags, sign = match.groups()
    meanings = {_STATES[whole] for whole in _WORDS if whole.startswith(word)}
    base = meanings.pop() if len(meanings) == 1 else _STATES[completed(word, _WORDS)]
    return base + flags.upper() + (f"+{_SIGNS[sign]}" if sign else "")

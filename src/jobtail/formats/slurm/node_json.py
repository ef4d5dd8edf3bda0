"""A node in the JSON of scontrol, sinfo and slurmrestd, schema v0.0.37 and later."""

import re
from typing import Any

from jobtail.formats.slurm.job_json import members, number, text
from jobtail.formats.slurm.node_text import gpu_groups, gpu_totals
from jobtail.model.records import Node

_STATE = re.compile(r"[A-Z_]{1,40}(?:\+[A-Z_]{1,40}){0,20}")
_MOST_MEBIBYTES = 2**40


def node_from_json(fields: dict[str, Any], now: int | None) -> Node:
    get = fields.get
    name, state = text(get("name")), _state(get("state"), get("state_flags"))
    if not name:
        raise ValueError("a node in the JSON has no name")
    groups = gpu_groups(
        text(get("gres")), text(get("gres_used")), text(get("tres")), text(get("tres_used")) or ""
    )
    gpus, gpus_allocated = gpu_totals(groups) if groups or "gres" in fields else (None, None)
    reason = text(get("reason"))
    return Node(
        name=name,
        state=state,
        reason=reason,
        cpus=number(get("cpus")),
        cpus_allocated=number(get("alloc_cpus")),
        gpus=gpus,
        gpus_allocated=gpus_allocated,
        memory_bytes=_bytes(get("real_memory")) or None,
        memory_allocated_bytes=_bytes(get("alloc_memory")),
        captured_at=now,
        reason_by=text(get("reason_set_by_user")) if reason else None,
        reason_time=(number(get("reason_changed_at")) or None) if reason else None,
        partitions=tuple(_words(get("partitions"))) if "partitions" in fields else None,
        gpu_groups=groups,
    )


def nodes_from_sinfo(fields: dict[str, Any], now: int | None) -> list[Node]:
    """From 23.02, sinfo's JSON has an entry for each group of like nodes, with sums over the group."""
    state, reason = _state(members(fields, "node").get("state")), members(fields, "reason")
    names, gres = _words(members(fields, "nodes").get("nodes")), members(fields, "gres")
    cpus, memory = members(fields, "cpus"), members(fields, "memory")
    is_single, description = len(names) == 1, text(reason.get("description"))
    groups = gpu_groups(text(gres.get("total")), text(gres.get("used")) if is_single else None)
    gpus, gpus_allocated = gpu_totals(groups) if gres else (None, None)
    return [
        Node(
            name=name,
            state=state,
            reason=description,
            cpus=number(_if_uniform(cpus)),
            cpus_allocated=number(cpus.get("allocated")) if is_single else None,
            gpus=gpus,
            gpus_allocated=gpus_allocated,
            memory_bytes=_bytes(_if_uniform(memory)) or None,
            memory_allocated_bytes=_bytes(memory.get("allocated")) if is_single else None,
            captured_at=now,
            reason_by=text(reason.get("user")) if description else None,
            reason_time=(number(reason.get("time")) or None) if description else None,
            gpu_groups=groups,
        )
        for name in names
    ]


def _if_uniform(figure: dict[str, Any]) -> object:
    return figure.get("minimum") if figure.get("minimum") == figure.get("maximum") else None


def _state(base: object, flags: object = None) -> str:
    state = "+".join(dict.fromkeys(word.upper() for word in (*_words(base), *_words(flags))))
    if not _STATE.fullmatch(state):
        raise ValueError("a node in the JSON has no readable state")
    return state


def _words(value: object) -> list[str]:
    return list(filter(None, map(text, value if isinstance(value, list) else [value])))


def _bytes(value: object) -> int | None:
    mebibytes = number(value)
    return None if mebibytes is None or mebibytes > _MOST_MEBIBYTES else mebibytes << 20

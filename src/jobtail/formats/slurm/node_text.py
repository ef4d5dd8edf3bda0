"""One `scontrol show node` record."""

import re

from jobtail.formats.slurm import values
from jobtail.model.records import Node

_FREE_TEXT = re.compile(r"(?<!\S)(Reason|Comment|Extra|InstanceId|InstanceType|ReservationName|TLSCert\w+)=")
_SIGNATURE = re.compile(r" ?\[[^\[\]@]*@[^\[\]]*\]$")
_STATE = re.compile(r"[A-Z_]{1,40}[A-Z_+*~#!%$@^-]{0,200}")


def parse_node(text: str, now: int | None) -> Node:
    fixed, *notes = _FREE_TEXT.split(text)
    fields: dict[str, str] = {}
    for key, _, value in (word.partition("=") for word in fixed.split()):
        fields.setdefault(key, value)
    if not fields.get("NodeName") or not _STATE.fullmatch(fields.get("State", "")):
        raise ValueError(f"node {fields.get('NodeName', '')[:40]!r} has no readable State")
    reason = dict(zip(notes[::2], notes[1::2], strict=True)).get("Reason", "").partition("\n")[0].strip()
    gpus_allocated = values.tres(fields.get("AllocTRES"))[1]
    gpus_in_tres = values.tres(fields.get("CfgTRES"))[1]
    if gpus_allocated is None and (gpus_in_tres or "GresUsed" in fields):
        gpus_allocated = values.gres_gpus(fields.get("GresUsed"))
    memory_allocated = values.count(fields.get("AllocMem"))
    return Node(
        name=fields["NodeName"],
        state=fields["State"],
        reason=values.optional(_SIGNATURE.sub("", reason)),
        cpus=values.count(fields.get("CPUTot")),
        cpus_allocated=values.count(fields.get("CPUAlloc")),
        gpus=gpus_in_tres or values.gres_gpus(fields.get("Gres")),
        gpus_allocated=gpus_allocated,
        memory_bytes=values.size(fields.get("RealMemory")),
        memory_allocated_bytes=None if memory_allocated is None else memory_allocated << 20,
        captured_at=now,
    )


def parse_nodes(reply: bytes, now: int) -> list[Node]:
    """A live reply. Only administrators write a node's text, so it needs no secret."""
    records = ("\n" + reply.decode(errors="replace")).split("\nNodeName=")[1:]
    return [parse_node(f"NodeName={record}", now) for record in records]

"""Records of `scontrol show node`.

A record is words of Key=value, and then the fields that hold an administrator's free text. Most nodes
do not change between two polls, apart from their load and power readings. So a live reply is first cut
into records with a fingerprint that leaves those out, and only the records with a new one are parsed.
"""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from sys import intern
from typing import NamedTuple

from jobtail.formats.slurm import values
from jobtail.formats.zones import Zone
from jobtail.model.records import GpuGroup, Node

_FREE_TEXT = re.compile(
    r"\s(Reason|Comment|Extra|InstanceId|InstanceType|ReservationName|TLSCert\w+|Topology|Parameters)="
)
_FIELD = re.compile(
    r"\s(NodeName|State|CPUTot|CPUEfctv|CPUAlloc|RealMemory|AllocMem|Gres|"
    r"GresUsed|Partitions|CfgTRES|AllocTRES)=(\S*)"
)
# Who gave the reason, and when. A user's name can hold "@".
_SIGNATURE = re.compile(r" ?\[([^\[\]]{0,200})@([^\[\]@]{0,60})\](?=\s|$)")
_STATE = re.compile(r"[A-Z_]{1,40}[A-Z_+*~#!%$@^-]{0,200}")
_GRES_DETAIL = re.compile(r"\([^()]*\)")
_GRES_GPU = re.compile(r"gpu(?::(?!\d+$)([^:]*))?(?::(\d{1,7}))?", re.ASCII)
_LOAD = re.compile(rb"(\S+)\s.*?CPUAlloc=[1-9].*?CPULoad=(\d+\.\d+)\s.*?State=(\S+)", re.DOTALL)
_STALE = re.compile(rb"NOT_RESPONDING|DOWN|POWERING_UP|\*")
_RECORD_START = b"\nNodeName="
OUTAGE_COLUMNS = "nodename,start,end,state,user,reason"
_OUTAGE = re.compile(r"^([^|\n]+)\|(\d+)\|(\w*)\|([^|\n]+)\|([^|(\n]*)[^|\n]*\|(.*)$", re.MULTILINE)


class Outage(NamedTuple):
    node: Node  # as it was meanwhile
    start: int
    end: int | None


def parse_outages(reply: bytes) -> list[Outage]:
    """From the OUTAGE_COLUMNS of `sacctmgr show event`."""
    return [
        Outage(
            Node(name, state, why or None, reason_by=user or None),
            int(start),
            int(end) if end.isdecimal() else None,
        )
        for name, start, end, state, user, why in _OUTAGE.findall(reply.decode(errors="replace"))
    ]


def parse_node(text: str, now: int | None, zone: Zone | None = None) -> Node:
    """Without `zone`, the time of a reason is known only if it is in Unix seconds."""
    text = f" {text}"
    # Free text follows the power figures, in every release that prints them.
    free_text = _FREE_TEXT.search(text, max(0, text.find("CurrentWatts=")))
    end = free_text.start() if free_text else len(text)
    fields = dict(reversed(_FIELD.findall(text, 0, end)))
    if not fields.get("NodeName") or not _STATE.fullmatch(fields.get("State", "")):
        raise ValueError(f"node {fields.get('NodeName', '')[:40]!r} has no readable State")
    gres, tres = fields.get("Gres"), fields.get("CfgTRES")
    groups = gpu_groups(gres, fields.get("GresUsed"), tres, fields.get("AllocTRES"))
    gpus, gpus_allocated = gpu_totals(groups)
    memory_allocated = values.count(fields.get("AllocMem"))
    node = Node(
        name=intern(fields["NodeName"]),
        state=intern(fields["State"]),
        cpus=values.count(fields.get("CPUTot")),
        cpus_allocated=values.count(fields.get("CPUAlloc")),
        gpus=gpus if groups or gres else None,
        gpus_allocated=gpus_allocated if groups or "GresUsed" in fields else None,
        memory_bytes=values.size(fields.get("RealMemory")),
        memory_allocated_bytes=None if memory_allocated is None else memory_allocated << 20,
        captured_at=now,
        partitions=_partitions(fields.get("Partitions", "")) if "Partitions" in fields or tres else None,
        gpu_groups=groups,
        cpus_effective=values.count(fields.get("CPUEfctv")),
    )
    if free_text and free_text[1] == "Reason":
        _read_reason(node, text[free_text.end() :].partition("\n")[0], zone)
    return node


def _read_reason(node: Node, line: str, zone: Zone | None) -> None:
    if signature := _SIGNATURE.search(line):
        reason, when = line[: signature.start()], signature[2]
        node.reason_by = signature[1].partition("(")[0] or None
        node.reason_time = values.instant(when, zone, node.captured_at) if zone else values.epoch(when)
    else:
        reason = _FREE_TEXT.split(line, 1)[0]
    node.reason = values.optional(reason.strip())


@lru_cache(maxsize=1024)
def _partitions(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(values.optional, text.split(","))))


@lru_cache(maxsize=4096)
def gpu_groups(
    gres: str | None, gres_used: str | None, tres: str | None = None, tres_used: str | None = None
) -> tuple[GpuGroup, ...]:
    """A node's GPUs by type, from Gres, GresUsed, CfgTRES and AllocTRES.

    Pass None for one that was not printed. GresUsed needs `scontrol -d`, and TRES counts GPUs only where the
    site accounts for them.
    """
    gpus_in_tres = values.tres(tres)[1]
    totals = _gres_by_type(gres) or _tres_by_type(tres)
    if gres_used is not None and gres_used != "N/A":
        used = _gres_by_type(gres_used)
    elif tres_used is not None and (gpus_in_tres or values.tres(tres_used)[1]):
        used = _tres_by_type(tres_used)
    else:
        return tuple(GpuGroup(kind, total, None) for kind, total in totals.items())
    if len(totals) == 1:
        used = Counter(dict.fromkeys(totals, used.total()))
    elif used.keys() - totals.keys():  # the use of each type is not known, so they count as one group
        return (GpuGroup(None, totals.total(), used.total()),) if totals else ()
    return tuple(GpuGroup(kind, total, used[kind]) for kind, total in totals.items())


def gpu_totals(groups: tuple[GpuGroup, ...]) -> tuple[int, int | None]:
    """All GPUs, and those that are allocated."""
    allocated = [group.allocated for group in groups]
    return sum(group.total for group in groups), None if None in allocated else sum(filter(None, allocated))


def _gres_by_type(text: str | None) -> Counter[str | None]:
    counts: Counter[str | None] = Counter()
    for item in _GRES_DETAIL.sub("", text or "").replace(":no_consume", "").split(","):
        if match := _GRES_GPU.fullmatch(item):
            counts[match[1] or None] += int(match[2] or 1)
    return +counts


def _tres_by_type(text: str | None) -> Counter[str | None]:
    """TRES has the sum, and beside it only those types that the site accounts for."""
    counts: Counter[str | None] = Counter()
    for key, _, value in (item.partition("=") for item in (text or "").split(",")):
        if key.startswith("gres/gpu:"):
            counts[key.removeprefix("gres/gpu:")] += values.count(value) or 0
    counts[None] = (values.tres(text)[1] or 0) - counts.total()
    return +counts


def fingerprinted(reply: bytes) -> dict[int, bytes]:
    """A live reply's records, for `parse_live_node`, by their fingerprints.

    Only administrators write a node's text, so the reply needs no secret.
    """
    records = reply.split(_RECORD_START)
    first = _RECORD_START[1:]
    records[:1] = [records[0].removeprefix(first)] if reply.startswith(first) else []
    if not records and b"No nodes in the system" not in reply:
        raise ValueError("it lists no node")
    return {_fingerprint(record): record for record in records}


def _fingerprint(record: bytes) -> int:
    find = record.find
    load = find(b"CPULoad=")
    gres = find(b"Gres=", load)
    free = find(b"FreeMem=", gres)
    state = find(b"State=", free)
    boot = find(b"BootTime=", state)
    tres = find(b"CfgTRES=", boot)
    power = find(b"CurrentWatts=", tres)
    if power < 0:  # a search that fails makes those after it fail too
        return hash(record)
    reason = find(b"Reason=", power)
    notes = record[reason:] if reason > 0 else None
    return hash((record[:load], record[gres:free], record[state:boot], record[tres:power], notes))


def parse_live_node(record: bytes, now: int | None) -> Node:
    return parse_node(f"NodeName={record.decode(errors='replace')}", now)


def busy_loads(records: Iterable[bytes]) -> dict[str, float]:
    """The load of each node that has jobs. That of a silent or booting node is old, and left out."""
    found = filter(None, map(_LOAD.match, records))
    return {
        match[1].decode(errors="replace"): float(match[2]) for match in found if not _STALE.search(match[3])
    }

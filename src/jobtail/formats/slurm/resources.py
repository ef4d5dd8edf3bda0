"""Live replies about accounts, fair share, licences, reservations, settings and priorities.

Only administrators write their text.
"""

import re

from jobtail.formats.slurm import values
from jobtail.model.records import License, Partition, Policies, Reservation, Share, WaitingJob
from jobtail.model.resource_limits import LimitRow, ResourceLimits
from jobtail.model.states import waits_in_line

SHARE_COLUMNS = "Account,User,Partition,NormShares,EffectvUsage,FairShare,RawUsage"
PRIORITY_COLUMNS = (
    "Partition:|,ArrayJobID:|,ArrayTaskID:|,tres-alloc:|,tres-per-job:|,tres-per-node:|,Reason:"
)
_LIMIT_COLUMNS = (
    "GrpJobs,GrpTRES,GrpWall,GrpTRESMins,GrpTRESRunMins,MaxWall,MaxTRES,MaxTRESPerNode,MaxTRESMins"
)
ASSOCIATION_COLUMNS = f"Account,User,Partition,ParentName,{_LIMIT_COLUMNS},MaxJobs"
QOS_COLUMNS = f"Name,Flags,{_LIMIT_COLUMNS},MaxJobsPU,MaxTRESPU,MaxJobsPA,MaxTRESPA,MinTRES"

_RATIO = re.compile(r"\d{1,9}\.\d{1,9}", re.ASCII)
_LICENSE = re.compile(
    r"LicenseName=(.{1,500}?)\s+Total=(\d{1,10}) Used=(\d{1,10}) Free=(\d{1,10})(?: Reserved=(\d{1,10}))?",
    re.ASCII,
)


def parse_shares(reply: bytes) -> list[Share]:
    """The reply of `sshare --noheader --parsable2` with SHARE_COLUMNS."""
    shares = []
    for line in filter(None, reply.decode(errors="replace").splitlines()):
        cells = line.split("|")
        if len(cells) != SHARE_COLUMNS.count(",") + 1:
            raise ValueError(f"{line[:60]!r} is not a row of sshare")
        account, user, partition, *ratios, raw_usage = map(str.strip, cells)
        entitled, used, factor = (float(text) if _RATIO.fullmatch(text) else None for text in ratios)
        usage = values.amount(raw_usage)
        shares.append(Share(account, user or None, partition or None, entitled, used, factor, usage))
    return shares


def parse_licenses(reply: bytes) -> list[License]:
    """The reply of `scontrol show licenses`. A hierarchical licence has a record for each set of nodes."""
    licenses: dict[str, License] = {}
    for record in _records(reply, "LicenseName=", "No licenses configured"):
        if not (match := _LICENSE.match(record)):
            raise ValueError(f"{record[:60]!r} is not a licence")
        name, reserved = match[1], match[5] and int(match[5])
        other = licenses.get(name, License(name, 0, 0, 0, None))
        total, used, free = (
            other.total + int(match[2]),
            other.used + int(match[3]),
            other.free + int(match[4]),
        )
        licenses[name] = License(
            name, total, used, free, reserved + (other.reserved or 0) if isinstance(reserved, int) else None
        )
    return list(licenses.values())


def parse_reservations(reply: bytes) -> list[Reservation]:
    """The reply of `scontrol show reservations`, with times in Unix seconds."""
    return [_reservation(record) for record in _records(reply, "ReservationName=", "No reservations in")]


def _reservation(record: str) -> Reservation:
    name, found, rest = record.removeprefix("ReservationName=").partition(" StartTime=")  # it may hold spaces
    if not found:
        raise ValueError(f"{record[:60]!r} is not a reservation")
    words = (word.partition("=") for word in reversed(f"StartTime={rest}".split()))
    fields = {key: values.optional(value) or "" for key, _, value in words}
    flags, users, accounts = (
        tuple(filter(None, fields.get(key, "").split(","))) for key in ("Flags", "Users", "Accounts")
    )
    return Reservation(
        name=name,
        start_time=values.epoch(fields["StartTime"]),
        end_time=values.epoch(fields.get("EndTime", "")),
        node_list=fields.get("Nodes") or None,
        nodes=values.count(fields.get("NodeCnt")),
        partition=fields.get("PartitionName") or None,
        flags=flags,
        users=users,
        accounts=accounts,
        licenses=fields.get("Licenses") or None,
        is_active=fields.get("State") == "ACTIVE",
    )


def parse_accounts(reply: bytes) -> dict[str, str]:
    """Each account's parent, from sacctmgr's rows of the two. The root is the whole, and is left out."""
    rows = (line.split("|") for line in reply.decode(errors="replace").splitlines() if line.count("|") == 1)
    return {account: parent for account, parent in rows if parent not in ("", "root")}


def parse_resource_limits(associations: bytes, qos: bytes) -> ResourceLimits:
    """The replies of sacctmgr with ASSOCIATION_COLUMNS and QOS_COLUMNS."""
    of_qos, of_associations = (
        _limit_rows(qos, QOS_COLUMNS, 2),
        _limit_rows(associations, ASSOCIATION_COLUMNS, 4),
    )
    return ResourceLimits(
        {name: row for (name, _), row in of_qos},
        frozenset(name for (name, flags), _ in of_qos if "OverPartQOS" in flags),
        {"|".join(names[:3]): row for names, row in of_associations if row},
        {account: parent for (account, user, _, parent), _ in of_associations if parent and not user},
    )


def _limit_rows(reply: bytes, columns: str, names: int) -> list[tuple[list[str], LimitRow]]:
    """Each row's first cells, which name it, and the limits in the rest."""
    headings = columns.split(",")
    rows = (line.split("|") for line in reply.decode(errors="replace").splitlines())
    return [
        (
            row[:names],
            {h: _figures(h, cell) for h, cell in list(zip(headings, row, strict=True))[names:] if cell},
        )
        for row in rows
        if len(row) == len(headings)
    ]


def _figures(column: str, cell: str) -> dict[str, int]:
    """Of a cell such as "cpu=64,mem=1T", "2-00:00:00" or "10"."""
    read = values.duration if "Wall" in column else values.amount
    figures = {name: read(text) for name, _, text in (part.rpartition("=") for part in cell.split(","))}
    return {name: figure for name, figure in figures.items() if figure is not None}


def parse_settings(reply: bytes) -> dict[str, str]:
    """The reply of `scontrol show config`: the first word of each value."""
    return dict(re.findall(r"(?m)^(\w+) *= *(\S+)", reply.decode(errors="replace")))


def parse_policies(config: bytes, reply: bytes) -> Policies:
    """The replies of `scontrol show config` and `scontrol show partition`."""
    settings = parse_settings(config)
    partitions = {}
    for record in _records(reply, "PartitionName=", "No partitions in"):
        get = dict(word.partition("=")[::2] for word in record.split()).get
        partitions[get("PartitionName", "")] = Partition(
            values.duration(get("MaxTime")),
            values.size(get("MaxMemPerNode")),
            values.optional(get("QoS")),
            # Under preempt/qos, a QOS can have a mode of its own.
            "REQUEUE" in get("PreemptMode", "") and settings.get("PreemptType") == "preempt/partition_prio",
        )
    # From 23.11 the figure is that of cgroup v2's memory.current, and from 24.11 the peak of either version.
    first = (24, 11) if settings.get("CgroupPlugin") == "cgroup/v1" else (23, 11)
    includes_cache = (
        settings.get("JobAcctGatherType", "").endswith("cgroup")
        and values.release(settings.get("SLURM_VERSION", "")) >= first
        and "no_file_cache" not in settings.get("JobAcctGatherParams", "").lower()
    )
    return Policies(
        partitions,
        includes_cache,
        hides_jobs="jobs" in settings.get("PrivateData", ""),
        node_timeout_seconds=values.count(settings.get("SlurmdTimeout")) or 0,
        ends_kept_seconds=values.count(settings.get("MinJobAge")),
    )


def parse_priorities(reply: bytes) -> dict[str, list[WaitingJob]]:
    """The reply of `squeue --priority` with PRIORITY_COLUMNS: each partition's line, from its head."""
    lines: dict[str, list[WaitingJob]] = {}
    for row in reply.decode(errors="replace").splitlines():
        if row.count("|") < PRIORITY_COLUMNS.count("|"):  # a login script's, or the rest of a reason
            continue
        partition, job_id, tasks, resources, per_job, per_node, reason = row.split("|", 6)
        if waits_in_line(reason):
            cpus, gpus, _, nodes = values.tres(resources)
            count = 1 if tasks == "N/A" else values.array_part(job_id, tasks).count
            gpus = gpus or values.requested_gpus(per_job, per_node, nodes)
            lines.setdefault(partition, []).append(WaitingJob(int(job_id), count, cpus or 0, gpus))
    return lines


def _records(reply: bytes, start: str, none: str) -> list[str]:
    text = reply.decode(errors="replace")
    records = [start + record for record in f"\n{text}".split(f"\n{start}")[1:]]
    if not records and none not in text:
        raise ValueError(f"the reply has neither {start} nor {none!r}")
    return records

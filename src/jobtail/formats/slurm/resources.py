"""Live replies about fair share, licences and reservations. Only administrators write their text."""

import re

from jobtail.formats.slurm import values
from jobtail.model.records import License, Reservation, Share

SHARE_COLUMNS = "Account,User,Partition,NormShares,EffectvUsage,FairShare,RawUsage"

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


def _records(reply: bytes, start: str, none: str) -> list[str]:
    text = reply.decode(errors="replace")
    records = [start + record for record in f"\n{text}".split(f"\n{start}")[1:]]
    if not records and none not in text:
        raise ValueError(f"the reply has neither {start} nor {none!r}")
    return records

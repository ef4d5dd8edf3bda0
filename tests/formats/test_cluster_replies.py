"""Nodes, sdiag, shares, licences and reservations, as Slurm prints them."""

import pytest

from jobtail.formats.slurm.node_text import fingerprinted, gpu_groups, parse_live_node
from jobtail.formats.slurm.resources import parse_licenses, parse_policies, parse_reservations, parse_shares
from jobtail.formats.slurm.sdiag import parse_sdiag
from jobtail.model.records import CallLoad, GpuGroup, License, Partition, Share
from tests.support import CAPTURES
from tests.support.cluster import node_record, sdiag_report
from tests.support.replaying import read


@pytest.fixture(params=["22.05.8", "24.11.5"])
def real(request):
    return lambda name: (CAPTURES / f"slurm/{request.param}/cluster/{name}.txt").read_bytes()


def test_real_partitions():
    replies = (CAPTURES / f"slurm/22.05.8/cluster/{name}.txt" for name in ("config", "partitions"))
    partitions = parse_policies(*(reply.read_bytes() for reply in replies)).partitions
    assert partitions["short"] == Partition(180, None, "pq", requeues_preempted=True)
    assert partitions["scav"] == Partition(None, None, None, requeues_preempted=False)


@pytest.mark.parametrize(
    ("gather", "version", "other", "includes_cache"),
    [
        ("cgroup", "23.11.1", "CgroupPlugin = autodetect", True),
        ("cgroup", "23.02.7", "", False),
        ("cgroup", "24.05.1", "CgroupPlugin = cgroup/v1", False),
        ("cgroup", "25.11.0", "JobAcctGatherParams = no_file_cache", False),
        ("linux", "24.11.5", "", False),
    ],
)
def test_where_memory_includes_the_page_cache(gather, version, other, includes_cache):
    config = f"JobAcctGatherType = jobacct_gather/{gather}\nSLURM_VERSION = {version}\n{other}\n"
    policies = parse_policies(config.encode(), b"No partitions in the system")
    assert policies.memory_includes_cache == includes_cache


def test_real_nodes(real):
    drained, _, busy = (parse_live_node(record, 0) for record in fingerprinted(real("nodes")).values())
    assert (drained.reason, drained.reason_by) == ("bad DIMM [slot 3] State=odd", "root")
    assert drained.state.endswith("+DRAIN")
    assert f"@{drained.reason_time}]".encode() in real("nodes")
    assert (busy.cpus, busy.cpus_allocated, busy.memory_allocated_bytes) == (32, 4, 1000 << 20)
    assert (busy.partitions, busy.gpu_groups) == (("batch", "urgent"), (GpuGroup("a100", 4, 2),))


def test_captured_text_gives_what_the_live_reply_does(real):
    records, problems = read(real("sdiag") + real("nodes"))
    assert problems == []
    assert [(record["type"], record.get("reason")) for record in records] == [
        ("scheduler", None),
        ("node", "bad DIMM [slot 3] State=odd"),
        ("node", None),
        ("node", None),
    ]
    assert (records[0]["jobs_submitted"], records[3]["gpus_allocated"]) == (2, 2)


def test_real_sdiag(real):
    stats = parse_sdiag(real("sdiag").decode(), None)
    assert stats.captured_at > stats.reset_at
    assert (stats.figures["jobs_submitted"], stats.figures["jobs_started"]) == (2, 1)
    assert [load.count for load in stats.calls if load.name == "REQUEST_SUBMIT_BATCH_JOB"] == [2]
    assert {(load.name, load.id) for load in stats.users} == {("root", 0), ("alice", 2001)}


def test_real_shares_licences_and_reservations(real):
    assert Share("physics", "olga", None, 0.5, 0.0, 1.0, 0) in parse_shares(real("sshare"))
    assert Share("biology", None, None, 0.333333, 0.0, None, 0) in parse_shares(real("sshare"))
    assert parse_licenses(real("licenses")) == [License("ansys", 5, 4, 1, 0), License("matlab", 2, 0, 2, 1)]
    maint, course = parse_reservations(real("reservations"))
    assert (maint.end_time - maint.start_time, maint.node_list, maint.is_active) == (
        3600,
        "node[01-03]",
        False,
    )
    assert (course.name, course.node_list, course.licenses) == ("lab class", None, "matlab:1")
    assert (course.users, course.is_active) == (("alice", "bob"), True)


@pytest.mark.parametrize(
    ("printed", "groups"),
    [
        (("gpu:4(S:0-1)", "gpu:(null):3(IDX:0,2-3)"), [(None, 4, 3)]),
        (
            ("gpu:a100:2,gpu:1g.5gb:7", "gpu:a100:0(IDX:N/A),gpu:1g.5gb:3(IDX:2-4)"),
            [("a100", 2, 0), ("1g.5gb", 7, 3)],
        ),
        (("gpu:a100:4,shard:a100:16", "gpu:a100:1(IDX:0),shard:a100:4(4/4,0/4)"), [("a100", 4, 1)]),
        (
            ("gpu:a100:4", None, "cpu=8,gres/gpu=4,gres/gpu:a100=4", "gres/gpu=1,gres/gpu:a100=1"),
            [("a100", 4, 1)],
        ),
        (("gpu:a100:2,gpu:t4:2", None, "cpu=8,gres/gpu=4", "cpu=1,gres/gpu=3"), [(None, 4, 3)]),
        (("gpu:a100:4", None, "cpu=8", "cpu=1"), [("a100", 4, None)]),
        (("(null)", "gpu:0"), []),
    ],
)
def test_gpus_by_type(printed, groups):
    assert gpu_groups(*printed) == tuple(GpuGroup(*group) for group in groups)


def test_a_fingerprint_ignores_load_and_nothing_that_is_read():
    def fingerprint(**fields):
        return next(iter(fingerprinted(node_record("n1", **{"gres": "gpu:2", **fields}).encode())))

    assert fingerprint(load=40) == fingerprint()
    changes = [{}, {"state": "MIXED"}, {"cpus": 1}, {"used": "gpu:1"}, {"gres": "gpu:1"}, {"partitions": "b"}]
    changes += [{"reason": "a"}, {"reason": "b"}, {"reason": "b", "at": 1_700_000_000}]
    assert len({fingerprint(**change) for change in changes}) == len(changes)


def test_sdiag_labels_that_repeat_are_told_apart_by_section():
    figures = parse_sdiag(sdiag_report(), None).figures
    assert (figures["main_last_cycle_microseconds"], figures["backfill_last_cycle_microseconds"]) == (
        1500,
        2_500_000,
    )
    assert "main_mean_cycle_microseconds" not in figures


def test_what_later_releases_add():
    """These lines follow the format strings in Slurm's source after 26.05."""
    report = sdiag_report(calls=[("REQUEST_PING", 1008, 3, 90)]).replace(
        "total_time:90", "total_time:90           queued:0      cycle_last:1      cycle_max:2      dropped:0"
    )
    report = report.replace("Backfilling stats", "Backfilling stats (WARNING: data obtained in the middle)")
    stats = parse_sdiag(report, None)
    assert (stats.calls, stats.figures["backfill_cycles"]) == ((CallLoad("REQUEST_PING", 1008, 3, 90),), 2)

    assert parse_licenses(
        b"LicenseName=flat\n    Total=4 Used=1 Free=3 Reserved=0 Remote=no\n    Nodes=n[1-4] Mode=1\n"
        b"LicenseName=flat\n    Total=2 Used=2 Free=0 Reserved=0 Remote=no\n    Nodes=n[5-8] Mode=1\n"
        b"LicenseName=cad@db\n    Total=9 Used=1 Free=6 Reserved=0 Remote=yes\n"
        b"    LastConsumed=3 LastDeficit=2 LastUpdate=1790000000\n"
    ) == [License("flat", 6, 3, 3, 0), License("cad@db", 9, 1, 6, 0)]

    [reservation] = parse_reservations(
        b"ReservationName=r StartTime=1790000000 EndTime=1790000600 Duration=00:10:00\n"
        b"   Nodes=n1 NodeCnt=1 CoreCnt=2 Features=(null) PartitionName=(null) Flags=\n"
        b"     NodeName=n1 CoreIDs=0-1\n   TRES=cpu=2\n   AllowedPartitions=(null) QOS=(null)\n"
        b"   Users=ann Groups=(null) Accounts=(null) Licenses=(null) State=ACTIVE BurstBuffer=(null)\n"
        b"   MaxStartDelay=(null)\n   Comment=later NodeCnt=9 State=INACTIVE\n"
    )
    assert (reservation.nodes, reservation.is_active, reservation.flags) == (1, True, ())


@pytest.mark.parametrize("parse", [parse_shares, parse_licenses, parse_reservations, fingerprinted])
def test_a_banner_in_place_of_a_reply_is_no_empty_list(parse):
    with pytest.raises(ValueError, match=r"not a row|neither|no node"):
        parse(b"Your password has expired.\n")

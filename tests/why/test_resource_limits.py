"""The limits of a QOS or an account. The rows are laid out as Slurm 22.05's sacctmgr prints them."""

import pytest

from jobtail.formats.slurm.resources import ASSOCIATION_COLUMNS, QOS_COLUMNS, parse_resource_limits
from jobtail.model.records import Partition, Policies
from jobtail.model.resource_limits import ResourceLimits
from jobtail.model.stored import SOURCE_SPACE, Health
from jobtail.model.viewer import Viewer
from jobtail.words.units import GIB
from tests.support.questions import view_of
from tests.support.replaying import Bench


def rows(columns, *cells):
    return "".join(
        "|".join(row.get(name, "") for name in columns.split(",")) + "\n" for row in cells
    ).encode()


LIMITS = parse_resource_limits(
    rows(
        ASSOCIATION_COLUMNS,
        {"Account": "science", "ParentName": "root", "GrpTRES": "cpu=16,gres/gpu=2", "MaxJobs": "9"},
        {"Account": "bio", "ParentName": "science", "GrpTRES": "gres/gpu=3", "GrpTRESMins": "cpu=6000"},
        {"Account": "bio", "User": "ann", "MaxJobs": "3", "MaxWall": "1-00:00:00"},
        {"Account": "bio", "User": "bob", "MaxJobs": "1"},
    ),
    rows(
        QOS_COLUMNS,
        {"Name": "short", "MaxWall": "02:00:00", "MaxTRESPU": "cpu=4", "MaxTRES": "mem=10G"},
        {"Name": "gpus", "MaxTRESPU": "cpu=32", "MaxJobsPU": "2", "MinTRES": "gres/gpu=1"},
        {"Name": "vip", "Flags": "NoDecay,OverPartQOS", "MaxJobsPU": "50"},
    ),
)


@pytest.fixture
def site(records):
    records.work.table("policies/hpc", Policies).put(
        "slurm", Policies({"cpu": Partition(), "gpu": Partition(qos="gpus")})
    )
    records.work.table("resource_limits/hpc", ResourceLimits).put("slurm", LIMITS)
    records.work.table(SOURCE_SPACE, Health).put("slurm", Health("hpc"))
    return records


@pytest.mark.parametrize(
    ("reason", "partition", "qos", "words"),
    [
        (
            "QOSMaxCpuPerUserLimit",
            "cpu",
            "short",
            "too much: its QOS short limits CPUs to 4 for each user",
        ),
        (
            "QOSMaxCpuPerUserLimit",
            "gpu",
            "short",
            "its partition's QOS gpus limits CPUs to 32, and with",
        ),
        ("QOSMaxJobsPerUserLimit", "gpu", "normal", "its partition's QOS gpus limits running jobs to 2,"),
        ("QOSMaxJobsPerUserLimit", "gpu", "vip", "its QOS vip limits running jobs to 50,"),
        ("QOSMaxWallDurationPerJobLimit", "cpu", "short", "`scontrol update JobId=1 TimeLimit=2:00:00`"),
        ("QOSMinGRES", "gpu", "normal", "QOS gpus sets a minimum of 1 GPU"),
        ("AssocMaxJobsLimit", "cpu", "normal", "account bio limits running jobs to 3,"),
        ("AssocGrpCpuLimit", "cpu", "normal", "account science limits CPUs to 16, and with"),
        ("AssocGrpGRES", "cpu", "normal", "account bio (or an account above it)"),
        (
            "AssocGrpCPUMinutesLimit",
            "cpu",
            "normal",
            "account bio has too little left of its budget of 6,000 CPU-min",
        ),
        ("QOSGrpCpuLimit", "cpu", "short", "`sacctmgr show qos short`"),
    ],
)
def test_a_wait_names_the_limit_that_holds(site, reason, partition, qos, words):
    site.add(1, "PENDING", reason=reason, partition=partition, qos=qos, cpus=8, gpus=1)
    assert words in site.why(1)
    assert ("Waiting will not help" in site.why(1)) == ("too much" in site.why(1) or reason == "QOSMinGRES")


@pytest.mark.parametrize(
    ("state", "qos", "hours", "memory", "said", "unsaid"),
    [
        ("TIMEOUT", "short", 2, 1, "the most that QOS short allows. Choose a --qos", "--time"),
        ("TIMEOUT", "short", 1.5, 1, "--time=2:00:00", "twice"),
        ("TIMEOUT", "normal", 20, 1, "the most that account bio allows: --time=1-00:00:00", "twice"),
        ("OUT_OF_MEMORY", "short", 1, 10, "Under QOS short it can have at most 10 GB", "--mem"),
        ("OUT_OF_MEMORY", "short", 1, 8, "--mem=10G", "16G"),
    ],
)
def test_advice_stays_within_the_limits(site, state, qos, hours, memory, said, unsaid):
    seconds = int(hours * 3600)
    site.add(
        1,
        state,
        partition="cpu",
        qos=qos,
        memory_bytes=memory * GIB,
        time_limit_seconds=seconds,
        run_time_seconds=seconds,
    )
    assert said in site.why(1) and unsaid not in site.why(1)


def test_an_early_timeout_names_the_budget(site):
    site.add(1, "TIMEOUT", partition="cpu", time_limit_seconds=3600)
    assert "account bio has a budget of 6,000 CPU-minutes" in site.why(1) and "--time" not in site.why(1)


def test_a_user_sees_the_limits_of_accounts_and_not_those_of_other_users():
    bench = Bench()
    work = bench.pipeline.tracker.work
    work.table("resource_limits/hpc", ResourceLimits).put("slurm", LIMITS)
    bench.store.commit(work.drain())
    seen = view_of(bench.store, Viewer("ann")).space("resource_limits/hpc", ResourceLimits)["slurm"]
    assert seen.qos and list(seen.associations) == ["science||", "bio||", "bio|ann|"]

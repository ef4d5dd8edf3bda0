"""Each parser, with all that follows it. Any exception from one of these is a fault."""

import gzip
import json
from contextlib import suppress

from jobtail.formats.items import ForgedError
from jobtail.formats.slurm.accounting import parse_sacct, parse_sstat
from jobtail.formats.slurm.live_queue import ScontrolReader, SqueueReader
from jobtail.formats.slurm.node_text import parse_nodes
from jobtail.machine import machine_zone
from jobtail.model.errors import SourceError
from jobtail.model.policy import Origin
from jobtail.outputs import timeline, wording
from jobtail.pipeline.manager_poll import take_status
from jobtail.pipeline.slurm_poll import SlurmPoll
from tests.support import CAPTURES
from tests.support.replaying import Bench, read
from tests.support.slurm import T0, J, node

LIVE = Origin("live", live=True)
JOBS = (J(1), J(2, "PENDING", array=(2, "1-9:2%3")), J(3, "CANCELLED", "0:15", end=T0, array=(2, "3")))


def _show(bench):
    bench.pipeline.commit()
    assert all(wording.headline(event).isprintable() for event in bench.events)
    timeline.lanes([event for event in bench.events if "job_id" in event])
    series = [line.rpartition(" ")[0] for line in bench.metrics().split("\n") if line.startswith("jobtail")]
    assert len(series) == len(set(series))
    bench.restart()  # what was stored must load


def capture(data):
    bench = Bench()
    with suppress(SourceError):
        json.dumps(read(data)[0], allow_nan=False)
        bench.replay(data, "\n")
    _show(bench)


def _layout():
    return SqueueReader("s", list, T0, False, frozenset()).environment["SQUEUE_FORMAT2"]


def slurm_replies(data):
    bench = Bench()
    for program in ("scontrol", "squeue"):
        poll = SlurmPoll(bench.pipeline, LIVE)
        reader = SqueueReader("s", poll.changed, T0, False, frozenset())
        if program == "scontrol":
            reader = ScontrolReader("s", poll.changed, machine_zone(), T0, True)
        with suppress(SourceError, ForgedError):
            poll.feed(reader, data)
            poll.accept(reader, False, 0)
            while poll.apply_some():
                pass
            poll.close()
            poll.settle(parse_sacct(data, "s"), True)
    with suppress(SourceError):
        SlurmPoll(bench.pipeline, LIVE).settle(parse_sacct(data, "s"), True)
    parse_sstat(data)
    with suppress(ValueError):
        parse_nodes(data, T0)
    _show(bench)


def catalog_replies(data):
    bench = Bench()
    for reply in data.split(b"\n\n"):
        bench.now += 600
        with suppress(SourceError):
            take_status(bench.pipeline, LIVE, reply, "work_queue", None, False, 0)
    _show(bench)


def _files(*patterns):
    return [path.read_bytes()[:6000] for pattern in patterns for path in sorted(CAPTURES.glob(pattern))]


def _slurm_json():
    documents = (
        json.loads(gzip.decompress(path.read_bytes()).decode(errors="replace"))
        for path in sorted(CAPTURES.glob("slurm/*/formats/*.json.gz"))
    )
    return [json.dumps({"jobs": [job]}).encode() for document in documents for job in document["jobs"][:6]]


def _live_replies():
    replies = (
        "".join(job.text(T0, lambda at: f"{at}@s") for job in JOBS),
        "".join(job.row(_layout(), T0) for job in JOBS),
        "".join(job.account_row("@s") for job in JOBS),
        "1.batch|cpu=00:01:03,fs/disk=100|fs/disk=1K\n",
        node("n1", "DOWN", "broken"),
    )
    return [reply.encode() for reply in replies]


# For each parser: what to run, and inputs to start from.
TARGETS = {
    "slurm-text": (
        capture,
        lambda: _files("samples/uct*", "reported/*", "slurm/*/*.txt", "slurm/*/f*/*.txt"),
    ),
    "slurm-json": (capture, _slurm_json),
    "slurm-live": (slurm_replies, _live_replies),
    "status-pages": (capture, lambda: _files("samples/wq*", "work-queue/*.txt", "work-queue/formats/*")),
    "catalog": (
        catalog_replies,
        lambda: [
            b"\n".join(_files(f"work-queue/{name}/0[12]*.json"))
            for name in ("normal", "lean", "factory", "taskvine", "odd_strings")
        ],
    ),
    "maqao": (capture, lambda: _files("samples/maqao*")),
}

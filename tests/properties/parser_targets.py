"""Each parser, with all that follows it. Any exception from one of these is a fault."""

import json
import zlib
from contextlib import suppress

from jobtail.api import timeline
from jobtail.formats.capture.guessing import HEAD_BYTES, what_it_seems
from jobtail.formats.items import ForgedError
from jobtail.formats.job_log.classifier import classify, classify_streams
from jobtail.formats.job_log.messages import visible
from jobtail.formats.slurm.accounting import SACCT_FIELDS, parse_sacct, parse_sstat
from jobtail.formats.slurm.live_queue import SqueueReader
from jobtail.formats.slurm.node_text import fingerprinted, parse_live_node
from jobtail.formats.slurm.resources import parse_licenses, parse_reservations, parse_shares
from jobtail.formats.slurm.sbatch_options import read_directives, read_submit_line
from jobtail.intake.managers import take_status
from jobtail.intake.slurm.accounting import AccountingRound
from jobtail.intake.slurm.queue import SlurmPoll
from jobtail.model.errors import SourceError
from jobtail.model.policy import Origin
from jobtail.words import events as wording
from jobtail.words import findings
from tests.properties.manager_log_targets import LOG_TARGETS
from tests.support import CAPTURES
from tests.support.captures import content, read
from tests.support.replaying import Bench
from tests.support.slurm import T0, J

LIVE = Origin("live", live=True)
JOBS = (J(1), J(2, "PENDING", array=(2, "1-9:2%3")), J(3, "CANCELLED", "0:15", end=T0, array=(2, "3")))


def _show(bench):
    bench.pipeline.commit()
    assert all(wording.headline(event).isprintable() for event in bench.events)
    timeline.of_job([], None, [event for event in bench.events if "job_id" in event], T0)
    series = [line.rpartition(" ")[0] for line in bench.metrics().split("\n") if line.startswith("jobtail")]
    assert len(series) == len(set(series))
    bench.restart()  # what was stored must load


def capture(data):
    bench = Bench()
    what_it_seems(data[:HEAD_BYTES])
    with suppress(SourceError):
        whole = read(data)
        json.dumps(whole[0], allow_nan=False)
        assert read(data, cut_at=zlib.crc32(data) % (len(data) + 1)) == whole
        bench.replay(data, "\n")
    _show(bench)


def _layout():
    return SqueueReader("s", list, T0, frozenset()).environment["SQUEUE_FORMAT2"]


def slurm_replies(data):
    bench, accounts = Bench(), None
    with suppress(SourceError):
        accounts = parse_sacct(data, "s", {})
    for program in ("scontrol", "squeue"):
        poll = SlurmPoll(bench.pipeline, LIVE, program, "s", has_accounting=accounts is not None)
        with suppress(SourceError, ForgedError):
            poll.stage(poll.reader.feed(data))
            poll.finish()
            if poll.accept(False, 0) and accounts:
                poll.take_rows(accounts)
            while poll.apply_some():
                pass
            poll.close()
    if accounts:
        AccountingRound(bench.pipeline, LIVE).take(accounts)
    parse_sstat(data)
    _show(bench)


def cluster_replies(data):
    for parse in (parse_licenses, parse_reservations, parse_shares):
        with suppress(ValueError):
            parse(data)
    with suppress(ValueError):
        for record in fingerprinted(data).values():
            parse_live_node(record, T0)
    capture(data)


def catalog_replies(data):
    bench = Bench()
    for reply in data.split(b"\n\n"):
        bench.now += 600
        with suppress(SourceError):
            take_status(bench.pipeline, LIVE, reply, "work_queue", None, False, 0)
    _show(bench)


def job_log(data):
    lines = data.decode("utf-8", "replace").split("\n")
    for has_failed in (False, True):
        found = classify(lines, has_failed)
        assert found is None or found.text in visible(lines[found.index])
        assert found is None or (findings.phrase(found) and findings.advice(found, None))
    streams = lines[::2], lines[1::2]
    stream, found = classify_streams(*streams)
    assert found is None or found.text in visible(streams[stream][found.index])
    read_directives(f"#SBATCH {line}" for line in lines)
    read_submit_line(f"sbatch {lines[0]}")


def _files(*patterns):
    return [content(path)[:6000] for pattern in patterns for path in sorted(CAPTURES.glob(pattern))]


def _slurm_json(*patterns):
    """Documents of one job or one node each."""
    texts = (content(path) for pattern in patterns for path in sorted(CAPTURES.glob(pattern)))
    return [
        json.dumps({key: [member]}).encode()
        for document in (json.loads(text.decode(errors="replace")) for text in texts)
        for key in ("jobs", "nodes", "sinfo")
        for member in document.get(key, [])[:6]
    ]


def _live_replies():
    replies = (
        "".join(job.text(T0, lambda at: f"{at}@s") for job in JOBS),
        "".join(job.row(_layout(), T0) for job in JOBS),
        "".join(job.account_rows(SACCT_FIELDS, "@s") for job in JOBS),
        "1.batch|cpu=00:01:03,fs/disk=100|fs/disk=1K\n",
    )
    return [reply.encode() for reply in replies]


# For each parser: what to run, and inputs to start from.
TARGETS = {
    "slurm-text": (
        capture,
        lambda: _files("samples/uct*", "reported/*", "slurm/*/*.txt", "slurm/*/f*/*.txt"),
    ),
    "slurm-json": (capture, lambda: _slurm_json("slurm/*/formats/*.json.gz")),
    "squeue-table": (capture, lambda: _files("slurm/24*/tables/squeue*", "field/squeue*", "field/cut*")),
    "sacct-table": (capture, lambda: _files("slurm/24*/tables/sacct*.txt*", "field/sacct*.txt")),
    "sinfo-table": (capture, lambda: _files("slurm/24*/tables/sinfo*.txt", "field/sinfo*")),
    "accounting-and-node-json": (capture, lambda: _slurm_json("slurm/*/tables/*.json*", "field/*.json")),
    "seff-and-margins": (
        capture,
        lambda: _files(
            *(f"field/{name}*" for name in ("seff", "paste", "watch", "ts", "journal", "wrap", "submit"))
        ),
    ),
    "cluster-replies": (cluster_replies, lambda: _files("slurm/*/cluster/*", "field/node*.txt")),
    "slurm-live": (slurm_replies, _live_replies),
    "status-pages": (capture, lambda: _files("samples/wq*", "work-queue/*.txt", "work-queue/formats/*")),
    "catalog": (
        catalog_replies,
        lambda: [
            b"\n".join(_files(f"work-queue/{name}/0[12]*.json"))
            for name in ("normal", "lean", "factory", "taskvine", "odd_strings")
        ],
    ),
    **LOG_TARGETS,
    "job-logs": (job_log, lambda: _files("job-logs/*.*")),
    "maqao": (capture, lambda: _files("samples/maqao*", "field/maqao*")),
}

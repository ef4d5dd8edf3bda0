"""A capture cut at any byte, with any pause, gives the same events."""

import random

import pytest

from tests.support.captures import CASES, content
from tests.support.replaying import Bench

CAPTURES = {
    case["name"]: case for case in CASES if sum(len(content(name)) for name in case["files"]) < 300_000
}


def events(case, cuts=lambda size: (), pauses=lambda: None, fast=True):
    bench = Bench()
    for number, name in enumerate(case["files"], 1):
        data, feed, start = content(name), bench.feed(timezone=case.get("timezone"), fast=fast), 0
        for cut in (*cuts(len(data)), len(data)):
            feed.feed(data[start:cut])
            start = cut
            if (quiet := pauses()) is not None:
                feed.pause(quiet)
        feed.finish(ends_snapshot=number < len(case["files"]))
    bench.pipeline.commit()
    return bench.events


@pytest.mark.parametrize("name", CAPTURES)
def test_random_cuts_and_pauses(name):
    whole = events(CAPTURES[name], fast=False)
    assert events(CAPTURES[name]) == whole
    # Quiet ends a table of sacct's, whose later rows date it and can show that an attempt was not the last.
    pauses = [None, False] if "/sacct-" in name else [None, False, True]
    for seed in range(3):
        pick = random.Random(seed)
        cut = events(
            CAPTURES[name],
            lambda size, pick=pick: sorted(pick.randrange(size) for _ in range(40)),
            lambda pick=pick: pick.choice(pauses),
        )
        assert cut == whole, seed


@pytest.mark.parametrize(
    "name",
    [
        "samples/uct-job-page.txt",
        "samples/wq-status-page.txt",
        "samples/maqao-topology.txt",
        "reported/page-html.txt",
        "reported/no-date-lines.txt",
        "work-queue/formats/catalog.default.txt",
        "work-queue/formats/http.detail.html",
        "work-queue/formats/http.query.json",
        "work-queue/formats/http.query.text",
        "slurm/22.05.8/formats/node.txt",
        "field/squeue-loop-a.txt",
        "field/squeue-clusters-a.txt",
        "field/sinfo-a.txt",
        "field/seff-a.txt",
        "field/watch-a.txt",
    ],
)
def test_a_long_pause_after_every_byte(name):
    case = {"files": [name]}
    whole = events(case)
    assert whole
    assert events(case, range, lambda: True) == whole

"""Each form reads the same as it is pasted or logged."""

import html
import textwrap

import pytest

from tests.support import story
from tests.support.captures import content, fields, read
from tests.support.replaying import Bench, replay
from tests.support.slurm import J

FORMS = [
    *(
        f"field/{name}-a.txt"
        for name in ("squeue-custom", "squeue-long", "squeue-touching", "sacct-table", "seff")
    ),
    *(
        f"field/{name}-a.txt"
        for name in ("sacct-parsable", "sinfo-nodes", "sinfo-reasons", "node-blank-reason")
    ),
    "field/reason-spaces-a.txt",
    "field/sacct-json-a.json",
    "work-queue/formats/catalog.default.txt",
]


def each_line(pattern):
    return lambda text: "".join(
        f"{pattern.format(line) if line.strip() or pattern[0] != '*' else ''}\n" for line in text.splitlines()
    )


WAYS = {
    "quoted": each_line("> {}"),
    "quoted twice": each_line(">> {}"),
    "commented": each_line("# {}"),
    "bold": each_line("**{}**"),
    "indented": each_line("    {}"),
    "ts": each_line("Mar 04 10:00:00 {}"),
    "ts with a format": each_line("[2025-03-04 10:00:00] {}"),
    "ts in seconds": each_line("1741082400.123456 {}"),
    "journal": each_line("Mar 04 10:00:00 login1 poll.sh[41]: {}"),
    "journal in ISO": each_line("2025-03-04T10:00:00+0000 login1 bash[41]: {}"),
    "trimmed": lambda text: "\n".join(line.rstrip() for line in text.strip().splitlines()),
    "Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "fenced": lambda text: f"Look:\n```\n{text}\n```\nThanks\n",
    "web page": lambda text: f"<html><body><pre>\n{html.escape(text, quote=False)}\n</pre></body></html>\n",
}


def timeless(records):
    return [{key: value for key, value in record.items() if key != "captured_at"} for record in records]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("form", FORMS)
def test_a_form_reads_the_same(form, way):
    text = content(form).decode()
    records, problems = read(WAYS[way](text), "UTC")
    assert records
    assert timeless(records) == timeless(read(text, "UTC")[0])
    assert not problems


def logged(clock, *rows):
    return each_line(f"Mar 04 {clock} login1 squeue[7]: {{}}")("\n".join(["JOBID ST", *rows]))


def test_a_time_in_the_margin_separates_tables_and_takes_its_year_from_the_file():
    bench = Bench()  # its clock, which dates the file, is in September 2026
    other = "Mar 04 10:00:30 login1 sshd[9]: 5 R\n"
    events = bench.replay(
        logged("10:00:00", "1 R", "2 PD") + other + logged("10:01:00", "2 R") + logged("10:02:00")
    )
    assert story(events) == ["1 >RUNNING", "2 >PENDING", "2 PENDING>RUNNING", "1 vanished"]
    assert events[2]["observed_at"] == "2026-03-04T10:01:00Z"


@pytest.mark.parametrize(("rows", "vanished"), [(3, ["1 vanished"]), (30, [])])
def test_a_full_screen_of_watch_may_hide_jobs(rows, vanished):
    def screen(minute, first):
        jobs = "".join(f"{number} R\n" for number in range(first, first + rows))
        return f"Every 2.0s: squeue     login1: Tue Mar  4 10:0{minute}:00 2025\n\nJOBID ST\n{jobs}"

    assert [
        line for line in story(replay(screen(0, 1) + screen(1, 2) + screen(2, 2))) if "vanished" in line
    ] == vanished


@pytest.mark.parametrize("width", range(40, 140, 7))
def test_a_wrapped_one_line_record(width):
    text = J(7, "COMPLETED").text()
    wrapped = textwrap.fill(" ".join(text.split()), width, break_long_words=False, break_on_hyphens=False)
    assert read(wrapped + "\n") == read(text)


@pytest.mark.parametrize(
    "script", ["a\n\nb", "a\n\n\nX=1\nMaxRSS=1\nb", "squeue -u me\n\nsleep 1", "a\n\nJOBID ST\n9 R"]
)
def test_a_script_on_the_submit_line_is_no_forgery(script):
    def dump(minute, *ids):
        line = f"   SubmitLine=sbatch --wrap {script}\n   WorkDir="
        return f"2026-09-21T14:2{minute}:00Z\n" + "".join(
            J(n).text().replace("   WorkDir=", line) for n in ids
        )

    bench = Bench()
    assert story(bench.replay(dump(0, 1, 2, 3, 4) + dump(1, 1, 2, 4) + dump(2, 1, 2, 4)))[4:] == [
        "3 vanished"
    ]
    assert not bench.problems


@pytest.mark.parametrize(
    "spelt",
    ["2025/03/04 09:50:00", "04-Mar-2025 09:50", "Tue Mar  4 09:50:00 2025", "2025-03-04T10:50:00+0100"],
)
def test_a_sites_own_time_format(spelt):
    texts = (J(1).text(spell=lambda _: spelt), f"JobID|State|Submit|User\n1|FAILED|{spelt}|ann\n")
    for text in texts:
        records, problems = read(text, "UTC")
        assert (fields(records, "submit_time"), problems) == ([("2025-03-04T09:50:00Z",)], [])


def test_an_overlong_line_costs_no_record_before_it():
    records, problems = read(J(1).text().rstrip() + "\n" + "x" * (5 << 20) + "\n" + J(2).text())
    assert fields(records, "job_id") == [("1",), ("2",)]
    assert [problem.fault for problem in problems] == ["too_large"]

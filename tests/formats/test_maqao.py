import html
import re

import pytest

from tests.support import TOPOLOGY, samples
from tests.support.captures import content, read
from tests.support.replaying import Bench, replay

ROWS = [
    ("►", "Node n1", "2", "3", "12.5"),
    ("►", "Process 4100", "", "2", "12.5"),
    ("○", "Thread 4100", "", "", "12.5"),
    ("○", "Thread 4107", "", "", "2"),
    ("►", "Process 4101", "", "1", "10.25"),
    ("○", "Thread 4101", "", "", "10.25"),
    ("►", "Node n2", "1", "1", "0.4"),
    ("►", "Process 77", "", "1", "0.4"),
    ("○", "Thread 77", "", "", "0.4"),
]
HEADER = (
    "Number processes: 3 Number nodes: 2 Run Command: <executable> -n 5MPI Command: mpirunRun Directory: /a\n"
)


def as_text(separator):
    rows = (
        f"{mark}{name}{'+' * (mark == '►')}{separator}{separator.join(cells)}\n"
        for mark, name, *cells in ROWS
    )
    return f"Software Topology\n{HEADER}{''.join(rows)}"


def as_html():
    rows = (
        f"<tr><td><span>&#{ord(mark)};</span>{name}{'<span>&#43;</span>' * (mark == '►')}</td>"
        + "".join(f"<td>{cell}</td>" for cell in cells)
        + "</tr>\n"
        for mark, name, *cells in ROWS
    )
    header = HEADER.replace("<executable>", "&lt;executable&gt;")
    return f"<div><h3>Software Topology</h3>\n<span>{header}</span><table>\n{''.join(rows)}</table></div>\n"


def test_glued_text_copied_text_and_html_agree():
    records, problems = read(as_text(""))
    assert [(r["host"], r["pid"], r["threads"], r["thread_seconds_min"]) for r in records] == [
        ("n1", 4100, 2, 2),
        ("n1", 4101, 1, 10.25),
        ("n2", 77, 1, 0.4),
    ]
    assert read(as_text("\t")) == read(as_html()) == (records, problems)


def test_the_samples_event():
    (event,) = replay(TOPOLOGY)
    assert (event["processes"], event["threads"], event["seconds"]) == (2, 192, 22.05)
    assert (event["imbalance"], event["process_imbalance"]) == (1.0476, 1.0048)
    assert event["header_mismatch"] == "processes: the header says 1, the table has 2"


def test_each_run_is_recorded_once_and_compared_with_the_last_of_its_command():
    events = replay(as_text(""), as_html(), TOPOLOGY, as_text("").replace("12.5", "15.5"))
    assert [(event["seconds"], event["change_seconds"]) for event in events] == [
        (12.5, None),
        (22.05, None),
        (15.5, 3),
    ]


@pytest.mark.parametrize("rows", [1, 2, 3, 11, 98, 99, 100, 108, 194])
def test_a_cut_table_gives_a_message_and_no_numbers(rows):
    lines = TOPOLOGY.split("\n")
    first = next(number for number, line in enumerate(lines) if "Node" in line)
    records, (problem,) = read("\n".join(lines[: first + rows]) + "\n")
    assert (records, "cut short" in problem.message) == ([], True)


def test_a_doubtful_split_is_said_to_be_one():
    _, (problem,) = read(as_text("").replace("Thread 41072", "Thread 990002"))
    assert problem.fault == "doubtful"


def test_metrics_are_per_run_and_process_never_per_thread():
    bench = Bench()
    bench.replay(TOPOLOGY)
    assert samples(bench.metrics(), "jobtail_profile_process_seconds") == [21.84, 22.05]
    assert "18110" not in bench.metrics()


NINE_COLUMNS = content("field/maqao-nine-a.html").decode().replace(">9.33<", ">9.30<")


@pytest.mark.parametrize("between_cells", [None, "\t", ""], ids=["html", "copied", "glued"])
def test_the_nine_columns_of_2_21(between_cells):
    page = NINE_COLUMNS
    if between_cells is not None:
        page = html.unescape(re.sub("<[^>]*>", "", re.sub("</t[dh]>", between_cells, page)))
    (process,), problems = read(page)
    figures = [
        process[key] for key in ("pid", "threads", "seconds", "thread_seconds_min", "thread_seconds_max")
    ]
    assert (figures, problems) == ([4120, 3, 12.41, 9.3, 12.41], [])


def test_glued_figures_that_cannot_be_told_apart_are_refused():
    records, problems = read(html.unescape(re.sub("<[^>]*>", "", NINE_COLUMNS.replace(">12.90<", ">13<"))))
    assert not records
    assert "save it as HTML" in problems[0].message


@pytest.mark.parametrize(
    "page",
    [
        NINE_COLUMNS.replace("</td>", "</td>\n").replace("</th>", "</th>\n"),
        html.unescape(re.sub("<[^>]*>", "", re.sub("</t[dh]>|<tr>", " | ", NINE_COLUMNS))),
        NINE_COLUMNS.replace("</body>", "<script\n defer>\nif (a)\n{\n b()\n}\n</script></body>"),
    ],
    ids=["a line for each cell", "Markdown", "a brace in a script"],
)
def test_other_ways_to_save_the_page(page):
    assert read(page) == read(NINE_COLUMNS)


def test_a_time_with_an_exponent():
    assert read(NINE_COLUMNS.replace("12.41", "1.24 E3"))[0][0]["seconds"] == 1240

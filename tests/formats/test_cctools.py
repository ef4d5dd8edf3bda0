import json

import pytest

from jobtail.formats.cctools.status import parse_reply
from jobtail.model.errors import SourceError
from tests.formats.test_known_captures import content
from tests.support import STATUS_PAGE, story
from tests.support.managers import listing, status
from tests.support.replaying import read, replay

TRANSACTIONS = """\
# time manager_pid TASK taskid (RETRIEVED|DONE) (SUCCESS|SIGNAL) exit_code {limits_exceeded}
1790000000000000 77 MANAGER START
1790000001000000 77 TASK 1 DONE SUCCESS  0  {} {}
1790000002000000 77 TASK 2 RETRIEVED SUCCESS  127  {} {}
1790000002000001 77 TASK 2 DONE SUCCESS  127  {} {}
1790000003000000 77 TASK 3 DONE SIGNAL  9
1790000004000000 77 TASK 4 DONE INPUT_MISSING  -1
"""


def test_every_form_of_one_moment_is_the_same_record():
    names = ("catalog.default.json", "http.query.json", "http.query.text", "http.detail.html")
    first, *others = (read(content(f"work-queue/formats/{name}")) for name in names)
    assert others == [first] * 3
    assert [category["name"] for category in first[0][0]["categories"]] == ["prep", "train"]


@pytest.mark.parametrize(
    "save",
    [
        lambda page: "| Key | Value |\n|---|---|\n" + page,
        lambda page: page.replace("\n", "\r\n").rstrip(),
        lambda page: page.replace("\n", "\n\n", 40),
        lambda page: page.replace("_", "\\_"),
        lambda page: "\n".join(reversed(page.split("\n"))),
        lambda page: "".join("\t".join(line[2:-2].split(" | ")) + "\n" for line in page.splitlines()),
    ],
)
def test_a_status_page_reads_the_same_however_it_was_saved(save):
    assert read(save(STATUS_PAGE)) == read(STATUS_PAGE)


def test_the_samples_units_and_traps():
    (record,), _ = read(STATUS_PAGE)
    assert record["memory_total_bytes"] == 1671178 << 20
    assert record["time_workers_execute_seconds"] == 9342.040157
    assert record["capacity_disk_bytes"] is None
    assert [category["name"] for category in record["categories"]] == ["default"]
    assert (record["last_heard_time"], record["captured_at"]) == (
        "2023-03-17T00:58:48Z",
        "2023-03-17T03:59:48Z",
    )


def test_a_lean_record_has_unknowns_not_zeros():
    (record,), _ = read(content("work-queue/lean/02-many-categories.catalog.json"))
    assert (record["tasks_failed"], record["workers_lost"]) == (None, None)
    assert record["tasks_done"] is not None


def test_pretty_printed_json():
    assert read(json.dumps([status(1)], indent=2)) == read(listing(status(1)))


def test_a_factory():
    records, _ = read(content("work-queue/factory/t75.query.json"))
    assert [record["workers"]["needed"] for record in records if record["type"] == "factory"] == [2]


def test_one_bad_record_costs_only_itself():
    reply = listing(status(1), status(1, port=1, project="BAD"), status(1, port=2)).replace('"BAD"', '"a"b"')
    assert [getattr(item, "port", None) for item in parse_reply(reply.encode(), 0)] == [9123, None, 2]
    assert [record["port"] for record in read(reply)[0]] == [9123, 2]


def test_a_cut_listing_does_not_swallow_the_next():
    records, problems = read(listing(status(1))[:200] + "\n" + listing(status(2, port=2)))
    assert ([record["port"] for record in records], len(problems)) == ([2], 1)


@pytest.mark.parametrize(
    "reply", ["", "[\n", listing(status(1))[:-3], "<html>", "[oops]", "[" * 10**5 + "]" * 10**5]
)
def test_what_is_no_whole_list_is_no_answer(reply):
    with pytest.raises(SourceError):
        parse_reply(reply.encode(), 0)


def test_a_transaction_log_gives_each_bad_exit_once():
    events = replay(TRANSACTIONS, TRANSACTIONS)
    assert story(events) == ["manager_started"] + ["task_exited"] * 3
    assert [(e["task_id"], e["exit_code"], e["signal"]) for e in events[1:]] == [
        (2, "127:0", None),
        (3, "0:9", "SIGKILL"),
        (4, None, None),
    ]


def test_a_table_row_with_an_absurd_port_is_no_row():
    header = "PROJECT HOST PORT WAITING RUNNING COMPLETE WORKERS\n"
    records, _ = read(f"{header}good login1 9123 1 2 3 4\nbad login1 {'9' * 20} 1 2 3 4\n")
    assert [record["project"] for record in records] == ["good"]

"""Times as people type them, read in New York at 10:20 on Wednesday 11 March 2026."""

import time

import pytest

from jobtail.model.filter import read_filter
from jobtail.model.times import iso, parse_time, unix_time

NOW = unix_time("2026-03-11T14:20:00Z")


@pytest.fixture(autouse=True)
def _in_new_york(monkeypatch):
    monkeypatch.setenv("TZ", "EST5EDT,M3.2.0,M11.1.0")
    time.tzset()


@pytest.mark.parametrize(
    ("spellings", "moment"),
    [
        ("2026-03-10T01:40|2026-03-10 1:40|03/10-01:40|0310-1:40am|03.10.26-01:40:00", "03-10T05:40:00"),
        ("2026-03-10T01:40Z|2026-03-10T03:40+02:00|1773106800|uts1773106800", "03-10T01:40:00"),
        ("now-2days|NOW - 48hours|now-172800|2d|now-2d|now-2880minutes", "03-09T14:20:00"),
        ("now+1week", "03-18T14:20:00"),
        ("midnight|today|12:00am|0311|031126|3/11|20260311", "03-11T04:00:00"),
        ("noon|12:00 PM|todayTnoon|12:00", "03-11T16:00:00"),
        ("teatime|4:00pm|today teatime", "03-11T20:00:00"),
        ("yesterday fika", "03-10T19:00:00"),
    ],
)
def test_a_time_is_read_as_sacct_reads_it(spellings, moment):
    for text in spellings.split("|"):
        assert iso(parse_time(text, NOW)) == f"2026-{moment}Z", text


def test_a_month_that_is_still_to_come_is_last_years():
    assert iso(parse_time("12/25", NOW)) == "2025-12-25T05:00:00Z"


@pytest.mark.parametrize(("day", "hours"), [("2026-03-07", 24), ("2026-03-08", 23), ("yesterday", 24)])
def test_a_day_alone_in_until_includes_that_day(day, hours):
    period = read_filter([("since", day), ("until", day)], NOW)
    assert period.until - period.since == hours * 3600 - 1


def test_a_clock_time_in_until_is_that_moment():
    assert iso(read_filter([("until", "midnight")], NOW).until) == "2026-03-11T04:00:00Z"


@pytest.mark.parametrize(
    "text", ["", "now-", "now-2months", "13:00pm", "25:00", "13/01", "2026", "2026-02-30"]
)
def test_what_is_no_time_gets_examples(text):
    with pytest.raises(ValueError, match="is not a time; write"):
        parse_time(text, NOW)

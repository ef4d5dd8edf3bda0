import time

import pytest

from jobtail.model.errors import SourceError
from tests.support import story
from tests.support.captures import read
from tests.support.replaying import replay
from tests.support.slurm import J, utc

PENDING = J(1, "PENDING").text()


def captured_at(line, timezone=None):
    return read(f"{line}\n{PENDING}", timezone)[0][0]["captured_at"]


@pytest.mark.parametrize(
    "line",
    [
        "Tue Mar 25 14:56:01 SAST 2025",
        "captured Tue Mar 25 12:56:01 UTC 2025",
        "Tue Mar 25 08:56:01 AM EDT 2025",
        "Tue 25 Mar 2025 01:56:01 PM CET",
        "Tue 25 Mar 12:56:01 GMT 2025",
        "Tue Mar 25 09:56:01 -03 2025",
        "Tue, 25 Mar 2025 18:26:01 +0530",
        "March 25, 2025 12:56:01",
        "=== 2025-03-25 12:56:01 ===",
        "### 2025-03-25T13:56:01,123456+01:00",
        "[2025-03-25T12:56:01Z]",
        "2025/03/25 12:56:01",
        "25.03.2025 13:56:01 CET",
        "25/03/2025 12:56:01",
        "03/25/25 12:56:01",
        "20250325T125601Z",
        "2025-03-25_12-56-01",
        "Date: 1742907361",
        "1742907361.25",
    ],
)
def test_date_lines(line):
    assert captured_at(line) == "2025-03-25T12:56:01Z"


@pytest.mark.parametrize("line", ["2025-03-25 12:56:01 INFO step 3 done", "12:56:01", "March 2025", "12345"])
def test_other_output_is_no_date_line(line):
    assert captured_at(line) is None


def test_an_ambiguous_zone_asks_for_the_setting():
    with pytest.raises(SourceError, match=r"CST.*`timezone`"):
        captured_at("Tue Jan 14 06:00:00 CST 2025")
    assert captured_at("Tue Jan 14 06:00:00 CST 2025", "America/Chicago") == "2025-01-14T12:00:00Z"
    assert captured_at("Tue Jan 14 20:00:00 CST 2025", "Asia/Shanghai") == "2025-01-14T12:00:00Z"


def test_the_machines_own_zone_is_not_ambiguous(monkeypatch):
    monkeypatch.setenv("TZ", "IST-5:30")
    time.tzset()
    assert captured_at("Tue Jan 14 17:30:00 IST 2025") == "2025-01-14T12:00:00Z"


def test_day_or_month_first_is_not_guessed():
    (record,), (problem,) = read(f"01/02/2025 10:00:00\n{PENDING}")
    assert record["captured_at"] is None
    assert "day or month first" in problem.message


@pytest.mark.parametrize("change", [1_743_296_400, 1_761_440_400], ids=["spring", "autumn"])
@pytest.mark.parametrize(
    ("layout", "timezone"),
    [("%a %b %d %H:%M:%S %Z %Y", None), ("%Y-%m-%dT%H:%M:%S%z", None), ("%Y-%m-%d %H:%M:%S", "Europe/Paris")],
)
def test_a_change_of_the_clocks_is_no_event(monkeypatch, change, layout, timezone):
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    time.tzset()

    def wall(seconds):
        return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(seconds))

    running = J(1, submit=change - 2400, start=change - 1800, limit="02:00:00")
    paused = running.but(id=2, state="SUSPENDED")
    text = ""
    for now in range(change - 1500, change + 4000, 600):
        job = running.but(state="FAILED", end=change + 1800) if now > change + 1800 else running
        text += f"{time.strftime(layout, time.localtime(now))}\n{job.text(now, wall)}{paused.text(now, wall)}"
    monkeypatch.setenv("TZ", "UTC")
    time.tzset()
    events = replay(text, timezone=timezone)
    assert story(events) == ["1 >RUNNING", "2 >SUSPENDED", "1 RUNNING>FAILED"]
    assert events[-1]["time"] == f"{utc(change + 1800)}Z"

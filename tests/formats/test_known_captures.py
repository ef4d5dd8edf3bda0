"""Real captures with known answers. The case file's keys are described in captures/README.md."""

import pytest

from jobtail.model.times import parse_duration
from tests.support import of_kind
from tests.support.captures import CASES, content, read
from tests.support.replaying import replay


def cases_with(*keys):
    return [pytest.param(case, id=case["name"]) for case in CASES if any(key in case for key in keys)]


@pytest.mark.parametrize("case", cases_with("records"))
def test_records(case):
    records, _ = read(content(case["files"][0]), case.get("timezone"))
    assert len(records) == len(case["records"])
    assert [
        {key: got[key] for key in want} for got, want in zip(records, case["records"], strict=True)
    ] == case["records"]
    assert case.get("never_prints", "\0") not in repr(records)


@pytest.mark.parametrize("case", cases_with("events", "timelines"))
def test_events(case):
    limits = {reason: parse_duration(text) for reason, text in case.get("stall", {}).items()}
    events = replay(*map(content, case["files"]), timezone=case.get("timezone"), **limits)
    for job_id, expected in case.get("timelines", {}).items():
        changes = of_kind(events, "job_state_changed", job_id=job_id)
        assert [f"{event['to']} {event['exit_code'] or ''}".strip() for event in changes] == expected
    for rule in case.get("events", []):
        hits = [
            event for event in events if all(event.get(key) == value for key, value in rule["match"].items())
        ]
        assert (len(hits) if "n" in rule else sum(hit["count"] for hit in hits)) == rule.get(
            "n", rule.get("count")
        ), rule
    assert case.get("never_prints", "\0") not in repr(events)

import pytest

from jobtail.model.attempts import CAUSES
from jobtail.model.filter import read_job_id
from jobtail.model.records import ArrayPart, Job
from jobtail.model.text import clip, width_of
from jobtail.words import causes
from jobtail.words import events as wording
from jobtail.words.labels import event_label, job_label

JOB = {"job_id": "7", "name": "fit", "user": "ann", "count": 1, "from": "RUNNING", "reason": None}
ENDED = {"kind": "job_state_changed", "to": "FAILED"}
REQUEUED = {"kind": "job_requeued", "to": "PENDING"}
NODE = {"kind": "node_state_changed", "name": "n1", "from": "DRAIN", "to": "DRAIN"}


@pytest.mark.parametrize(
    ("fields", "words", "is_trouble"),
    [
        (ENDED | {"exit_code": "1:0", "cause": "exit_status"}, "RUNNING → FAILED 1:0", True),
        (
            ENDED | {"exit_code": "127:0", "cause": "command_not_found"},
            "RUNNING → FAILED 127:0 (command not found)",
            True,
        ),
        (ENDED | {"to": "COMPLETED", "cause": "step_failed"}, "RUNNING → COMPLETED (a step failed)", False),
        (REQUEUED, "requeued", False),
        (REQUEUED | {"cause": "requeued"}, "requeued on request", False),
        (
            REQUEUED | {"cause": "node_failure", "attempt_state": "NODE_FAIL", "node_list": "n1"},
            "requeued: a node failed (was on n1)",
            False,
        ),
        (
            REQUEUED | {"cause": "exit_status", "exit_code": "42:0"},
            "requeued: exited with an error (exit 42:0)",
            True,
        ),
        (
            {"kind": "job_near_limit", "reason": "time", "run_time_seconds": 55, "time_limit_seconds": 60},
            "near its time limit (92% used)",
            True,
        ),
        ({"kind": "job_near_limit", "reason": "memory"}, "near its memory limit", True),
        (NODE | {"reason": "bad\x1b disk"}, "DRAIN (now: bad\\x1b disk)", False),
        ({"kind": "node_cleared", "reason": "recovered"}, "no longer suspect: its jobs succeed again", False),
    ],
)
def test_what_happened(fields, words, is_trouble):
    assert (wording.change(JOB | fields), wording.is_trouble(JOB | fields)) == (words, is_trouble)


@pytest.mark.parametrize(
    ("label", "job", "event"),
    [
        ("7", Job("7", "RUNNING"), {"job_id": "7"}),
        ("7+1", Job("8", "RUNNING", het_job_id="7"), {"job_id": "8", "het_job_id": "7"}),
        ("7_3", Job("9", "RUNNING", array=ArrayPart("7", "3")), {"array_job_id": "7", "array_tasks": "3"}),
        (
            "7_[1-5]",
            Job("7", "PENDING", array=ArrayPart("7", "1-5")),
            {"array_job_id": "7", "array_tasks": "1-5"},
        ),
    ],
)
def test_a_job_has_one_label_and_it_can_be_typed(label, job, event):
    assert job_label(job) == event_label(event) == str(read_job_id(label)) == label


@pytest.mark.parametrize("cause", CAUSES)
def test_every_cause_has_words(cause):
    assert "ended as" not in causes.outcome(Job("7", "FAILED", cause=cause))


def test_an_outcome_agrees_with_one_job_or_many_tasks():
    job = Job("7", "CANCELLED", cause="cancelled_by_owner")
    assert causes.outcome(job) == "was cancelled by its owner"
    assert causes.outcome(job, of_tasks=True) == "were cancelled by their owner"


ACCENTED = "e\N{COMBINING ACUTE ACCENT}"


@pytest.mark.parametrize(
    ("text", "clipped"),
    [
        ("abcd", "abcd"),
        ("abcde", "abc…"),
        (ACCENTED * 4, ACCENTED * 4),
        (ACCENTED * 5, ACCENTED * 3 + "…"),
        ("日本", "日本"),
        ("日本語", "日…"),
    ],
)
def test_text_is_cut_by_its_width_on_a_terminal(text, clipped):
    assert clip(text, 4) == clipped
    assert width_of(clipped) <= 4

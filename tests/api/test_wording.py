import pytest

from jobtail.words import events as wording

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

import os

import pytest

from jobtail.job_logs import MOST_BYTES, MOST_COLUMNS, log_path, read_log_tail
from jobtail.model.records import ArrayPart, Job


def logging_to(path, **fields):
    return Job("57", "FAILED", stderr_path=str(path), **fields)


@pytest.mark.parametrize(
    ("pattern", "path"),
    [
        ("slurm-%j.out", "/w/slurm-57.out"),
        ("logs/%x-%A_%3a.err", "/w/logs/fit%j-50_007.err"),
        ("/s/%u/%N.%n.%t.%s.%b", "/s/ann/n08.0.0.batch.7"),
        ("%20j-%4x", "/w/0000000057-fit%j"),
        ("100%%j-%q%", "/w/100%j-%q%"),
        (r"a\%j", "/w/a%j"),
    ],
)
def test_patterns_are_expanded_once_and_paths_start_at_the_work_folder(pattern, path):
    fields = {"name": "fit%j", "user": "ann", "node_list": "n[08-09]", "array": ArrayPart("50", "7")}
    assert log_path(logging_to(pattern, work_dir="/w", **fields)) == path


def test_errors_go_with_the_output_and_a_relative_path_is_never_the_callers():
    assert log_path(Job("5", "FAILED", stdout_path="/o/%A_%a")) == "/o/5_4294967294"
    assert read_log_tail(logging_to("README.md")) is None


def test_only_the_end_of_a_huge_file_is_read(tmp_path):
    with open(tmp_path / "log", "wb") as file:
        file.seek(2**36)
        file.write(b"".join(b"line %d\n" % number for number in range(20)))
    tail = read_log_tail(logging_to(tmp_path / "log"), 2)
    assert (tail.lines, tail.more) == (("line 18", "line 19"), True)


def test_one_endless_line_shows_its_end_and_says_that_it_is_cut(tmp_path):
    (tmp_path / "log").write_text("x" * 2 * MOST_BYTES + "the end")
    (line,) = read_log_tail(logging_to(tmp_path / "log")).lines
    assert line.startswith("…") and line.endswith("the end") and len(line) <= MOST_COLUMNS


def test_nothing_in_a_log_can_drive_a_terminal(tmp_path):
    (tmp_path / "log").write_bytes(b"\x1b[31mred\x1b[0m\r\n1%\r99%\n\x1b]0;title\x07\xff\xc2\x9b\n\n")
    tail = read_log_tail(logging_to(tmp_path / "log"))
    assert (tail.lines, tail.more) == (("red", "99%", "\\x1b]0;title\\x07\ufffd\\x9b"), False)


def test_what_is_not_a_regular_file_is_not_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to(tmp_path / "pipe")
    for name in ("pipe", "link", "."):
        assert "not a regular file" in read_log_tail(logging_to(tmp_path / name)).problem
    assert "does not exist" in read_log_tail(logging_to(tmp_path / "gone")).problem
    assert "not a valid path" in read_log_tail(logging_to("/a\0b")).problem


def test_a_file_of_another_owner_is_refused_when_one_is_named(tmp_path):
    (tmp_path / "log").write_text("private\n")
    job = logging_to(tmp_path / "log")
    assert read_log_tail(job, owner=os.getuid()).lines == ("private",)
    assert read_log_tail(job, owner=os.getuid() + 1).lines == ()

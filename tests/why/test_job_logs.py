"""Finding and reading a job's logs."""

import os

import pytest

from jobtail.formats.slurm.sbatch_options import read_directives, read_submit_line
from jobtail.job_logs.files import MOST_BYTES, MOST_COLUMNS, line_number, read_log
from jobtail.model.log_paths import is_named_for, log_paths
from jobtail.model.records import ArrayPart, Job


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
    assert log_paths(Job("57", "FAILED", stderr_path=pattern, work_dir="/w", **fields)) == [path]


def test_errors_go_with_the_output_and_a_relative_path_is_never_the_callers():
    assert log_paths(Job("5", "FAILED", stdout_path="/o/%A_%a")) == ["/o/5_4294967294"]
    assert log_paths(Job("5", "FAILED", stdout_path="README.md")) == []


@pytest.mark.parametrize(
    ("path", "is_own"),
    [("/w/50_007.out", True), ("/w/57.out", True), ("/w/50.out", False), ("/7.out", False)],
)
def test_a_path_is_a_tasks_own_only_if_no_other_task_has_it(path, is_own):
    assert is_named_for(path, Job("57", "FAILED", array=ArrayPart("50", "7"))) == is_own


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("/bin/sbatch --parsable -J x -o a.out --error=b.err j.sh -o no", ("a.out", "b.err", None, "j.sh")),
        ("sbatch -H -oa --comment rule_x --exclusive j.sh", ("a", None, "rule_x", "j.sh")),
        ("sbatch -t 5 --wrap gcc -o program a.c", (None, None, None, None)),
        ("srun -o a.out hostname", (None, None, None, None)),
        ("", (None, None, None, None)),
    ],
)
def test_only_sbatchs_own_options_are_taken_from_its_command_line(line, options):
    assert read_submit_line(line)[:4] == options


def test_directives_end_at_the_first_command():
    script = [
        "#!/bin/sh",
        "",
        '#SBATCH -o "my logs/%j" # or -e x',
        "#SBATCH -J it's",
        "date",
        "#SBATCH -e late",
    ]
    assert read_directives(script)[:2] == ("my logs/%j", None)


def test_only_the_ends_of_a_huge_file_are_read(tmp_path):
    with open(tmp_path / "log", "wb") as file:
        file.write(b"first\n")
        file.seek(2**36)
        file.write(b"".join(b"line %d\n" % number for number in range(20)))
    log = read_log(str(tmp_path / "log"))
    assert (log.lines[0], log.last_lines(2)) == ("first", (["line 18", "line 19"], True))
    assert (line_number(log, 0), line_number(log, len(log.lines) - 1)) == (1, None)


def test_lines_keep_their_numbers_across_the_part_that_is_left_out(tmp_path):
    (tmp_path / "log").write_text("".join(f"é\r{number}\n" for number in range(1, 400_000)))
    log = read_log(str(tmp_path / "log"))
    for index in (5, log.head_lines + 1, len(log.lines) - 1):
        assert log.lines[index] == f"é\r{line_number(log, index)}"
    assert len(log.lines) < 200_000


def test_one_endless_line_shows_its_end_and_says_that_it_is_cut(tmp_path):
    (tmp_path / "log").write_text("x" * 2 * MOST_BYTES + "the end")
    (line,), _ = read_log(str(tmp_path / "log")).last_lines(10)
    assert line.startswith("…") and line.endswith("the end") and len(line) <= MOST_COLUMNS


def test_nothing_in_a_log_can_drive_a_terminal(tmp_path):
    (tmp_path / "log").write_bytes(b"\x1b[31mred\x1b[0m\r\n1%\r99%\n\x1b]0;title\x07\xff\xc2\x9b\n\n")
    shown = read_log(str(tmp_path / "log")).last_lines(10)
    assert shown == (["red", "99%", "\\x1b]0;title\\x07\ufffd\\x9b"], False)


def test_what_is_not_a_regular_file_is_not_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to(tmp_path / "pipe")
    for name in ("pipe", "link", "."):
        assert "not a regular file" in read_log(str(tmp_path / name)).problem
    assert "does not exist" in read_log(str(tmp_path / "gone")).problem
    assert "not a valid path" in read_log("/a\0b").problem


def test_a_file_of_another_owner_is_refused_when_one_is_named(tmp_path):
    (tmp_path / "log").write_text("private\n")
    assert read_log(str(tmp_path / "log"), os.getuid()).lines == ["private"]
    assert read_log(str(tmp_path / "log"), os.getuid() + 1).lines == []

import csv

import pytest
from click.testing import CliRunner

from jobtail.cli import explanations
from jobtail.cli.root import main
from tests.support.commands import json_lines


def test_the_log_is_shown_to_people_and_is_in_no_row_and_not_in_the_store(records, why, tmp_path):
    (tmp_path / "fit-7.err").write_text("".join(f"secret {number}\n" for number in range(30)))
    records.add(7, "FAILED", exit_code="2:0", work_dir=str(tmp_path), stderr_path="%x-%j.err")
    assert why(7, "--lines", 2).stdout.endswith("fit-7.err:\n  | secret 28\n  | secret 29\n")
    for flags in (["--json"], ["--csv"], ["--lines", "0"]):
        assert "exit code 2" in why(7, *flags).stdout and "secret" not in why(7, *flags).output
    assert not any(b"secret" in path.read_bytes() for path in tmp_path.glob("jobtail.db*"))


def test_json_and_csv_are_the_row_of_jobs_with_the_words(records, why):
    records.add(7, "TIMEOUT", time_limit_seconds=60, name="=1+1")
    (row,) = json_lines(why(7, "--json").stdout)
    listed = CliRunner().invoke(main, ["jobs", "7", "--json", "--state-dir", str(records.folder)])
    assert row.items() > json_lines(listed.stdout)[0].items()
    assert row["explanation"].startswith("Job 7 (=1+1, ann) ran out of time.")
    assert "--time=0:02:00" in row["advice"]
    (cells,) = csv.DictReader(why(7, "--csv").stdout.splitlines())
    assert list(cells) == list(row) and cells["name"] == "'=1+1" and "\\n" not in cells["explanation"]


def test_a_heterogeneous_job_leads_with_the_component_that_failed(records, why):
    records.add(20, "COMPLETED", het_job_id="20")
    records.add(21, "FAILED", het_job_id="20", exit_code="4:0")
    said = why(20).stdout
    assert said.startswith("Job 20+1 (fit, ann) failed with exit code 4.") and "20+0 (fit, ann) compl" in said
    assert "20+1" not in why("20+0").stdout
    rows = json_lines(why(20, "--json").stdout)
    assert [(row["job_id"], row["explanation"][:8]) for row in rows] == [
        ("20", "Job 20+0"),
        ("21", "Job 20+1"),
    ]


def test_a_users_text_cannot_drive_the_terminal_and_commands_are_not_broken(records, why, monkeypatch):
    monkeypatch.setattr(explanations, "terminal_width", lambda: 40)
    records.add(7, "PENDING", name="a\x1b[2J\nb", reason="PartitionTimeLimit", partition="short")
    said = why(7).stdout
    assert "\x1b" not in said and r"a\x1b[2J\nb" in said
    assert "`scontrol update JobId=7 TimeLimit=H:MM:SS`" in said
    assert all(len(line) <= 40 for line in said.splitlines() if "`" not in line)


@pytest.mark.parametrize("flags", [[], ["--json"]])
@pytest.mark.parametrize(
    ("typed", "example"),
    [
        ("99", "such as 9"),
        ("7_1", "alone, as 7"),
        ("9_4", "like 9_1"),
        ("8", "--cluster far"),
        ("7x", "1234_7"),
    ],
)
def test_a_wrong_id_gets_a_right_example(records, why, typed, example, flags):
    records.add(7, "RUNNING")
    records.add(8, "RUNNING")
    records.add(8, "RUNNING", cluster="far")
    records.add(9, "PENDING", "1-3,5")
    done = why(typed, *flags)
    assert done.exit_code and example in done.stderr and not done.stdout


def test_a_small_share_reads_the_same_in_every_command(records, why):
    records.add(7, "COMPLETED", cpus=1, run_time_seconds=1000, cpu_seconds_used=3.0)
    assert "under 1%" in why(7).stdout
    for command in (["jobs", "7"], ["report"]):
        assert "under 1%" in CliRunner().invoke(main, [*command, "--state-dir", str(records.folder)]).stdout

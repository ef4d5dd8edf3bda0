"""What every command that reads the store has in common."""

import gzip

import pytest
from click.testing import CliRunner

from jobtail.cli import main
from jobtail.store.schema import FILE_NAME
from tests.support import ROOT

RELEASED = gzip.decompress((ROOT / "tests/store/released/version-1.db.gz").read_bytes())
ANSWERS = {
    "jobs 3": "FAILED",
    "why 3": "exit",
    "wait 3": "FAILED",
    "report": "alice",
    "nodes": "n1",
    "events": "job 3",
    "show 3": "FAILED",
    "status": "dependency_never_satisfied",
}


@pytest.fixture
def run(tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "state" / FILE_NAME).write_bytes(RELEASED)
    (tmp_path / "config.toml").write_text('state_dir = "state"')
    config = ["--config", str(tmp_path / "config.toml")]
    return lambda line: CliRunner().invoke(main, [*line.split(), *config], catch_exceptions=False)


@pytest.mark.parametrize(("command", "answer"), ANSWERS.items())
def test_it_reads_a_version_1_store_with_no_daemon_and_says_how_old_it_is(run, tmp_path, command, answer):
    result = run(f"{command} --cluster default")
    assert answer in result.stdout
    assert "The daemon is not running. This is what it knew" in result.output
    assert (tmp_path / "state" / FILE_NAME).read_bytes() == RELEASED


@pytest.mark.parametrize("command", ANSWERS)
def test_a_mistyped_cluster_is_not_an_empty_one(run, command):
    result = run(f"{command} --cluster defualt")
    assert (result.exit_code, "did you mean 'default'" in result.stderr) == (2, True)

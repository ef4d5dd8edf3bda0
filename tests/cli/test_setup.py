"""`init`, `check` and the configuration file."""

import getpass
import os
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from jobtail.config import load_config
from jobtail.model.errors import ConfigError
from tests.support import JOB_PAGE, ROOT
from tests.support.commands import jobtail
from tests.support.managers import status, status_tool

SLURM, WORK_QUEUE = '[[source]]\nkind = "squeue"\n', '[[source]]\nkind = "work_queue"\n'


@pytest.fixture
def config(tmp_path):
    return tmp_path / "config.toml"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('lisen = "x:1"', "lisen: unknown key; did you mean 'listen'?"),
        ("listen = 19341", "listen: 19341 is not HOST:PORT"),
        ("listen = \N{LEFT DOUBLE QUOTATION MARK}x:1\N{RIGHT DOUBLE QUOTATION MARK}", "straight quotes"),
        ('[source]\nkind = "file"', "write [[source]]"),
        ('[[source]]\nkind = "sqeue"', "did you mean 'squeue'?"),
        ('[[source]]\nkind = "file"\npaht = "x"', "path: missing"),
        ('[[source]]\nkind = "file"\npath = "x"\ntimezone = "CST"', "timezone: 'CST' is not a time zone"),
        (SLURM + "interval = 30", 'interval: must be a duration in quotes, with a unit, such as "30s"'),
        (SLURM + 'interval = "0s"', "interval: must be above zero"),
        (SLURM + 'users = "alice, bob"', "users: 'alice, bob' is not a user name"),
        (SLURM + SLURM, "'squeue' is used twice"),
        (WORK_QUEUE, "there is no default catalog"),
        (WORK_QUEUE + 'catalog = "-x"', "catalog: '-x' is not a catalog"),
        ('[stall]\nno_worker = "1m"', "stall.no_worker: unknown key; did you mean 'no_workers'?"),
        ("[stall]\nsuspended = true", "stall.suspended: must be a duration"),
        ('[web.basic_auth_users]\nann = "SECRET"', "jobtail hash-password"),
        ('[[notify]]\nwebhook = "htp://SECRET"', "webhook: must be an address"),
    ],
)
def test_a_mistake_is_named_with_its_mend(config, text, complaint):
    config.write_text(text, "utf-8")
    with pytest.raises(ConfigError) as caught:
        load_config(config)
    assert complaint in str(caught.value)
    assert "SECRET" not in str(caught.value)


def test_the_example_reads_the_same_as_windows_saves_it(config):
    example = ROOT / "config.example.toml"
    config.write_text(example.read_text(), "utf-8-sig", newline="\r\n")
    assert load_config(config) == load_config(example)


def test_a_name_is_the_same_however_its_accents_were_typed(config):
    config.write_text(SLURM + 'cluster = "Zu\N{COMBINING DIAERESIS}rich"', "utf-8")
    assert load_config(config).sources[0].origin.cluster == "Zürich"


def test_check_sends_a_manager_only_the_safe_queries(config, scheduler):
    asked = status_tool(scheduler, status(0))
    config.write_text(WORK_QUEUE + 'manager = "127.0.0.1:9123"\n')
    assert jobtail("check", "--config", config).returncode == 0
    assert asked.read_text().split() == ["categories", "workers"]


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ('manager = "login1:9123"\nversion = "7.17"', 'such as "7.17.1"'),
        ('catalog = "login1:9097"\nversion = "7.17.1"', "only for a source with `manager`"),
    ],
)
def test_a_version_that_says_nothing_is_refused(config, keys, complaint):
    config.write_text(WORK_QUEUE + keys)
    done = jobtail("check", "--config", config)
    assert done.returncode and complaint in done.stdout + done.stderr


def test_check_tries_each_source(config, scheduler, tmp_path):
    scheduler.script("sacct", "echo 'accounting storage is disabled' >&2; exit 1")
    (tmp_path / "page.txt").write_text(JOB_PAGE)
    config.write_text(SLURM + 'nodes = false\n[[source]]\nkind = "file"\npath = "page.txt"\n')
    done = jobtail("check", "--config", config)
    assert done.returncode == 0
    assert 'source "file": answers, with 2 job events' in done.stdout
    assert "job_vanished" in done.stdout

    scheduler.script("squeue", "echo 'Unable to contact slurm controller' >&2; exit 1")
    (tmp_path / "page.txt").unlink()
    done = jobtail("check", "--config", config)
    assert done.returncode == 1
    assert done.stdout.count("FAIL") == 2
    assert not Path(os.environ["XDG_STATE_HOME"]).exists()


def test_init_follows_ones_own_jobs_and_replaces_nothing(scheduler):
    home = Path(os.environ["XDG_CONFIG_HOME"])
    assert jobtail("init").returncode == 0
    (source,) = load_config(home / "jobtail/config.toml").sources
    assert (source.kind, source.origin.scope.users) == ("squeue", {getpass.getuser()})
    assert str(home / "jobtail/config.toml") in (home / "systemd/user/jobtail.service").read_text()

    (home / "jobtail/config.toml").write_text("# mine")
    assert "--force" in jobtail("init").stderr
    assert (home / "jobtail/config.toml").read_text() == "# mine"


@pytest.mark.parametrize(
    ("status", "step", "other"), [(0, "enable --now", "--once"), (1, "--once", "systemctl")]
)
def test_init_gives_the_steps_that_can_work_here(scheduler, status, step, other):
    scheduler.script("systemctl", f'[ "$1" = --user ] && exit {status}')
    said = jobtail("init").stdout
    assert step in said and other not in said
    config = load_config(Path(os.environ["XDG_CONFIG_HOME"], "jobtail/config.toml"))
    assert (config.access.visible, config.socket) == ("own", None)


def test_the_users_unit_imports_nothing_from_their_home_folder(scheduler, tmp_path):
    jobtail("init")
    unit = Path(os.environ["XDG_CONFIG_HOME"], "systemd/user/jobtail.service").read_text()
    command = shlex.split(unit.partition("ExecStart=")[2].partition("\n")[0])
    (tmp_path / "click.py").write_text("raise SystemExit('my own script')")
    done = subprocess.run([*command, "--help"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.startswith("Usage: jobtail run"), done.stderr


def test_the_shell_completes_commands_as_the_packages_start_them():
    asked = {"_JOBTAIL_COMPLETE": "bash_complete", "COMP_WORDS": "jobtail wh", "COMP_CWORD": "1"}
    done = subprocess.run([sys.executable, "-m", "jobtail"], env=os.environ | asked, capture_output=True)
    assert done.stdout.split() == [b"plain,why"]


@pytest.mark.parametrize(("named", "catalogs"), [("", []), ("127.0.0.1", ["127.0.0.1:9097"])])
def test_init_names_a_catalog_only_if_the_user_has(scheduler, config, monkeypatch, named, catalogs):
    scheduler.script("work_queue_status", "exit 1")
    monkeypatch.setenv("PATH", str(scheduler.folder))
    monkeypatch.setenv("CATALOG_HOST", named)
    jobtail("init", "--system", "--config", config)
    assert [source.catalog for source in load_config(config).sources[1:]] == catalogs


def test_with_nothing_to_follow_run_says_what_to_do(monkeypatch):
    monkeypatch.setenv("PATH", "/nonexistent")
    assert "jobtail init" in jobtail("run").stderr


def test_init_names_the_cluster_and_gives_one_user_a_history(scheduler, config):
    scheduler.script("scontrol", '[ "$*" = "show config" ] && echo "ClusterName             = birch"')

    def first_source(*flags):
        assert jobtail("init", "--force", "--config", config, *flags).returncode == 0
        load_config(config)
        return tomllib.loads(config.read_text())["source"][0]

    assert first_source().items() >= {"cluster": "birch", "history": "7d"}.items()
    assert "history" not in first_source("--system")

    state_dir = Path(os.environ["XDG_STATE_HOME"]) / "jobtail"
    state_dir.mkdir(parents=True)
    (state_dir / "jobtail.db").touch()
    assert "cluster" not in first_source()


def test_check_reads_a_files_last_table_or_report(config, tmp_path):
    (tmp_path / "table").write_text("JobID|State|ExitCode\n1|COMPLETED|0:0\n2|FAILED|2:0\n")
    (tmp_path / "report").write_text(
        "sdiag output at Tue Mar 04 09:20:00 2025 (1741080000)\nServer thread count:  3\n"
    )
    (tmp_path / "notes").write_text("to do\n")
    sources = (
        f'[[source]]\nname = "{name}"\nkind = "file"\npath = "{name}"\n'
        for name in ("table", "report", "notes")
    )
    config.write_text("".join(sources))
    said = jobtail("check", "--config", config).stdout
    assert 'source "table": answers, with 2 job events' in said
    assert 'source "report": answers' in said
    assert 'source "notes": nothing is recognised' in said

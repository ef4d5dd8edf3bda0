import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from jobtail.cli.starter import user_unit
from jobtail.host.locations import SITE_SOCKET
from tests.support import ROOT, require

SYSTEM = ROOT / "systemd/jobtail.service"


def analyse(*arguments):
    require("systemd-analyze")
    done = subprocess.run(["systemd-analyze", *arguments], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def installed(unit):
    return re.sub(r"(?m)^ExecStart=\S+", f"ExecStart={sys.executable}", unit.read_text())


@pytest.mark.parametrize(
    ("scope", "text"),
    [
        ("--system", lambda: installed(SYSTEM)),
        ("--user", lambda: installed(ROOT / "systemd/user/jobtail.service")),
        ("--user", lambda: user_unit(Path('/home/a b/100% "$mine"/config.toml'))),
    ],
)
def test_systemd_accepts_the_unit(tmp_path, monkeypatch, scope, text):
    monkeypatch.setenv("XDG_RUNTIME_DIR", os.fspath(tmp_path))
    (tmp_path / "jobtail.service").write_text(text())
    status, report = analyse(scope, "verify", "--recursive-errors=no", tmp_path / "jobtail.service")
    assert status == 0, report


def test_the_system_unit_makes_the_sockets_folder_for_all_users():
    lines = SYSTEM.read_text().splitlines()
    assert {f"RuntimeDirectory={SITE_SOCKET.parent.relative_to('/run')}", "RuntimeDirectoryMode=0755"} < set(
        lines
    )


def test_the_system_units_temporary_files_go_where_its_sandbox_lets_it_write():
    unit = SYSTEM.read_text()
    writable = [f"%S/{name}" for name in re.findall(r"(?m)^StateDirectory=(.*)", unit)]
    assert re.findall(r"(?m)^Environment=TMPDIR=(.*)", unit) == writable != []


def test_the_system_units_exposure_is_at_most_two():
    status, report = analyse("security", "--offline=true", "--threshold=20", SYSTEM)
    assert status == 0, report

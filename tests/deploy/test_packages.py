"""The packages, installed and run as a site would, on a throw-away overlay of this machine."""

import json
import os
import subprocess
import sys

import pytest

from tests.support import CAPTURES, ROOT, require

# What is written to the system lands in memory, and is gone with the namespaces.
OVERLAY = """
set -eu
export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/nonexistent PYTHONHOME=/set/by/a/module
unset JOBTAIL_CONFIG XDG_CONFIG_HOME XDG_STATE_HOME
ip link set lo up
mount -t tmpfs none /run
for top in etc usr opt var; do
    mkdir /run/$top.upper /run/$top.work
    mount -t overlay overlay -o lowerdir=/$top,upperdir=/run/$top.upper,workdir=/run/$top.work /$top
done
"""
# Runs the unit's own command as the unit's user, until it has told of the cancellation.
SERVE = """
serve() {
    setpriv --reuid jobtail --regid jobtail --init-groups \\
        $(sed -n 's/^ExecStart=//p' /usr/lib/systemd/system/jobtail.service) 2>>/run/log &
    for _ in $(seq 300); do
        curl -s --noproxy '*' 127.0.0.1:19341/metrics | grep 'transitions_total.*to="CANCELLED"' && break
        sleep 0.2
    done
    kill $! && wait $!
}
configure() {
    install -m 644 "$CAPTURE" /run/capture
    echo 'state_dir = "/var/lib/jobtail"
          source = [{kind = "file", path = "/run/capture"}]' >/etc/jobtail/config.toml
    chmod 640 /etc/jobtail/config.toml
}
"""
CAPTURE = CAPTURES / "samples/uct-job-page.txt"


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    require("micromamba", "dpkg-deb", "rpmbuild", "rpm", "unshare", "ip", "curl", root=True)
    folder = tmp_path_factory.mktemp("packages")
    built = subprocess.run([ROOT / "packaging/build", folder], capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    return folder


def on_a_new_machine(packages, script):
    command = ["unshare", "--mount", "--net", "--pid", "--kill-child", "--mount-proc", "bash", "-c"]
    environment = os.environ | {"CAPTURE": str(CAPTURE)}
    done = subprocess.run(
        [*command, OVERLAY + SERVE + script], cwd=packages, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def states(lines):
    return [json.loads(line)["to"] for line in lines if line.startswith("{")]


def test_the_deb_installs_runs_upgrades_with_its_store_and_goes(packages):
    lines = on_a_new_machine(
        packages,
        """
        dpkg-deb --raw-extract jobtail_*.deb /run/older
        sed -i 's/^Version: .*/Version: 0.0.1/' /run/older/DEBIAN/control
        dpkg-deb -Znone --build /run/older /run/older.deb >&2
        dpkg -i /run/older.deb >&2
        configure
        serve
        : >/run/capture
        dpkg -i jobtail_*.deb >&2
        serve
        jobtail events --json
        ls /usr/share/jobtail/{CHANGELOG.md,config.example.toml,prometheus/jobtail.rules.yml} >&2
        dpkg --remove jobtail >&2
        ls -d /{opt,usr/bin,usr/share}/jobtail /etc/jobtail/*.toml /var/lib/jobtail/*.db || true
        """,
    )
    assert [line[-2:] for line in lines[:2]] == [" 1", " 1"]
    assert states(lines) == ["RUNNING", "CANCELLED"]
    assert [line for line in lines if line[0] == "/"] == [
        "/etc/jobtail/config.toml",
        "/var/lib/jobtail/jobtail.db",
    ]


def test_the_rpm_installs_runs_and_goes(packages):
    script = """
        rpm --dbpath /run/rpm --install --nodeps jobtail-*.rpm
        configure
        serve
        jobtail events --json
        rpm --dbpath /run/rpm --erase jobtail
        test ! -e /opt/jobtail
    """
    assert states(on_a_new_machine(packages, script)) == ["RUNNING", "CANCELLED"]


def test_the_archive_runs_from_any_folder_with_the_machines_certificates(packages):
    script = """
        mkdir '/run/my tools' && tar -xf jobtail-*.tar.gz -C '/run/my tools'
        ln -s '/run/my tools/jobtail/bin/jobtail' /run/jobtail
        /run/jobtail replay --json "$CAPTURE"
        env -u SSL_CERT_FILE '/run/my tools'/jobtail/bin/python* -I -c \\
            'import apprise, ssl; print(ssl.get_default_verify_paths().cafile)'
    """
    lines = on_a_new_machine(packages, script)
    assert states(lines) == ["RUNNING", "CANCELLED"]
    assert lines[-1] == "/etc/ssl/certs/ca-certificates.crt"


def test_uv_installs_it_for_one_user(tmp_path):
    places = {"UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(tmp_path / "bin")}
    install = [sys.executable, "-m", "uv", "tool", "install", "--python", sys.executable, f"{ROOT}[apprise]"]
    done = subprocess.run(install, env=os.environ | places, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    replay = subprocess.run(
        [tmp_path / "bin/jobtail", "replay", "--json", CAPTURE], capture_output=True, text=True
    )
    assert states(replay.stdout.splitlines()) == ["RUNNING", "CANCELLED"]

"""A first configuration, user unit and cron line, from what is on this machine."""

import getpass
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib import resources
from pathlib import Path
from textwrap import indent

from jobtail.config.readers import parse_listen
from jobtail.host.locations import default_state_dir
from jobtail.store.schema import FILE_NAME

_NOTIFY = """
# Hear of failed, cancelled and stalled jobs without Prometheus. Try it with `jobtail check --send-test`.
# [[notify]]
# webhook = "https://chat.example.org/hooks/SECRET"
# every_event = false  # one summary, however many jobs
"""
_PRIVATE = """socket = false  # that is for a site's daemon

[access]
visible = "own"  # others on this machine can open the port, and must not see your jobs there
"""
_HISTORY = 'history = "7d"  # on the first run, read this much of the past from accounting\n'
_CLUSTER_NAME = re.compile(r"(?m)^ClusterName += +(\w[\w.@+-]{0,63})\s*$", re.ASCII)
_PATIENCE_SECONDS = 10
_PASSED_ON = (
    *("PATH", "LD_LIBRARY_PATH", "SLURM_CONF", "XDG_STATE_HOME"),
    *("HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", "https_proxy", "http_proxy", "no_proxy"),
)


def starter_config(system: bool) -> str:
    # Users share a login node's ports, so each gets one of their own.
    port = 19341 if system else 20000 + os.getuid() % 10000
    head = f'# Every key is described in docs/configuration.md.\nlisten = "127.0.0.1:{port}"\n'
    head += 'state_dir = "/var/lib/jobtail"\n' if system else _PRIVATE
    own = "" if system else f"[{json.dumps(getpass.getuser())}]"
    sources = []
    cluster = _cluster_line(Path("/var/lib/jobtail") if system else default_state_dir())
    if kind := next((program for program in ("squeue", "scontrol") if shutil.which(program)), None):
        users = f"users = {own}  # remove this line to follow everyone's jobs\nnodes = false\n" if own else ""
        sources.append(
            f'\n[[source]]\nname = "slurm"\nkind = "{kind}"\n{cluster}{users}{_HISTORY * bool(own)}'
        )
    catalog = _own_catalog()
    for kind, program in (("work_queue", "work_queue_status"), ("taskvine", "vine_status")):
        if shutil.which(program):
            table = f'[[source]]\nname = "{kind}"\nkind = "{kind}"\ncatalog = "{catalog or "HOST:9097"}"\n'
            table += cluster + (f"owners = {own}\n" if own else "")
            sources.append("\n" + (table if catalog else indent(table, "# ")))
    has_source = any(not source.startswith("\n#") for source in sources)
    captures = '[[source]]\nname = "captures"\nkind = "file"\npath = "{}"\n'.format(
        "/var/spool/jobtail" if system else "~/captures"
    )
    captures += cluster
    sources.append("\n" + (indent(captures, "# ") if has_source else captures))
    return head + "".join(sources) + _NOTIFY


def _cluster_line(state_dir: Path) -> str:
    """Empty if Slurm does not answer, or if there is a store already, whose cluster label must not change."""
    if os.path.exists(state_dir / FILE_NAME):
        return ""
    try:
        reply = subprocess.run(
            ["scontrol", "show", "config"],
            # The daemon's commands do not inherit SLURM_CLUSTERS, so it must not steer this one.
            env={key: value for key, value in os.environ.items() if key != "SLURM_CLUSTERS"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_PATIENCE_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    found = _CLUSTER_NAME.search(reply.stdout)
    return f'cluster = "{found[1]}"\n' if found else ""


def _own_catalog() -> str | None:
    """Only one that the user has named: CCTools' own default is a public server."""
    named = os.environ.get("CATALOG_HOST", "").split(",")[0]
    catalog = named if ":" in named else f"{named}:{os.environ.get('CATALOG_PORT', '9097')}"
    try:
        return catalog if parse_listen(catalog)[0] else None
    except ValueError:
        return None


def _quoted(word: object) -> str:
    return '"' + str(word).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def _jobtail() -> tuple[str, ...]:
    """The command line. It keeps Python from importing from the home folder, where systemd and cron start."""
    return sys.executable, "-I" if sys.flags.isolated else "-P", "-m", "jobtail"


def _environment() -> dict[str, str]:
    return {key: os.environ[key] for key in _PASSED_ON if os.environ.get(key, "\n").isprintable()}


def has_user_systemd() -> bool:
    try:
        command = ["systemctl", "--user", "show-environment"]
        return not subprocess.run(command, capture_output=True, timeout=_PATIENCE_SECONDS).returncode
    except (OSError, subprocess.TimeoutExpired):
        return False


def cron_line(config: Path) -> str:
    """PATH has only the tools' folders, as cron cuts long lines. The log goes to a file, or cron mails it."""
    tools = filter(None, map(shutil.which, ("squeue", "scontrol", "work_queue_status", "vine_status")))
    path = ":".join(dict.fromkeys([*map(os.path.dirname, tools), "/usr/bin", "/bin"]))
    settings = (f"{key}={value}" for key, value in (_environment() | {"PATH": path}).items())
    command = shlex.join(["env", *settings, *_jobtail(), "run", "--once", "--config", str(config)])
    log = shlex.quote(str(config.with_name("last-run.log")))
    return f"*/5 * * * * {command} 2>{log}".replace("%", r"\%")


def user_unit(config: Path) -> str:
    """The shipped unit, pointed at this Python and at the tools that this shell finds."""
    packaged = resources.files("jobtail") / "user.service"
    in_checkout = Path(__file__).parents[3] / "systemd/user/jobtail.service"
    unit = (packaged if packaged.is_file() else in_checkout).read_text()
    words = (*_jobtail(), "run", "--config", config)
    lines = ["ExecStart=" + " ".join(_quoted(word).replace("$", "$$") for word in words)]
    lines += [f"Environment={_quoted(f'{key}={value}')}" for key, value in _environment().items()]
    return re.sub(r"(?m)^ExecStart=.*$", lambda _: "\n".join(lines), unit)

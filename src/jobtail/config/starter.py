"""A first configuration and user unit, from what is on this machine."""

import getpass
import json
import os
import re
import shutil
import sys
from importlib import resources
from pathlib import Path
from textwrap import indent

from jobtail.config.readers import parse_listen

_NOTIFY = """
# Hear of failed, cancelled and stalled jobs without Prometheus.
# [[notify]]
# webhook = "https://chat.example.org/hooks/SECRET"
"""


def starter_config(system: bool) -> str:
    # Users share a login node's ports, so each gets one of their own.
    port = 19341 if system else 20000 + os.getuid() % 10000
    head = f'# Every key is described in docs/configuration.md.\nlisten = "127.0.0.1:{port}"\n'
    head += 'state_dir = "/var/lib/jobtail"\n' * system
    own = "" if system else f"[{json.dumps(getpass.getuser())}]"
    sources = []
    if kind := next((program for program in ("squeue", "scontrol") if shutil.which(program)), None):
        users = f"users = {own}  # remove this line to follow everyone's jobs\nnodes = false\n" if own else ""
        sources.append(f'\n[[source]]\nname = "slurm"\nkind = "{kind}"\n{users}')
    catalog = _own_catalog()
    for kind, program in (("work_queue", "work_queue_status"), ("taskvine", "vine_status")):
        if shutil.which(program):
            table = f'[[source]]\nname = "{kind}"\nkind = "{kind}"\ncatalog = "{catalog or "HOST:9097"}"\n'
            table += f"owners = {own}\n" if own else ""
            sources.append("\n" + (table if catalog else indent(table, "# ")))
    has_source = any(not source.startswith("\n#") for source in sources)
    captures = '[[source]]\nname = "captures"\nkind = "file"\npath = "{}"\n'.format(
        "/var/spool/jobtail" if system else "~/captures"
    )
    sources.append("\n" + (indent(captures, "# ") if has_source else captures))
    return head + "".join(sources) + _NOTIFY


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


def user_unit(config: Path) -> str:
    """The shipped unit, pointed at this Python and at the tools that this shell finds."""
    packaged = resources.files("jobtail") / "user.service"
    in_checkout = Path(__file__).parents[3] / "systemd/user/jobtail.service"
    unit = (packaged if packaged.is_file() else in_checkout).read_text()
    words = (sys.executable, "-m", "jobtail", "run", "--config", config)
    lines = ["ExecStart=" + " ".join(_quoted(word).replace("$", "$$") for word in words)]
    lines += [
        f"Environment={_quoted(f'{key}={os.environ[key]}')}"
        for key in ("PATH", "LD_LIBRARY_PATH", "SLURM_CONF", "XDG_STATE_HOME")
        if os.environ.get(key, "\n").isprintable()
    ]
    return re.sub(r"(?m)^ExecStart=.*$", lambda _: "\n".join(lines), unit)

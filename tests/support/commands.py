"""The command line, as users run it."""

import json
import resource
import subprocess
import sys


def jobtail(*arguments, memory_mib=None, **options):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (memory_mib << 20, memory_mib << 20))

    command = [sys.executable, "-m", "jobtail", *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, encoding="utf-8", timeout=600, preexec_fn=memory_mib and cap, **options
    )


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]

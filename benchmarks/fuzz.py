"""Fuzzes each parser with atheris, which must be installed. A failing input is saved as fuzz-*.

python -m benchmarks.fuzz [--seconds 600] [PARSER...]
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["jobtail.formats", "jobtail.tracking", "jobtail.model"]):
    from tests.properties.parser_targets import TARGETS


def fuzz(name: str, seconds: int, corpus: Path) -> None:
    """Ends the process."""
    target, seeds = TARGETS[name]
    for number, seed in enumerate(seeds()):
        (corpus / str(number)).write_bytes(seed)
    options = [f"-max_total_time={seconds}", "-timeout=10", f"-artifact_prefix=fuzz-{name}-", "-verbosity=0"]
    atheris.Setup([name, str(corpus), *options, "-print_final_stats=1"], target)
    atheris.Fuzz()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parsers", nargs="*", default=list(TARGETS), help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--corpus", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.corpus:
        fuzz(arguments.parsers[0], arguments.seconds, arguments.corpus)
    failures = 0
    for name in arguments.parsers:
        with tempfile.TemporaryDirectory() as folder:
            options = [name, f"--seconds={arguments.seconds}", f"--corpus={folder}"]
            status = subprocess.run([sys.executable, "-m", "benchmarks.fuzz", *options]).returncode
        print(f"{name}: {'FAILED' if status else 'nothing found'}", flush=True)
        failures += bool(status)
    sys.exit(failures)

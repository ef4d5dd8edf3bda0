"""Fuzzes each parser with atheris, which must be installed. A failing input is saved as fuzz-*.

Most inputs come from changes that keep a capture's structure (tests/properties/mutations.py), and the rest
from libFuzzer's changes to bytes. Each parser runs in its own process, with at most 1 GiB of memory.

python -m benchmarks.fuzz [--seconds 600] [PARSER...]
"""

import argparse
import random
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

from tests.properties.mutations import mutated

with atheris.instrument_imports(include=["jobtail.formats", "jobtail.tracking", "jobtail.model"]):
    from tests.properties.parser_targets import TARGETS


MEMORY_MIB = 1024
LONGEST_INPUT = 12_000


def mutate(data: bytes, most: int, seed: int) -> bytes:
    pick = random.Random(seed)
    return mutated(data, pick)[:most] if pick.random() < 0.8 else atheris.Mutate(data, most)


def fuzz(name: str, seconds: int, corpus: Path) -> None:
    """Ends the process."""
    target, seeds = TARGETS[name]
    for number, seed in enumerate(seeds()):
        (corpus / str(number)).write_bytes(seed)
    options = [f"-max_total_time={seconds}", "-timeout=300", f"-artifact_prefix=fuzz-{name}-", "-verbosity=0"]
    options += [f"-rss_limit_mb={MEMORY_MIB}", f"-max_len={LONGEST_INPUT}", "-print_final_stats=1"]
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_MIB << 20, MEMORY_MIB << 20))
    atheris.Setup([name, str(corpus), *options], target, custom_mutator=mutate)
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
            before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
            status = subprocess.run([sys.executable, "-m", "benchmarks.fuzz", *options]).returncode
            spent = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before
        print(f"{name}: {'FAILED' if status else 'nothing found'} in {spent:.0f} s of CPU", flush=True)
        failures += bool(status)
    sys.exit(failures)

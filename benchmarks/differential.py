"""Compares jobtail's attempts with `sacct -D` on real Slurm, over seeded workloads. Needs root.

python -m benchmarks.differential [--attempts 5000] [--debian13 FOLDER]
"""

import argparse
import shutil
import sys
import tempfile
from collections import Counter
from itertools import count
from pathlib import Path

from tests.labs.differential import KINDS, compare
from tests.labs.slurm import SlurmLab
from tests.labs.workload import LAB_SETTINGS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--attempts", type=int, default=5000, help="stop once accounting has had so many")
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=2, help="for each seed")
    parser.add_argument("--debian13", metavar="FOLDER", help="run Slurm 24.11 from a system kept here")
    arguments = parser.parse_args()
    states: Counter[str] = Counter()
    reasons: Counter[str] = Counter()
    differences = 0
    for seed in count(arguments.first_seed):
        folder = Path(tempfile.mkdtemp(prefix=f"differential-{seed}-"))
        with SlurmLab(folder / "lab", LAB_SETTINGS, debian13=arguments.debian13) as lab:
            version = lab.run("sinfo", "--version").strip()
            comparison = compare(lab, folder, seed, arguments.rounds)
        states += comparison.states
        reasons += comparison.reasons
        differences += len(comparison.differences)
        print(
            f"seed {seed}: {comparison.states.total()} attempts",
            *comparison.differences,
            sep="\n  ",
            flush=True,
        )
        if comparison.differences:
            print(f"  the stores and logs are in {folder}", flush=True)
        else:
            shutil.rmtree(folder)
        if states.total() >= arguments.attempts:
            break
    print(f"{version}, {' and '.join(KINDS)}: {states.total():,} attempts, {differences} differences")
    print(dict(states.most_common()))
    print(f"{reasons.total():,} reasons for waiting: {dict(reasons.most_common())}")
    sys.exit(1 if differences else 0)


if __name__ == "__main__":
    main()

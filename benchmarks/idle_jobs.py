"""How soon idle jobs are named, and whether any working one is, in seeded clusters on a real Prometheus.

python -m benchmarks.idle_jobs [--seeds 4] [--jobs 150]
"""

import argparse
import asyncio
import tempfile
from pathlib import Path

from tests.properties import idle_cluster


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--jobs", type=int, default=150)
    arguments = parser.parse_args()
    for seed in range(arguments.seeds):
        with tempfile.TemporaryDirectory() as folder:
            print(f"Seed {seed}:", asyncio.run(idle_cluster.run(Path(folder), seed, arguments.jobs)))


if __name__ == "__main__":
    main()

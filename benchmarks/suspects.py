"""How soon a node that fails 95% of its jobs is named, and how often a healthy one is.

python -m benchmarks.suspects [--trials 400] [--days 30] [--only found false]
"""

import argparse
import statistics
from collections import Counter

from jobtail.model.times import DAY
from tests.support.node_trials import Simulation, Site, failures_until_named

WITH_A_BROKEN_NODE = (Site(100, 30, 30), Site(100, 30, 30, is_clumped=True))
LARGE = Site(10_000, 1_000, 10, is_clumped=True)
SMALL_AND_BUSY = Site(100, 30, 100, is_clumped=True)
GIVE_UP_AT = 60
DAYS_A_SEED = 5


def describe(site: Site) -> str:
    mix = "clumped" if site.is_clumped else "spread"
    return f"{site.nodes:,} nodes, {site.users:,} users, {site.attempts_per_node_day} a node-day, {mix}"


def measure_finding(site: Site, trials: int) -> None:
    counts = sorted(failures_until_named(site, seed, GIVE_UP_AT) or GIVE_UP_AT + 1 for seed in range(trials))
    within = {most: sum(count <= most for count in counts) / trials for most in (10, 20, 40)}
    shares = ", ".join(f"{share:.1%} within {most}" for most, share in within.items())
    median = statistics.median(counts)
    print(f"{describe(site)}: {trials} trials, median {median:g} failures; {shares}", flush=True)


def measure_false_accusations(site: Site, days: int) -> None:
    """A new cluster every few days, with other users and no history. Prints the running totals."""
    totals: Counter[str] = Counter()
    for seed in range(days // DAYS_A_SEED):
        simulation = Simulation(site, seed)
        totals["false accusations"] += len(simulation.run(DAYS_A_SEED * DAY))
        totals["node-days"] += site.nodes * DAYS_A_SEED
        totals.update(attempts=simulation.attempts, failures=simulation.failures, outages=simulation.outages)
        print(
            f"{describe(site)}:", ", ".join(f"{count:,} {what}" for what, count in totals.items()), flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=400)
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument("--only", nargs="+", choices=("found", "false"), default=("found", "false"))
    arguments = parser.parse_args()
    for site in WITH_A_BROKEN_NODE if "found" in arguments.only else ():
        measure_finding(site, arguments.trials)
    for site in (LARGE, SMALL_AND_BUSY) if "false" in arguments.only else ():
        measure_false_accusations(site, arguments.days)


if __name__ == "__main__":
    main()

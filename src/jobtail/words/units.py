"""Numbers, sizes and times, for terminals, pages and messages. An option can be pasted into sbatch."""

import math
import time
from collections.abc import Sequence

from jobtail.model.limits import MIB
from jobtail.model.times import DAY, HOUR, MINUTE

GIB = 1024 * MIB


def amount(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[str], most: int = 4) -> str:
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def percent(ratio: float) -> str:
    return "under 1%" if 0 < ratio < 0.005 else f"{ratio:.0%}"


def size(count: float) -> str:
    """A number of bytes in Slurm's units, which are powers of 1024."""
    unit, name = (GIB, "GB") if count >= GIB else (MIB, "MB") if count >= MIB else (1024, "KB")
    return f"{count / unit:,.1f}".removesuffix(".0") + f" {name}"


def memory_option(count: float, per: str = "node", most: int | None = None) -> str:
    """sbatch's option for this many bytes on each node, CPU or GPU, rounded up but not past `most`."""
    step = GIB if count > 2 * GIB or count % GIB == 0 else 50 * MIB
    megabytes = min(math.ceil(count / step) * step, most or math.inf) // MIB
    figure = f"{megabytes // 1024:.0f}G" if megabytes % 1024 == 0 else f"{megabytes:.0f}M"
    return f"--mem={figure}" if per == "node" else f"--mem-per-{per}={figure}"


def hours(seconds: float) -> str:
    """A number of CPU or GPU hours."""
    count = seconds / HOUR
    return f"{count:,.0f}" if count >= 100 or not count else f"{count:.2f}" if count >= 0.01 else "<0.01"


def slurm_time(seconds: float) -> str:
    """A duration as Slurm spells it. It always has hours, since sbatch reads "2:00" as two minutes."""
    days, rest = divmod(int(seconds), DAY)
    hours, tail = rest // HOUR, f"{rest % HOUR // MINUTE:02}:{rest % MINUTE:02}"
    return f"{days}-{hours:02}:{tail}" if days else f"{hours}:{tail}"


def span(seconds: float) -> str:
    """A duration for prose, where few would know Slurm's "2-00:00:00"."""
    days, rest = divmod(int(seconds), DAY)
    if not days:
        return slurm_time(rest)
    return amount(days, "day") + (f" and {slurm_time(rest)}" if rest else "")


def roughly(seconds: float) -> str:
    """A duration in one unit, as in "40 s" or "3 h"."""
    units = ((DAY, "days"), (HOUR, "h"), (MINUTE, "min"))
    unit, name = next(((unit, name) for unit, name in units if seconds >= 2 * unit), (1, "s"))
    return f"{seconds / unit:,.0f} {name}"


def every(seconds: float) -> str:
    units = {"second": 1, "minute": MINUTE, "hour": HOUR}
    near = (name for name, unit in units.items() if abs(seconds - unit) <= unit / 10)
    return f"every {next(near, roughly(seconds))}"


def time_option(seconds: float, most: int | None = None) -> str:
    """sbatch's --time, rounded up to a figure that a person would choose, but not past `most`."""
    step = MINUTE if seconds <= 15 * MINUTE else 5 * MINUTE if seconds <= HOUR else 15 * MINUTE
    step = HOUR if seconds > 8 * HOUR else step
    return f"--time={slurm_time(min(max(1, math.ceil(seconds / step)) * step, most or math.inf))}"


def when(moment: int, now: int) -> str:
    """Local time, to follow a verb: "today at 08:00" or "on Tuesday 3 March at 08:00"."""
    then, today = time.localtime(moment), time.localtime(now)
    clock = time.strftime("at %H:%M", then)
    if then[:3] == today[:3]:
        return f"today {clock}"
    year = "" if then.tm_year == today.tm_year else f" {then.tm_year}"
    return f"on {time.strftime('%A', then)} {then.tm_mday} {time.strftime('%B', then)}{year} {clock}"

"""When a daily digest is due, and what it says of the resources that an owner held and did not use."""

import time

from jobtail.api.view import View
from jobtail.model.subscriptions import DIGEST_HOUR
from jobtail.model.times import DAY
from jobtail.words.units import hours, percent, size

_JOBS_SHOWN = 3
_POOR_USE = 0.5
_CPU = "task_count * cpus * run_time_seconds"
_GPU = "task_count * gpus * run_time_seconds"
_CPU_USE = f"""
    total(CASE WHEN cpu_seconds_used IS NOT NULL THEN {_CPU} END) AS measured,
    total(CASE WHEN {_CPU} THEN cpu_seconds_used END) AS used"""
_ENDED = "FROM attempts WHERE user = ? AND +ended_at > ? AND +ended_at <= ?"
_TOTALS = f"""
    SELECT total({_CPU}), {_CPU_USE},
        total({_GPU}), total(CASE WHEN gpu_efficiency IS NOT NULL THEN {_GPU} END),
        total(gpu_efficiency * {_GPU}),
        total(CASE WHEN max_rss_bytes THEN memory_bytes * 1.0 * run_time_seconds END),
        total(CASE WHEN memory_bytes THEN max_rss_bytes * 1.0 * run_time_seconds END)
    {_ENDED}"""
_IDLEST = f"""
    SELECT public_id, name, max(memory_bytes), max(max_rss_bytes), {_CPU_USE} {_ENDED}
    GROUP BY cluster, public_id HAVING used < {_POOR_USE} * measured
    ORDER BY measured - used DESC LIMIT {_JOBS_SHOWN}"""


def next_digest(now: float) -> float:
    year, month, day, hour = time.localtime(now)[:4]
    return time.mktime((year, month, day + (hour >= DIGEST_HOUR), DIGEST_HOUR, 0, 0, 0, 0, -1))


def unused(view: View) -> list[str]:
    """What the viewer's attempts of the last day held and left unused, as far as that was measured."""
    period = (view.viewer.user, view.now - DAY, view.now)
    ((cpu, measured, used, gpu, gpu_measured, gpu_used, memory, peak),) = view.rows(_TOTALS, period)
    if not cpu:
        return []
    gpus = f" and {hours(gpu)} GPU-hours" if gpu else ""
    lines = [f"Your jobs that ended in the last 24 hours held {hours(cpu)} CPU-hours{gpus}."]
    if measured:
        some = f"Those that Slurm measured held {hours(measured)}, and" if measured < cpu else "They"
        idle = hours(max(0, measured - used))
        lines.append(f"{some} used {percent(used / measured)} of that: {idle} CPU-hours were left unused.")
    else:
        lines.append("Slurm has not measured how much of that they used.")
    if memory:
        lines.append(f"At their peaks they used {percent(peak / memory)} of the memory that they held.")
    if gpu_measured:
        lines.append(
            f"Of the {hours(gpu_measured)} GPU-hours whose use was measured, they used "
            f"{percent(gpu_used / gpu_measured)}: {hours(gpu_measured - gpu_used)} were left unused."
        )
    for job_id, name, memory, peak, measured, used in view.rows(_IDLEST, period):
        title = f"Job {job_id} ({name})" if name else f"Job {job_id}"
        of_memory = f", and {size(peak)} of its {size(memory)}" if peak and memory else ""
        lines.append(
            f"{title} used {percent(used / measured)} of its {hours(measured)} CPU-hours{of_memory}."
        )
    return lines

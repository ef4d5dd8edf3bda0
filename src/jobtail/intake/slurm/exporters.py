"""The exporters that measure jobs, and the PromQL that gives their series one shape.

Every query labels its series with `jobid`. `cpu` gives the CPUs that are busy on each of a job's nodes, and
`memory` its bytes. `gpu` gives each GPU's use from 0 to 1, and `gpu_memory` its bytes.

In a template, `$ours` selects this cluster, and `$window` is the time that a round looks back. `$latest(X)`
is X's latest sample if that is recent. Prometheus by itself goes on giving an old one for five minutes.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple

from jobtail.model.job_use import IDLE_CPUS, QUERY_NAMES

# The labels by which scrape configurations tell clusters apart.
CLUSTER_LABELS: tuple[str, ...] = ("cluster", "slurm_cluster", "cluster_name", "ceems_id")

_LATEST = re.compile(r"\$latest\(([^()]*)\)")


class Exporter(NamedTuple):
    name: str
    sign: str  # series that it has only where it measures jobs
    queries: dict[str, str]


def _copy(label: str, to: str, series: str) -> str:
    return f'label_replace({series}, "{to}", "$1", "{label}", "(.+)")'


def _busy_cpus(*counters: str) -> str:
    """A node that has dropped out cannot be called idle, but what it did before still counts."""
    busy = " + ".join(f"rate({counter}[$window])" for counter in counters)
    return f"({busy}) and $latest({counters[0]}) or ({busy}) > {IDLE_CPUS}"


def _dcgm(selector: str) -> dict[str, str]:
    # A MIG instance has only the profiling counter.
    use = f"$latest(DCGM_FI_DEV_GPU_UTIL{selector}) / 100 or $latest(DCGM_FI_PROF_GR_ENGINE_ACTIVE{selector})"
    return {"gpu": use, "gpu_memory": f"$latest(DCGM_FI_DEV_FB_USED{selector}) * 2^20"}


def _princeton_gpus(selector: str) -> dict[str, str]:
    # Despite its name, the figure for a MIG instance is from 0 to 1.
    mig = f"$latest(nvidia_gpu_graphics_util_percent{selector})"
    return {
        "gpu": f"$latest(nvidia_gpu_duty_cycle{selector}) / 100 or {mig}",
        "gpu_memory": f"$latest(nvidia_gpu_memory_used_bytes{selector})",
    }


def _joined(jobs: str, labels: str, gpus: str) -> str:
    """Without `max`, one GPU that is scraped twice would fail the whole query."""
    return f"{jobs} * on ({labels}) group_left () max by ({labels}) ({gpus})"


def _by_job_id_gauge(gpus: str) -> str:
    jobs = 'count_values without () ("jobid", $latest(nvidia_gpu_jobId{jobid="",$ours}) > 0)'
    return _joined(jobs, "instance, minor_number, uuid, GPU_I_ID", gpus)


def _by_ceems_flag(gpus: str) -> str:
    """CEEMS asks sites to give DCGM's labels these names, but works with them as they are too."""
    renamed = _copy("UUID", "gpuuuid", _copy("GPU_I_ID", "gpuiid", gpus))
    jobs = f"($latest({_CEEMS_GPUS}) > 0) ^ 0"  # the flag of a shared GPU is the job's share
    return _copy("uuid", "jobid", _joined(jobs, "gpuuuid, gpuiid", renamed))


_WHOLE_JOB = '{jobid!="",step="",task="",$ours}'
_HPC_JOB = '{hpc_job!="",$ours}'
_IN_SLURM = '{manager=~"slurm|",$ours}'
_CEEMS_CPU = [f"ceems_compute_unit_cpu_{mode}_seconds_total{_IN_SLURM}" for mode in ("user", "system")]
_CEEMS_GPUS = f"ceems_compute_unit_gpu_index_flag{_IN_SLURM}"

# Where two measure one job, the first is believed.
EXPORTERS: Final = (
    Exporter(
        "dcgm-exporter",
        f"DCGM_FI_DEV_GPU_UTIL{_HPC_JOB} or DCGM_FI_PROF_GR_ENGINE_ACTIVE{_HPC_JOB}",
        {name: _copy("hpc_job", "jobid", query) for name, query in _dcgm(_HPC_JOB).items()},
    ),
    Exporter(
        "Princeton's cgroup_exporter",
        f"cgroup_cpu_total_seconds{_WHOLE_JOB}",
        {
            "cpu": _busy_cpus(f"cgroup_cpu_total_seconds{_WHOLE_JOB}"),
            "memory": f"$latest(cgroup_memory_rss_bytes{_WHOLE_JOB})",
        },
    ),
    Exporter(
        "Princeton's GPU exporter",
        'nvidia_gpu_duty_cycle{jobid!="",$ours} or nvidia_gpu_graphics_util_percent{jobid!="",$ours}',
        _princeton_gpus('{jobid!="",$ours}'),
    ),
    Exporter(
        "Princeton's older GPU exporter",
        'nvidia_gpu_jobId{jobid="",$ours}',
        {name: _by_job_id_gauge(query) for name, query in _princeton_gpus("{$ours}").items()},
    ),
    Exporter(
        "CEEMS",
        _CEEMS_CPU[0],
        {
            "cpu": _copy("uuid", "jobid", _busy_cpus(*_CEEMS_CPU)),
            "memory": _copy("uuid", "jobid", f"$latest(ceems_compute_unit_memory_rss_bytes{_IN_SLURM})"),
        },
    ),
    Exporter(
        "CEEMS with DCGM", _CEEMS_GPUS, {name: _by_ceems_flag(gpus) for name, gpus in _dcgm("").items()}
    ),
)


def matchers(labels: Mapping[str, str]) -> str:
    return ",".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in labels.items())


def discovery_query(labels: Mapping[str, str]) -> str:
    """Gives a series for each exporter and cluster. Its label `exporter` is a position in EXPORTERS."""
    counts = (f"count by ({', '.join(CLUSTER_LABELS)}) ({exporter.sign})" for exporter in EXPORTERS)
    named = (f'label_replace({count}, "exporter", "{at}", "", "")' for at, count in enumerate(counts))
    return " or ".join(named).replace("$ours", matchers(labels))


def own_labels(clusters: Sequence[Mapping[str, str]], name: str) -> dict[str, str] | None:
    """What selects the cluster `name` among those that an exporter has; None if all are others."""
    for labels in clusters:
        for label, value in labels.items():
            if value.lower() == name.lower():
                return {label: value}
    return {label: "" for labels in clusters for label in labels} if {} in clusters else None


def queries(
    found: Sequence[tuple[Exporter, Mapping[str, str]]], own: Mapping[str, str], recent: int, window: int
) -> dict[str, str]:
    """At most one for each of QUERY_NAMES, and `gpu_mean`. A site's `own` query replaces the exporters'."""
    made = {}
    for name in QUERY_NAMES:
        parts = (
            f"({exporter.queries[name].replace('$ours', matchers(labels))})"
            for exporter, labels in found
            if name in exporter.queries
        )
        if query := own.get(name) or " or on (jobid) ".join(parts):
            query = _LATEST.sub(rf"(\1 and last_over_time(\1[{recent}s]))", query)
            made[name] = query.replace("$window", f"{window}s")
    if "gpu" in made:
        made["gpu_mean"] = f"avg_over_time(({made['gpu']}\n)[{window}s:{max(1, recent // 36)}s])"
    # Summing in Prometheus keeps the replies short.
    totals = {
        "cpu": "sum by (jobid, instance, hostname)",
        "memory": "sum by (jobid)",
        "gpu_mean": "avg by (jobid)",
    }
    return {name: f"{totals.get(name, '')}({query}\n)" for name, query in made.items()}

"""What a running job uses, against what it holds."""

from collections.abc import Iterator
from itertools import islice

from jobtail.model.job_use import CurrentUse
from jobtail.model.records import Job
from jobtail.words.units import amount, listed, percent, roughly, size

NO_PROMETHEUS = "jobtail has no Prometheus to ask"
_GPU_LINES = 8


def use_lines(job: Job, use: CurrentUse, why_unknown: str) -> Iterator[str]:
    """A sentence for each figure, and one that gives `why_unknown` for those that are missing."""
    if use.cpus is not None:
        held = f", and holds {job.cpus:,}" if job.cpus else ""
        yield f"It keeps {_cpus(use.cpus, use.cpus_are_rough)} busy{held}."
    if use.cpu_seconds is not None:
        yield f"Its running steps have used {roughly(use.cpu_seconds)} of CPU time so far."
    if use.memory_bytes is not None:
        held = f"its {size(job.memory_bytes)} of memory" if job.memory_bytes else "memory"
        yield f"It uses {size(use.memory_bytes)} of {held}{', with cached files' * use.includes_cache}."
    yield from _gpu_lines(job, use)
    if use.sources:
        yield f"Those figures are from {listed(use.sources)}."
    figures = {"CPUs": use.cpus, "memory": use.memory_bytes, "GPUs": use.gpu if job.gpus else 0}
    if unknown := [name for name, figure in figures.items() if figure is None]:
        yield f"Its present use of {listed(unknown)} is not known: {why_unknown}."


def _cpus(busy: float, is_rough: bool) -> str:
    if is_rough:
        return f"about {amount(round(busy), 'CPU')}" if busy > 0.5 else "less than one CPU"
    if busy < 0.95:
        return f"{percent(busy)} of one CPU" if busy else "no CPU"
    return "1 CPU" if busy < 1.05 else f"{busy:,.1f}".removesuffix(".0") + " CPUs"


def _gpu_lines(job: Job, use: CurrentUse) -> Iterator[str]:
    """A node's GPUs share a line if their figures read the same. The least busy come first."""
    alike: dict[tuple[str, str], list[str]] = {}
    for gpu in sorted(use.gpus, key=lambda gpu: (round(gpu.use, 2), gpu.host, len(gpu.index), gpu.index)):
        memory = "" if gpu.memory_bytes is None else f", with {size(gpu.memory_bytes)} of GPU memory in use"
        alike.setdefault((gpu.host, f"{percent(round(gpu.use, 3))} busy{memory}"), []).append(
            gpu.index or "?"
        )
    if use.gpu is not None and len(alike) != 1:
        mean = "Its GPU is {} busy" if job.gpus == 1 else f"Its {job.gpus} GPUs are {{}} busy on average"
        yield f"{mean.format(percent(use.gpu))}."
    for (host, figures), indexes in islice(alike.items(), _GPU_LINES):
        noun, verb = ("GPU", "is") if len(indexes) == 1 else ("GPUs", "are each")
        yield f"{noun} {listed(indexes, 8)}{f' of {host}' * bool(host)} {verb} {figures}."
    if len(alike) > _GPU_LINES:
        yield "Those are the least busy; `jobtail why --json` lists them all."

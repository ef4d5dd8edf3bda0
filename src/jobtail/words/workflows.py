"""Advice for the job of a workflow tool, whose user never runs sbatch."""

import re
import shlex
from typing import Final, NamedTuple

from jobtail.model.workflows import Tool, WorkflowStep


class _Terms(NamedTuple):
    memory: str  # {} is megabytes
    time: str  # {} is minutes
    rerun: str


_TERMS: Final[dict[Tool, _Terms]] = {
    "Snakemake": _Terms(
        "mem_mb={} in the rule's resources",
        "runtime={} in the rule's resources",
        "Start Snakemake again with the same command. It repeats only what is missing.",
    ),
    "Nextflow": _Terms(
        "memory '{} MB' in the process",
        "time '{}m' in the process",
        "Start Nextflow again with -resume. It repeats only what is missing.",
    ),
    "submitit": _Terms(
        "slurm_mem={} in update_parameters",
        "timeout_min={} in update_parameters",
        "Submit the calls that failed again from your Python program.",
    ),
}
_MEMORY = re.compile(r"--mem=(\d+)([MGT])")
_MEMORY_PER_CPU = re.compile(r"--mem-per-cpu=(\d+)([MGT])")
_TIME = re.compile(r"--time=(?:(\d+)-)?(\d+):(\d+):\d+")
_OPTION_AS_HINT = re.compile(r" \(--[^)]*\)| with --time(?=\.)")
_SBATCH = re.compile(r"sbatch|(?<![\w-])--(?!help|json)[a-z]|set -e")


def in_own_terms(advice: str, tool: Tool) -> str:
    """Put sbatch's options for memory and time in the tool's terms, and drop sentences with other ones."""
    terms = _TERMS[tool]
    advice = _MEMORY_PER_CPU.sub(r"\1\2B of memory for each CPU", _OPTION_AS_HINT.sub("", advice))
    advice = _MEMORY.sub(
        lambda size: terms.memory.format(int(size[1]) * 1024 ** "MGT".index(size[2])), advice
    )
    advice = _TIME.sub(
        lambda time: terms.time.format((int(time[1] or 0) * 24 + int(time[2])) * 60 + int(time[3])), advice
    )
    sentences = re.split(r"(?<=\.) ", advice)
    return " ".join(sentence for sentence in sentences if not _SBATCH.search(sentence))


def rerun_advice(tool: Tool) -> str:
    return _TERMS[tool].rerun


def run_argument(step: WorkflowStep) -> str:
    """What to type after `jobtail why`."""
    return shlex.quote(step.run)

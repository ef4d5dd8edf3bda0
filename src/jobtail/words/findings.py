"""The words for what a log shows: one row for each finding."""

import re
from typing import Final, NamedTuple

from jobtail.model.findings import DecisiveLine, Finding
from jobtail.model.records import Job
from jobtail.model.text import clip
from jobtail.model.workflows import step_of
from jobtail.words.labels import command_id
from jobtail.words.units import size
from jobtail.words.workflows import in_own_terms


class _Words(NamedTuple):
    """{} stands for the subject: the package, path, command or size that the line names."""

    name: str  # for a message's subject line
    phrase: str  # follows a colon, or "its log shows that"
    advice: str
    phrase_with_subject: str | None = None
    advice_with_subject: str | None = None


_TELL = "If it happens again, tell the cluster's administrators the job's id and this error."
_LESS_ON_GPU = "Use a smaller batch or model, or a GPU with more memory. More main memory does not help."
_WORDS: Final[dict[Finding, _Words]] = {
    "time_limit": _Words(
        "out of time",
        "Slurm ended it at a time limit",
        "If it was still at work, ask for more time (--time). If its output had stopped, look for where "
        "it hung.",
    ),
    "cancelled": _Words("cancelled", "it was cancelled", "`jobtail why JOB` says by whom, if Slurm knows."),
    "node_failure": _Words("a node failed", "one of its nodes failed", "Run it again as it is."),
    "step_launch": _Words(
        "a step could not start",
        "Slurm or MPI could not start a step",
        "If the error is about resources, ask for no more tasks, CPUs, memory or GPUs in the step than the "
        "job has. If it is not, show it to the cluster's administrators.",
    ),
    "out_of_memory": _Words(
        "out of memory",
        "it ran out of memory",
        "Ask for more memory{had} (--mem, or --mem-per-cpu if the script uses that), or work on less at "
        "a time.",
        "it ran out of memory when it asked for {}",
        "It needed {} on top of what it was using. If that size is meant, ask for more memory{had} "
        "(--mem, or --mem-per-cpu if the script uses that).",
    ),
    "gpu_out_of_memory": _Words(
        "out of GPU memory",
        "its GPU ran out of memory",
        _LESS_ON_GPU,
        "its GPU ran out of memory when it asked for {} more",
        "The GPU had no room for another {}. " + _LESS_ON_GPU,
    ),
    "disk_full": _Words(
        "disk or quota full",
        "a disk or a quota is full",
        "Free some space where it writes, or write elsewhere. A quota can limit the number of files too.",
        "the disk or the quota for {} is full",
        "Free some space on the file system of {}, or write elsewhere. A quota can limit the number of "
        "files too.",
    ),
    "licence": _Words(
        "no licence",
        "it could not get a software licence",
        "If all were in use, ask Slurm for one (--licenses), so that the job waits for it. Otherwise "
        "tell the cluster's administrators.",
    ),
    "missing_file": _Words(
        "a file is missing",
        "a file is missing",
        "Check the path in the error, and that the compute nodes can see it.{folder}",
        "the file {} is missing",
        "Check that {} exists, and that the compute nodes can see it.{folder}",
    ),
    "permission_denied": _Words(
        "permission denied",
        "it was refused permission",
        "Check the permissions of the path in the error, and of the folders above it.",
        "it was refused permission for {}",
        "Check the permissions of {}, and of the folders above it. A program must be executable.",
    ),
    "missing_package": _Words(
        "a package is missing",
        "a package is missing",
        "Load or activate its environment inside the job, or install the package there.",
        "the package {} is missing",
        "Load or activate the environment that has {} inside the job, or install it there.",
    ),
    "missing_library": _Words(
        "a library is missing",
        "a shared library is missing, or is the wrong version",
        "Load the modules that the program was built with. `ldd PROGRAM` lists what it needs.",
        "a shared library is missing: {}",
        "Load the module that provides {}, or add its folder to LD_LIBRARY_PATH.",
    ),
    "command_not_found": _Words(
        "command not found",
        "a command was not found",
        "Check the command's spelling, and that the job loads its module or environment.",
        "the command {} was not found",
        "Check the spelling of {}, and that the job loads its module or environment.",
    ),
    "environment": _Words(
        "environment not set up",
        "a module, a conda environment or a container could not be set up",
        "Check the name, with `module spider` or `conda env list`. A job does not read ~/.bashrc by "
        "itself, so its script must set up conda or modules first.",
    ),
    "bad_arguments": _Words(
        "bad arguments",
        "a program refused its arguments",
        "Compare the command with the program's --help, and look for a variable that is empty.",
    ),
    "script_error": _Words(
        "error in the script",
        "the shell script has an error",
        "Check the script with `bash -n`, and for unset variables. If it was saved on Windows, run "
        "dos2unix on it.",
    ),
    "gpu_unavailable": _Words(
        "no usable GPU",
        "it found no GPU that it could use",
        "Check that the job asks for GPUs (--gres=gpu:N), and that the program's CUDA suits the node's "
        "driver.",
    ),
    "gpu_error": _Words(
        "GPU error",
        "a GPU reported an error",
        "An ECC error is the GPU's fault: tell the cluster's administrators. For any other, run it with "
        "CUDA_LAUNCH_BLOCKING=1 to find the place.",
    ),
    "communication": _Words(
        "MPI or NCCL failed",
        "its processes could not reach each other",
        "Look for a process that died or hung first. If none did, run it again. " + _TELL,
    ),
    "network": _Words(
        "network unreachable",
        "it could not reach another machine",
        "Compute nodes often cannot reach the internet. Fetch what it needs beforehand, on a login node.",
    ),
    "file_system": _Words("file system error", "a file system failed", "Run it again. " + _TELL),
    "crash": _Words(
        "the program crashed",
        "the program crashed",
        "Run it on a small input under a debugger (gdb or valgrind) to find the place.",
    ),
    "program_error": _Words(
        "the program reported an error",
        "the program stopped with an error",
        "Fix what that error reports. The lines around it in the log may show where it arose.",
    ),
}
_SUBJECT_COLUMNS = 200
_STEP_MEMORY = re.compile(r"StepId=\d+\.\d+ exceeded memory limit \(\d+ > (\d{1,18})\)")
EMPTY_LOG = "Its log is empty. To see which command fails, put `set -x` at the top of the script."
# By how Slurm's own reason starts, where a limit other than the job's has ended it: a phrase, and advice.
EARLY_ENDS: Final = {
    "Reservation ": ("its reservation ended", "Run it without that reservation, or ask for a longer one."),
    "Job is at or exceeds association": (
        "it reached a limit of its account",
        "Ask the cluster's administrators to raise that limit, or choose another --account.",
    ),
    "Job is at or exceeds QOS": (
        "it reached a limit of a QOS",
        "Ask the cluster's administrators to raise that limit, or choose another --qos.",
    ),
}


def finding_name(found: DecisiveLine) -> str:
    return "probably " * (not found.is_certain) + _WORDS[found.finding].name


def phrase(found: DecisiveLine, with_subject: bool = True) -> str:
    if not found.is_certain:
        return "it was killed, probably for lack of memory"
    row = _WORDS[found.finding]
    if with_subject and found.subject and row.phrase_with_subject:
        return row.phrase_with_subject.format(clip(found.subject, _SUBJECT_COLUMNS))
    return row.phrase


def advice(found: DecisiveLine, job: Job | None, with_subject: bool = True) -> list[str]:
    row = _WORDS[found.finding]
    subject = clip(found.subject, _SUBJECT_COLUMNS) if with_subject and found.subject else ""
    text = (subject and row.advice_with_subject) or row.advice
    if found.finding == "crash" and "illegal instruction" in found.text.lower():
        text = (
            "This node's CPU lacks an instruction. Compile it on that kind of node, or without -march=native."
        )
    if found.finding == "out_of_memory" and "Java heap" in found.text:
        text = "Raise Java's own limit with -Xmx, and keep it below the memory that the job asks for."
    if not found.is_certain:
        text += " But first rule out a `kill -9`, which looks the same."
    of_step = _STEP_MEMORY.search(found.text)
    if of_step and job and int(of_step[1]) * (job.nodes or 1) < (job.memory_bytes or 0):
        text = "The limit was that of a step, and not the job's. Ask for more memory on that srun line."
    if found.finding == "gpu_unavailable" and job and job.gpus == 0:
        text = "The job had no GPU. Ask for one (--gres=gpu:1), in a partition that has them."
    folder = job.work_dir if job and not subject.startswith("/") else None
    lines = [
        text.format(
            subject,
            had=f" than its {size(job.memory_bytes)}" if job and job.memory_bytes else "",
            folder=f" The job started in {folder}." if folder else "",
        )
    ]
    if job and (step := step_of(job)):
        return [in_own_terms(line, step.tool) for line in lines]
    if job and job.state == "RUNNING":
        lines.append(
            f"The job is still running. If that error stopped its work, `scancel {command_id(job)}` ends it."
        )
    if job and job.state == "COMPLETED":
        lines.append(
            "Check its results. Put `set -e` at the top of the script, so that it stops at an error."
        )
    return lines


def aftermath(job: Job, is_own_file: bool) -> str | None:
    """Why the scheduler's record does not show the failure that the log does."""
    if job.state == "COMPLETED" and not is_own_file:
        return (
            "The script ran on after that, unless the log is appended to and that line is an earlier job's."
        )
    if job.state == "COMPLETED":
        return "The script ran on after that, and Slurm goes by the exit code of its last command."
    if job.state == "TIMEOUT":
        return "It did little or nothing after that, so more time would not help."
    return None

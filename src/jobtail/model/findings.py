"""What a job's log shows. A cause, in contrast, is what the scheduler's record shows."""

from typing import Final, Literal, TypeAlias

from msgspec import Struct

Finding: TypeAlias = Literal[
    # Slurm's own lines
    "time_limit",
    "cancelled",
    "node_failure",
    "step_launch",
    # Resources
    "out_of_memory",
    "gpu_out_of_memory",
    "disk_full",
    "licence",
    # Set-up
    "missing_file",
    "permission_denied",
    "missing_package",
    "missing_library",
    "command_not_found",
    "environment",
    "bad_arguments",
    "script_error",
    # The machine
    "gpu_unavailable",
    "gpu_error",
    "communication",
    "network",
    "file_system",
    # The program
    "crash",
    "program_error",
]
SLURM_ENDINGS: Final = ("time_limit", "cancelled", "node_failure")
# The causes that say how a job ended, and leave it to the log to say why.
INEXACT_CAUSES: Final = ("exit_status", "signal", "command_not_found", "not_executable", "step_failed")


class DecisiveLine(Struct, frozen=True):
    """The line that says why a job failed. `text` and `subject` are the user's text."""

    finding: Finding
    index: int  # among the lines that were classified, from 0
    text: str  # without colours, or a progress bar's earlier drawings
    tool: str  # whose message it is, such as "Python" or "Slurm"
    subject: str | None = None  # the package, path, command or size that it names
    is_certain: bool = True  # False for a bare "Killed", which is only probably for memory
    is_echo: bool = False  # a launcher reports that something failed, and nothing says why

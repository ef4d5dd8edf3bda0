"""What Slurm's job states and exit codes mean."""

from typing import Final

# The short forms that squeue prints, and that people type.
STATE_CODES: Final = {
    "PD": "PENDING", "R": "RUNNING", "S": "SUSPENDED", "CD": "COMPLETED", "CA": "CANCELLED", "F": "FAILED",
    "TO": "TIMEOUT", "NF": "NODE_FAIL", "PR": "PREEMPTED", "BF": "BOOT_FAIL", "DL": "DEADLINE",
    "OOM": "OUT_OF_MEMORY", "OO": "OUT_OF_MEMORY", "CG": "COMPLETING", "SO": "STAGE_OUT", "CF": "CONFIGURING",
    "RS": "RESIZING", "RQ": "REQUEUED", "RF": "REQUEUE_FED", "RH": "REQUEUE_HOLD", "SE": "SPECIAL_EXIT",
    "ST": "STOPPED", "RV": "REVOKED", "RD": "RESV_DEL_HOLD", "SI": "SIGNALING",
}  # fmt: skip
SLURM_STATES: Final = frozenset({*STATE_CODES.values(), "EXPEDITING"})
# These last only moments, and a poll catches one only by chance. So they get no event.
PHASES: Final = frozenset({"COMPLETING", "STAGE_OUT", "SIGNALING", "RESIZING"})
# In a federation, a sibling cluster has taken the job. It goes on there, so this is no end.
REVOKED: Final = "REVOKED"
# The state of a job that left the queue with no end, where accounting does not know it either.
VANISHED: Final = "VANISHED"
JOB_STATES: Final = SLURM_STATES | {VANISHED}
WAITING_STATES: Final = frozenset(
    {
        "PENDING",
        "REQUEUED",
        "REQUEUE_FED",
        "REQUEUE_HOLD",
        "SPECIAL_EXIT",
        "RESV_DEL_HOLD",
        "EXPEDITING",
        REVOKED,
    }
)
UNSUCCESSFUL_ENDS: Final = frozenset(
    {"CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL", "DEADLINE", "OUT_OF_MEMORY"}
)
END_STATES: Final = UNSUCCESSFUL_ENDS | {"COMPLETED"}
ENDED_OR_VANISHED: Final = END_STATES | {VANISHED}
# Accounting's states for an attempt that Slurm may have run again.
RETRIED: Final = frozenset({"REQUEUED", "NODE_FAIL", "PREEMPTED"})
ATTEMPT_ENDS: Final = END_STATES | RETRIED
FINAL_ENDS: Final = END_STATES - RETRIED
# The cause of a submission that Slurm refused. Its state is FAILED, but nothing ran, so nothing failed.
REJECTED: Final = "rejected"
# Ends that somebody chose, or that a limit brought about, say nothing about a node.
CHOSEN_ENDS: Final = (
    *("cancelled", "cancelled_by_owner", "cancelled_by_other"),
    *("dependency_failed", "deadline", "preempted", "requeued", REJECTED),
)
NOT_NODE_FAILURES: Final = (*CHOSEN_ENDS, "time_limit", "out_of_memory")

# The compute nodes' numbering (Linux), whatever system reads the capture.
_SIGNALS: Final = (
    "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT "
    "CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS"
)
_SIGNAL_NAMES: Final = {str(number): f"SIG{name}" for number, name in enumerate(_SIGNALS.split(), 1)}


def stage(state: str) -> int:
    """How far along one attempt is: 0 waiting, 1 started, 2 ended. An unknown state counts as started."""
    return 2 if state in END_STATES else 0 if state in WAITING_STATES else 1


def waits_in_line(reason: str | None) -> bool:
    """Whether a waiting job competes for nodes now. One that is held or over a limit holds up no other."""
    return reason is None or reason.startswith(("Priority", "Resources", "None", "Nodes"))


def is_failure(state: str | None, cause: str | None) -> bool:
    """Whether a job that ended in this way counts as unsuccessful."""
    return state in UNSUCCESSFUL_ENDS and cause != REJECTED


def is_failure_on_node(state: str, cause: str | None) -> bool:
    """Whether an unsuccessful attempt that ended in this way counts against its nodes."""
    has_failed = state in ("FAILED", "NODE_FAIL", "BOOT_FAIL") or (state.startswith("REQUEUE") and cause)
    return bool(has_failed) and cause not in NOT_NODE_FAILURES


def signal_name(exit_code: str | None) -> str | None:
    """The signal in "0:15". Slurm's stand-ins, such as 125 for out of memory, are none."""
    return _SIGNAL_NAMES.get(exit_code.partition(":")[2]) if exit_code else None

"""Slurm's reasons for a waiting job, in plain words, each with what its owner can do.

Most reasons are one word. Some go on after a comma, and a few are whole sentences, which scontrol prints
with underscores and squeue with spaces. So a reason is looked up by its letters alone.
Those that name a limit of a QOS or an account are in resource_limits.py.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from jobtail.model.records import Job, Partition
from jobtail.model.resource_limits import Limit
from jobtail.words.labels import command_id
from jobtail.words.resource_limits import LIMIT_REASON, limit_reason
from jobtail.words.units import slurm_time


class Reason(NamedTuple):
    because: str  # follows "because"
    advice: str | None = None


_WAIT = "It starts by itself."
_SMALLER = "It starts when its turn comes. A job that asks for less time, memory or CPUs often starts sooner."
_ASK = "Ask the cluster's administrators, and give them the job's id."
_RELEASE = "`scontrol release {id}` lets it start."
_TRY_AGAIN = (
    "The fault may be a node's. `scontrol release {id}` lets it try again. "
    "If that fails too, check your disk quota and tell the cluster's administrators."
)
# An owner may release only a hold that Slurm files as the owner's.
_ONLY_ADMINS = "You cannot release it. Ask an administrator to, or `scancel {id}` and submit it again."
_WITHOUT_RESERVATION = "Cancel it with `scancel {id}`, and submit it with another --reservation, or none."
_NODES = "If you named nodes with --nodelist, submit it without. `jobtail nodes` shows their states."
_PARTITION = "`scontrol show partition {partition}` shows the limits."
_ACCOUNTS = "`sacctmgr show assoc where user={user}` lists what you may use."
_OWN_LIMIT = "It can start when other jobs under that limit end."

_REASONS = {
    "None": Reason("Slurm has not yet given a reason", "Ask again in a minute."),
    "Priority": Reason("other waiting jobs are ahead of it in the queue", _SMALLER),
    "Resources": Reason("the CPUs, memory or GPUs that it needs are not free yet", _SMALLER),
    "Dependency": Reason("it was told to wait for other jobs"),
    "DependencyNeverSatisfied": Reason(
        "it depends on a job that did not end the way it requires, so it can never start",
        "Cancel it with `scancel {id}`, and submit it again once the job it needs is fixed.",
    ),
    "BeginTime": Reason("its earliest start time has not come yet", _WAIT),
    "JobHeldUser": Reason("its owner, or someone acting for them, put it on hold", _RELEASE),
    "JobHeldAdmin": Reason(
        "an administrator, or Slurm itself, put it on hold", "You cannot release it. " + _ASK
    ),
    "JobHoldMaxRequeue": Reason("Slurm restarted it too many times, and has put it on hold", _ONLY_ADMINS),
    "launch failure limit exceeded requeued held": Reason(
        "Slurm failed to launch it too many times, and has put it on hold", _ONLY_ADMINS
    ),
    "job requeued in special exit state": Reason(
        "it was put back in the queue on hold, as is done after certain exit codes (SPECIAL_EXIT)",
        "Read its log, and fix what went wrong. Then " + _RELEASE,
    ),
    "JobArrayTaskLimit": Reason(
        "its array already runs as many tasks at once as it allows (the number after % in --array)",
        "`scontrol update JobId={array} ArrayTaskThrottle=N` lets N run at once.",
    ),
    "Licenses": Reason("the software licences that it asks for are not free", _WAIT),
    "Reservation": Reason(
        "the reservation (nodes set aside for a time) that it needs is not available yet",
        "`scontrol show reservation` shows when each one starts and ends.",
    ),
    "ReservationDeleted": Reason(
        "the reservation that it asked for no longer exists",
        "`scontrol release {id}` lets it start without one. Or cancel it with `scancel {id}`.",
    ),
    "ReservationInvalid": Reason(
        "it cannot use the reservation that it asked for, so Slurm has put it on hold", _WITHOUT_RESERVATION
    ),
    "ReqNodeNotAvail": Reason(
        "a node (one of the cluster's computers) that it needs is down, busy or set aside", _NODES
    ),
    "ReqNodeNotAvail, Reserved for maintenance": Reason(
        "the nodes that it needs are set aside for maintenance before its time limit would be up",
        "It starts after the maintenance. With a --time that ends before then, it may start sooner.",
    ),
    "ReqNodeNotAvail, May be reserved for other job": Reason(
        "the nodes that it needs are not available, and may be set aside for another job", _NODES
    ),
    "Nodes required for job are DOWN, DRAINED or reserved for jobs in higher priority partitions": Reason(
        "the nodes that it needs are out of service, or kept for jobs of a more urgent partition",
        "This usually passes by itself. `jobtail nodes` shows whether nodes are out of service.",
    ),
    "NodeDown": Reason("a node that it needs is down", "`jobtail nodes` shows which, and why."),
    "BadConstraints": Reason(
        "no set of nodes can give what it asks for",
        "Waiting will not help. Compare its --constraint, CPUs and memory with `sinfo -o '%P %c %m %f %G'`.",
    ),
    "Constraints": Reason("no nodes with the features that it asks for (--constraint) are free now", _WAIT),
    "PartitionDown": Reason(
        "its partition (group of nodes) {partition} is closed for now",
        "Wait until it opens, or choose another from `sinfo`.",
    ),
    "PartitionInactive": Reason(
        "its partition (group of nodes) {partition} is turned off", "Choose another from `sinfo`."
    ),
    "PartitionNodeLimit": Reason(
        "partition {partition} does not allow that number of nodes, or has too few in service",
        "Change --nodes, or choose another partition. " + _PARTITION,
    ),
    "PartitionTimeLimit": Reason(
        "it asks for more time than partition {partition} allows",
        "Waiting will not help. Lower it with `scontrol update JobId={id} TimeLimit={most}`. " + _PARTITION,
    ),
    "PartitionConfig": Reason(
        "it asks for something that partition {partition} does not have or allow",
        "Waiting will not help. Ask for less, or choose another partition. " + _PARTITION,
    ),
    "MaxMemPerLimit": Reason(
        "it asks for more memory for each CPU or node than is allowed",
        "Waiting will not help. Ask for less memory, or for more CPUs. " + _PARTITION,
    ),
    "AccountNotAllowed": Reason(
        "its account may not use partition {partition}",
        "Choose another --account or --partition. " + _ACCOUNTS,
    ),
    "InvalidAccount": Reason(
        "Slurm does not accept its account (the project that pays for it)",
        "Submit it with another --account. " + _ACCOUNTS,
    ),
    "InvalidQOS": Reason(
        "Slurm does not accept its QOS (a named set of limits)", "Submit it with another --qos. " + _ACCOUNTS
    ),
    "QOSNotAllowed": Reason(
        "its QOS (a named set of limits) is not allowed for its account or partition",
        "Submit it with another --qos. " + _ACCOUNTS,
    ),
    "QOSUsageThreshold": Reason(
        "its account has used more of its share of the cluster than its QOS allows",
        "Past use counts for less as time passes. Wait, or choose another --qos.",
    ),
    "AccountingPolicy": Reason("a limit on its account or QOS holds it back; Slurm does not say which", _ASK),
    "AssociationJobLimit": Reason("its account has reached its limit on jobs", _OWN_LIMIT),
    "AssociationResourceLimit": Reason("its account has reached a limit on some resource", _OWN_LIMIT),
    "AssociationTimeLimit": Reason("its account has reached its limit on time", "Try a shorter --time."),
    "QOSJobLimit": Reason("its QOS (a named set of limits) allows no more jobs", _OWN_LIMIT),
    "QOSResourceLimit": Reason("its QOS (a named set of limits) allows no more of some resource", _OWN_LIMIT),
    "QOSTimeLimit": Reason("its QOS (a named set of limits) allows no more time", "Try a shorter --time."),
    "Prolog": Reason("the cluster's set-up script (the prolog) is still running", "If this lasts: " + _ASK),
    "Cleaning": Reason("Slurm is still clearing up after its last attempt", _WAIT),
    "SchedDefer": Reason(
        "it asked to start at once, and this cluster never starts jobs at once",
        "Submit it without --immediate.",
    ),
    "FedJobLock": Reason("several linked clusters are agreeing on which of them will run it", _WAIT),
    "MaxPoweredUpNodes": Reason("the cluster may not power up any more nodes for now", _WAIT),
    "MpiPortsBusy": Reason("the network ports that the cluster keeps for MPI are all in use", _WAIT),
    "NvidiaImexChannels": Reason("the channels that link GPUs across nodes (IMEX) are all in use", _WAIT),
    "FrontEndDown": Reason("the machine that launches jobs is down", _ASK),
    "PowerNotAvail": Reason("starting it would take the cluster over its limit on electric power", _WAIT),
    "PowerReserved": Reason("the electric power that it needs is set aside for others", _WAIT),
    "BurstBufferResources": Reason(
        "the fast temporary storage (burst buffer) that it asks for is full", _WAIT
    ),
    "BurstBufferStageIn": Reason("its files are being copied to fast temporary storage", _WAIT),
    "BurstBufferOperation": Reason("its fast temporary storage (burst buffer) could not be set up", _ASK),
    "DeadLine": Reason(
        "it cannot finish before its --deadline", "Give a later deadline or a shorter --time."
    ),
    "SystemFailure": Reason("Slurm, a file system or the network failed", _ASK),
    "JobLaunchFailure": Reason("Slurm could not launch it", "If this lasts: " + _ASK),
    "launch failed requeued held": Reason("Slurm could not launch it, and has put it on hold", _TRY_AGAIN),
    "user env retrieval failed requeued held": Reason(
        "Slurm could not load your login settings on the node, and has put it on hold",
        "Look for something slow or broken in ~/.bashrc. Then " + _RELEASE,
    ),
    "job requeued in held state": Reason("it was put back in the queue, on hold", _RELEASE),
    # A job that is run again can still carry the reason for which its last attempt ended.
    "NonZeroExitCode": Reason("its last attempt ended with an error", "Read its log."),
    "RaisedSignal": Reason("its last attempt was stopped by a signal", "Read its log."),
    "OutOfMemory": Reason("its last attempt ran out of memory", "Read its log."),
    "TimeLimit": Reason("its last attempt ran out of time", "Read its log."),
    "InactiveLimit": Reason(
        "the srun or salloc command that started it stopped answering", "Submit it again."
    ),
}
REASON_NAMES = tuple(reason for reason in _REASONS if reason.isalpha())  # without the limits

_NAMED_RESERVATION = re.compile(r"Reservation[ _].*[ _](?:was|is)[ _](deleted|invalid)", re.DOTALL)


def _letters(reason: str) -> str:
    named = _NAMED_RESERVATION.fullmatch(reason)
    return f"reservation{named[1]}" if named else re.sub(r"[^a-z]", "", reason.lower())


_BY_LETTERS = {_letters(reason): meaning for reason, meaning in _REASONS.items()}


def is_known_reason(text: str) -> bool:
    word = reason_word(text)
    is_sentence = not text.isalpha() and _letters(text) in _BY_LETTERS
    return word in REASON_NAMES or is_sentence or bool(LIMIT_REASON.fullmatch(word.lower()))


def reason_word(reason: str | None) -> str:
    """The reason without its details: "ReqNodeNotAvail" of "ReqNodeNotAvail, UnavailableNodes:n1"."""
    return re.split(r"[,:( ]", reason or "None", maxsplit=1)[0]


def waiting_reason(job: Job, partition: Partition | None = None, limits: Sequence[Limit] = ()) -> Reason:
    """`partition` is the job's, where its settings are known."""
    word = reason_word(job.reason)
    known = _BY_LETTERS.get(_letters(job.reason or "None")) or _BY_LETTERS.get(_letters(word))
    if job.state == "SPECIAL_EXIT" and word == "JobHeldUser":  # RequeueExitHold leaves that reason
        known = _REASONS["job requeued in special exit state"]
    if known is None:
        unknown = "of a reason that jobtail has no plain words for", _ASK
        return Reason(*limit_reason(word, job, partition, limits) or unknown)
    names = {
        "id": command_id(job),
        "array": job.public_id,
        "partition": job.partition or "NAME",
        "user": job.user or "$USER",
        "most": slurm_time(partition.max_time_seconds)
        if partition and partition.max_time_seconds
        else "H:MM:SS",
    }
    return Reason(known.because.format_map(names), known.advice and known.advice.format_map(names))

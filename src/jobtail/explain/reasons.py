"""Slurm's reasons for a waiting job, in plain words, each with what its owner can do.

Most reasons are one word. Some go on after a comma, and a few are whole sentences, which scontrol prints
with underscores and squeue with spaces. So a reason is looked up by its letters alone.
"""

import re

from jobtail.explain.limits import is_limit, limit_meaning
from jobtail.explain.words import Meaning, command_id
from jobtail.model.records import Job

_WAIT = "Nothing is wrong: it starts by itself."
_SMALLER = "Nothing is wrong. A job that asks for less time, memory or CPUs often starts sooner."
_ASK = "Ask the cluster's administrators, and give them the job's id."
_RELEASE = "`scontrol release {id}` lets it start."
_MEND = (
    "The fault may be a node's. `scontrol release {id}` lets it try again. "
    "If that fails too, check your disk quota and tell the cluster's administrators."
)
_NODES = "If you named nodes with --nodelist, submit it without. `jobtail nodes` shows their states."
_PARTITION = "`scontrol show partition {partition}` shows the limits."
_ACCOUNTS = "`sacctmgr show assoc where user={user}` lists what you may use."
_OWN_LIMIT = "It can start when other jobs under that limit end."

_REASONS = {
    "None": Meaning("Slurm has not yet given a reason", "Ask again in a minute."),
    "Priority": Meaning("other waiting jobs are ahead of it in the queue", _SMALLER),
    "Resources": Meaning("the CPUs, memory or GPUs that it needs are not free yet", _SMALLER),
    "Dependency": Meaning("it was told to wait for other jobs"),
    "DependencyNeverSatisfied": Meaning(
        "it depends on a job that did not end the way it requires, so it can never start",
        "Cancel it with `scancel {id}`, and submit it again once the job it needs is mended.",
    ),
    "BeginTime": Meaning("its earliest start time has not come yet", _WAIT),
    "JobHeldUser": Meaning("its owner, or someone acting for them, put it on hold", _RELEASE),
    "JobHeldAdmin": Meaning(
        "an administrator, or Slurm itself, put it on hold", "You cannot release it. " + _ASK
    ),
    "JobHoldMaxRequeue": Meaning("Slurm restarted it too many times, and has put it on hold", _MEND),
    "JobArrayTaskLimit": Meaning(
        "its array already runs as many tasks at once as it allows (the number after % in --array)",
        "Nothing is wrong. `scontrol update JobId={array} ArrayTaskThrottle=N` lets N run at once.",
    ),
    "Licenses": Meaning("the software licences that it asks for are not free", _WAIT),
    "Reservation": Meaning(
        "the reservation (nodes set aside for a time) that it needs is not available yet",
        "`scontrol show reservation` shows when each one starts and ends.",
    ),
    "ReservationDeleted": Meaning(
        "the reservation that it asked for no longer exists",
        "Cancel it with `scancel {id}`, and submit it without that --reservation.",
    ),
    "ReservationInvalid": Meaning(
        "it cannot use the reservation that it asked for", "Check its name with `scontrol show reservation`."
    ),
    "ReqNodeNotAvail": Meaning(
        "a node (one of the cluster's computers) that it needs is down, busy or set aside", _NODES
    ),
    "ReqNodeNotAvail, Reserved for maintenance": Meaning(
        "the nodes that it needs are set aside for maintenance before its time limit would be up",
        "It starts after the maintenance. With a --time that ends before then, it may start sooner.",
    ),
    "ReqNodeNotAvail, May be reserved for other job": Meaning(
        "the nodes that it needs are not available, and may be set aside for another job", _NODES
    ),
    "Nodes required for job are DOWN, DRAINED or reserved for jobs in higher priority partitions": Meaning(
        "the nodes that it needs are out of service, or kept for jobs of a more urgent partition",
        "This usually passes by itself. `jobtail nodes` shows whether nodes are out of service.",
    ),
    "NodeDown": Meaning("a node that it needs is down", "`jobtail nodes` shows which, and why."),
    "BadConstraints": Meaning(
        "no set of nodes can give what it asks for",
        "Waiting will not help. Compare its --constraint, CPUs and memory with `sinfo -o '%P %c %m %f %G'`.",
    ),
    "Constraints": Meaning("no nodes with the features that it asks for (--constraint) are free now", _WAIT),
    "PartitionDown": Meaning(
        "its partition (group of nodes) {partition} is closed for now",
        "Wait until it opens, or choose another from `sinfo`.",
    ),
    "PartitionInactive": Meaning(
        "its partition (group of nodes) {partition} is turned off", "Choose another from `sinfo`."
    ),
    "PartitionNodeLimit": Meaning(
        "partition {partition} does not allow that number of nodes, or has too few in service",
        "Change --nodes, or choose another partition. " + _PARTITION,
    ),
    "PartitionTimeLimit": Meaning(
        "it asks for more time than partition {partition} allows",
        "Waiting will not help. Lower it with `scontrol update JobId={id} TimeLimit=H:MM:SS`. " + _PARTITION,
    ),
    "PartitionConfig": Meaning(
        "it asks for something that partition {partition} does not have or allow",
        "Waiting will not help. Ask for less, or choose another partition. " + _PARTITION,
    ),
    "MaxMemPerLimit": Meaning(
        "it asks for more memory for each CPU or node than is allowed",
        "Waiting will not help. Ask for less memory, or for more CPUs. " + _PARTITION,
    ),
    "AccountNotAllowed": Meaning(
        "its account may not use partition {partition}",
        "Choose another --account or --partition. " + _ACCOUNTS,
    ),
    "InvalidAccount": Meaning(
        "Slurm does not accept its account (the project that pays for it)",
        "Submit it with another --account. " + _ACCOUNTS,
    ),
    "InvalidQOS": Meaning(
        "Slurm does not accept its QOS (a named set of limits)", "Submit it with another --qos. " + _ACCOUNTS
    ),
    "QOSNotAllowed": Meaning(
        "its QOS (a named set of limits) is not allowed for its account or partition",
        "Submit it with another --qos. " + _ACCOUNTS,
    ),
    "QOSUsageThreshold": Meaning(
        "its account has used more of its share of the cluster than its QOS allows",
        "Past use counts for less as time passes. Wait, or choose another --qos.",
    ),
    "AccountingPolicy": Meaning(
        "a limit on its account or QOS holds it back; Slurm does not say which", _ASK
    ),
    "AssociationJobLimit": Meaning("its account has reached its limit on jobs", _OWN_LIMIT),
    "AssociationResourceLimit": Meaning("its account has reached a limit on some resource", _OWN_LIMIT),
    "AssociationTimeLimit": Meaning("its account has reached its limit on time", "Try a shorter --time."),
    "QOSJobLimit": Meaning("its QOS (a named set of limits) allows no more jobs", _OWN_LIMIT),
    "QOSResourceLimit": Meaning(
        "its QOS (a named set of limits) allows no more of some resource", _OWN_LIMIT
    ),
    "QOSTimeLimit": Meaning("its QOS (a named set of limits) allows no more time", "Try a shorter --time."),
    "Prolog": Meaning("the cluster's set-up script (the prolog) is still running", "If this lasts: " + _ASK),
    "Cleaning": Meaning("Slurm is still clearing up after its last attempt", _WAIT),
    "SchedDefer": Meaning(
        "it asked to start at once, and this cluster never starts jobs at once",
        "Submit it without --immediate.",
    ),
    "FedJobLock": Meaning("several linked clusters are agreeing on which of them will run it", _WAIT),
    "FrontEndDown": Meaning("the machine that launches jobs is down", _ASK),
    "PowerNotAvail": Meaning("starting it would take the cluster over its limit on electric power", _WAIT),
    "PowerReserved": Meaning("the electric power that it needs is set aside for others", _WAIT),
    "BurstBufferResources": Meaning(
        "the fast temporary storage (burst buffer) that it asks for is full", _WAIT
    ),
    "BurstBufferStageIn": Meaning("its files are being copied to fast temporary storage", _WAIT),
    "BurstBufferOperation": Meaning("its fast temporary storage (burst buffer) could not be set up", _ASK),
    "DeadLine": Meaning(
        "it cannot finish before its --deadline", "Give a later deadline or a shorter --time."
    ),
    "SystemFailure": Meaning("Slurm, a file system or the network failed", _ASK),
    "JobLaunchFailure": Meaning("Slurm could not launch it", _MEND),
    "launch failed requeued held": Meaning("Slurm could not launch it, and has put it on hold", _MEND),
    "user env retrieval failed requeued held": Meaning(
        "Slurm could not load your login settings on the node, and has put it on hold",
        "Look for something slow or broken in ~/.bashrc. Then " + _RELEASE,
    ),
    "job requeued in held state": Meaning("it was put back in the queue, on hold", _RELEASE),
    # A job that is run again can still carry the reason for which its last attempt ended.
    "NonZeroExitCode": Meaning("its last attempt ended with an error", "Read its log."),
    "RaisedSignal": Meaning("its last attempt was stopped by a signal", "Read its log."),
    "OutOfMemory": Meaning("its last attempt ran out of memory", "Ask for more with --mem."),
    "TimeLimit": Meaning("its last attempt ran out of time", "Ask for more with --time."),
    "InactiveLimit": Meaning(
        "the srun or salloc command that started it stopped answering", "Submit it again."
    ),
}


def _letters(reason: str) -> str:
    return re.sub(r"[^a-z]", "", reason.lower())


_BY_LETTERS = {_letters(reason): meaning for reason, meaning in _REASONS.items()}


REASON_NAMES = tuple(reason for reason in _REASONS if reason.isalpha())  # without the limits


def is_known_reason(text: str) -> bool:
    word = reason_word(text)
    return word in REASON_NAMES or is_limit(word) or (not text.isalpha() and _letters(text) in _BY_LETTERS)


def reason_word(reason: str | None) -> str:
    """The reason without its details: "ReqNodeNotAvail" of "ReqNodeNotAvail, UnavailableNodes:n1"."""
    return re.split(r"[,:( ]", reason or "None", maxsplit=1)[0]


def waiting_meaning(job: Job) -> Meaning:
    word = reason_word(job.reason)
    known = _BY_LETTERS.get(_letters(job.reason or "None")) or _BY_LETTERS.get(_letters(word))
    if known is None:
        return limit_meaning(word, job) or Meaning("of a reason that jobtail has no plain words for", _ASK)
    names = {
        "id": command_id(job),
        "array": job.array.job_id if job.array else job.job_id,
        "partition": job.partition or "NAME",
        "user": job.user or "$USER",
    }
    return Meaning(known.because.format_map(names), known.advice and known.advice.format_map(names))

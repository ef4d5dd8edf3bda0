"""Slurm's reasons for a waiting job, in plain words, each with what its owner can do.

Most reasons are one word. Some go on after a comma, and a few are whole sentences, which scontrol prints
with underscores and squeue with spaces. So a reason is looked up by its letters alone.

Over a hundred more name a limit, as QOSMaxCpuPerUserLimit does, and are worded from their parts: who sets the
limit, whether it is on a group, a maximum or a minimum, on which resource, and per what. Waiting helps with a
limit on jobs that run together, and never with one on a single job.
"""

import re
from typing import NamedTuple

from jobtail.model.records import Job, Partition
from jobtail.words.labels import command_id
from jobtail.words.units import amount, size, slurm_time, span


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

_RESOURCES = {
    "cpu": "CPUs",
    "mem": "memory",
    "memory": "memory",
    "node": "nodes",
    "gres": "GPUs or other special hardware",
    "license": "licences",
    "bb": "burst buffer space",
    "energy": "energy",
    "billing": "billing units",
    "unknown": "a resource that Slurm does not name",
    "jobs": "running jobs",
    "submitjob": "submitted jobs",
    "submitjobs": "submitted jobs",
    "wall": "run time",
    "wallduration": "run time",
}
_LIMIT = re.compile(
    rf"(?P<setter>assoc|qos)?(?P<kind>grp|max|min)(?P<resource>{'|'.join(_RESOURCES)})"
    r"(?P<time>runminutes|runmins|minutes)?(?:per(?P<per>job|node|user|account))?(?:limit|notsatisfied)?"
)


_NAMED_RESERVATION = re.compile(r"Reservation[ _].*[ _](?:was|is)[ _](deleted|invalid)", re.DOTALL)


def _letters(reason: str) -> str:
    named = _NAMED_RESERVATION.fullmatch(reason)
    return f"reservation{named[1]}" if named else re.sub(r"[^a-z]", "", reason.lower())


_BY_LETTERS = {_letters(reason): meaning for reason, meaning in _REASONS.items()}


def is_known_reason(text: str) -> bool:
    word = reason_word(text)
    is_sentence = not text.isalpha() and _letters(text) in _BY_LETTERS
    return word in REASON_NAMES or is_sentence or bool(_LIMIT.fullmatch(word.lower()))


def reason_word(reason: str | None) -> str:
    """The reason without its details: "ReqNodeNotAvail" of "ReqNodeNotAvail, UnavailableNodes:n1"."""
    return re.split(r"[,:( ]", reason or "None", maxsplit=1)[0]


def waiting_reason(job: Job, partition: Partition | None = None) -> Reason:
    """`partition` is the job's, where its settings are known."""
    word = reason_word(job.reason)
    known = _BY_LETTERS.get(_letters(job.reason or "None")) or _BY_LETTERS.get(_letters(word))
    if job.state == "SPECIAL_EXIT" and word == "JobHeldUser":  # RequeueExitHold leaves that reason
        known = _REASONS["job requeued in special exit state"]
    if known is None:
        return _limit_reason(word, job, partition) or Reason(
            "of a reason that jobtail has no plain words for", _ASK
        )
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


def _limit_reason(reason: str, job: Job, partition: Partition | None) -> Reason | None:
    parts = _LIMIT.fullmatch(reason.lower())
    if not parts:
        return None
    resource, per = _RESOURCES[parts["resource"]], parts["per"]
    account = f"account {job.account}" if job.account else "its account"
    if parts["setter"] == "assoc":
        setter, show = _association_with(parts["kind"] == "grp", account, job)
    else:
        setter, show = _qos_with(job, partition)
    asked = _asked(resource, job) if not parts["time"] else ""
    if parts["time"]:
        resource = f"{resource} multiplied by time"

    if parts["kind"] == "min":
        return Reason(
            f"it asks for too little: {setter} sets a minimum on {resource}{asked}",
            f"Waiting will not help. Cancel it and ask for more, or choose another QOS. {show}",
        )
    if per in ("job", "node"):
        return Reason(
            f"it asks for too much: {setter} limits {resource} for each {per}{asked}",
            f"Waiting will not help. Cancel it and ask for less. {show}",
        )
    if parts["time"] == "minutes" or resource == "run time":
        return Reason(
            f"{setter} has too little left of its budget of {resource}",
            f"A shorter --time may still fit. If not, ask the administrators for a bigger budget. {show}",
        )
    if parts["kind"] == "grp":
        whose = "the jobs that share the limit"
    else:
        whose = f"the jobs of {account}" if per == "account" else f"the jobs of {job.user or 'its owner'}"
    return Reason(
        f"{setter} limits {resource}, and with this one {whose} would go over{asked}",
        f"It can start when enough of those jobs end, unless it is over the limit by itself. {show}",
    )


def _association_with(is_of_group: bool, account: str, job: Job) -> tuple[str, str]:
    """Who sets an association's limit, and how to see it. A user's row inherits all but a group's limits."""
    if is_of_group:
        columns = "Account,User,GrpJobs,GrpTRES%30,GrpWall,GrpTRESMins%30,GrpTRESRunMins%30"
        return (
            f"{account} (or an account above it)",
            f"`sacctmgr show assoc tree format={columns}` shows the limits of every account.",
        )
    where = f"user={job.user or '$USER'}" + (f" account={job.account}" if job.account else "")
    return account, f"`sacctmgr show assoc where {where}` shows the limits."


def _qos_with(job: Job, partition: Partition | None) -> tuple[str, str]:
    """Slurm gives the same reason for a limit of the job's QOS, and for one of its partition's."""
    own = f"its QOS (the set of limits named {job.qos})" if job.qos else "its QOS (a set of limits)"
    if partition is None:
        name = job.partition or "NAME"
        show = f"`scontrol show partition {name}` names that QOS, and `sacctmgr show qos` has the limits."
        return f"{own}, or else its partition's,", show
    names = ",".join(dict.fromkeys(filter(None, (partition.qos, job.qos))))
    if partition.qos not in (None, job.qos):
        own = f"its partition's QOS (the set of limits named {partition.qos}), or else its own,"
    return own, f"`{f'sacctmgr show qos {names}'.strip()}` shows the limits."


def _asked(resource: str, job: Job) -> str:
    asked = {
        "CPUs": job.cpus and amount(job.cpus, "CPU"),
        "memory": job.memory_bytes and size(job.memory_bytes),
        "run time": job.time_limit_seconds and span(job.time_limit_seconds),
        "licences": job.licenses,
        _RESOURCES["gres"]: job.gpus and amount(job.gpus, "GPU"),
    }.get(resource)
    return f"; it asks for {asked}" if asked else ""

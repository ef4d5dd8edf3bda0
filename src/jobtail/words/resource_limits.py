"""The words for a limit of a QOS or an account, and for a job that waits on one.

Over a hundred of Slurm's reasons name a limit, as QOSMaxCpuPerUserLimit does, and are worded from their
parts: who sets the limit, whether it is on a group, a maximum or a minimum, on which resource, and per what.
Waiting helps with a limit on jobs that run together, and never with one that a job passes by itself.
"""

import re
from collections.abc import Sequence

from jobtail.model.records import Job, Partition
from jobtail.model.resource_limits import Limit
from jobtail.words.labels import command_id
from jobtail.words.units import amount, size, slurm_time, span

# By the word in a reason: the resource in plain words, and how its name starts in sacctmgr.
_RESOURCES = {
    "cpu": ("CPUs", "cpu"),
    "mem": ("memory", "mem"),
    "memory": ("memory", "mem"),
    "node": ("nodes", "node"),
    "gres": ("GPUs or other special hardware", "gres/"),
    "license": ("licences", "license/"),
    "bb": ("burst buffer space", "bb/"),
    "energy": ("energy", "energy"),
    "billing": ("billing units", "billing"),
    "unknown": ("a resource that Slurm does not name", "?"),
    "jobs": ("running jobs", ""),
    "submitjob": ("submitted jobs", "?"),
    "submitjobs": ("submitted jobs", "?"),
    "wall": ("run time", ""),
    "wallduration": ("run time", ""),
}
LIMIT_REASON = re.compile(
    rf"(?P<setter>assoc|qos)?(?P<kind>grp|max|min)(?P<resource>{'|'.join(_RESOURCES)})"
    r"(?P<time>runminutes|runmins|minutes)?(?:per(?P<per>job|node|user|account))?(?:limit|notsatisfied)?"
)
_TIMES = {None: "", "minutes": "Mins", "runminutes": "RunMins", "runmins": "RunMins"}
_PERS = {None: "", "job": "", "node": "PerNode", "user": "PU", "account": "PA"}
_NOUNS = {"cpu": "CPU", "node": "node", "gres/gpu": "GPU", "billing": "billing unit", "": "job"}


def setter_of(limit: Limit) -> str:
    return f"QOS {limit.setter}" if limit.is_of_qos else f"account {limit.setter}"


def figure_of(limit: Limit) -> str:
    """Such as "64 CPUs", "8 GB" or "6,000 CPU-minutes"."""
    if "Wall" in limit.column:
        return span(limit.most)
    per = "-minute" if "Mins" in limit.column else ""
    if limit.resource == "mem":
        return size(limit.most) + (per and f"{per}s")
    if limit.resource in _NOUNS:
        return amount(limit.most, _NOUNS[limit.resource] + per)
    return f"{limit.most:,}{per and ' minutes'} of {limit.resource.partition('/')[2] or limit.resource}"


def limit_reason(
    reason: str, job: Job, partition: Partition | None, limits: Sequence[Limit]
) -> tuple[str, str] | None:
    """Why the job waits, and what to do. `limits` are those known to hold for it."""
    parts = LIMIT_REASON.fullmatch(reason.lower())
    if not parts:
        return None
    resource, kind, per = _RESOURCES[parts["resource"]][0], parts["kind"], parts["per"]
    account = f"account {job.account}" if job.account else "its account"
    asked = _asked(resource, job) if not parts["time"] else ""
    if parts["time"]:
        resource = f"{resource} multiplied by time"
    named = _named(parts, limits)
    passed = [limit for limit in named if kind != "min" and _passes_alone(job, limit)]
    if len(named := passed[:1] or named) == 1:
        (limit,) = named
        setter, figure, show = setter_of(limit), figure_of(limit), ""
        if limit.is_of_qos:
            setter = f"its {setter}" if limit.setter == job.qos else f"its partition's {setter}"
        to = f" to {limit.most:,}" if resource in ("running jobs", "CPUs", "nodes") else f" to {figure}"
    else:
        limit, figure, to = None, resource, ""
        is_of_association = parts["setter"] == "assoc"
        setter, show = _association(kind, account, job) if is_of_association else _qos(job, partition)
    other = "QOS" if parts["setter"] != "assoc" else "account"

    if kind == "min":
        because = f"it asks for too little: {setter} sets a minimum {'of' if limit else 'on'} {figure}{asked}"
        advice = "Waiting will not help. Cancel it and ask for more, or choose another QOS."
    elif per in ("job", "node") or passed:
        each = f" for each {per}" if per else ""
        because = f"it asks for too much: {setter} limits {resource}{to}{each}{asked}"
        less = "Cancel it and ask for less"
        if limit and resource == "run time":
            less = (
                f"Lower it with `scontrol update JobId={command_id(job)} TimeLimit={slurm_time(limit.most)}`"
            )
        advice = f"Waiting will not help. {less}, or choose another {other}."
    elif parts["time"] == "minutes" or resource == "run time":
        because = f"{setter} has too little left of its budget of {figure}"
        advice = "A shorter --time may still fit. If not, ask the administrators for a bigger budget."
    else:
        whose = f"the jobs of {account}" if per == "account" else f"the jobs of {job.user or 'its owner'}"
        if kind == "grp" and not (limit and limit.is_of_user):
            whose = "the jobs that share the limit"
        because = f"{setter} limits {resource}{to}, and with this one {whose} would go over{asked}"
        is_within = limit and (resource == "running jobs" or _amount_asked(job, limit))
        advice = "It can start when enough of those jobs end"
        advice += "." if is_within else ", unless it is over the limit by itself."
    return because, f"{advice} {show}".strip()


def _named(parts: re.Match[str], limits: Sequence[Limit]) -> list[Limit]:
    """The limits that a reason may stand for."""
    resource, start = _RESOURCES[parts["resource"]]
    what = {"running jobs": "Jobs", "run time": "Wall"}.get(resource, "TRES")
    column = parts["kind"].title() + what + _TIMES[parts["time"]] + _PERS[parts["per"]]
    return [
        limit
        for limit in limits
        if limit.is_of_qos == (parts["setter"] != "assoc") and limit.column == column
        if limit.resource.startswith(start)
    ]


def _amount_asked(job: Job, limit: Limit) -> int | None:
    if limit.column not in ("GrpTRES", "MaxTRES", "MaxTRESPU", "MaxTRESPA"):
        return None
    asked = {"cpu": job.cpus, "mem": job.memory_bytes, "node": job.nodes, "gres/gpu": job.gpus}
    return asked.get(limit.resource)


def _passes_alone(job: Job, limit: Limit) -> bool:
    """A limit of 0 is how a site closes a QOS or an account."""
    return not limit.most or (_amount_asked(job, limit) or 0) > limit.most


def _association(kind: str, account: str, job: Job) -> tuple[str, str]:
    """Who may have set a limit, and how to see it. A user's association inherits all but a group's limits."""
    if kind == "grp":
        columns = "Account,User,GrpJobs,GrpTRES%30,GrpWall,GrpTRESMins%30,GrpTRESRunMins%30"
        return (
            f"{account} (or an account above it)",
            f"`sacctmgr show assoc tree format={columns}` shows the limits of every account.",
        )
    where = f"user={job.user or '$USER'}" + (f" account={job.account}" if job.account else "")
    return account, f"`sacctmgr show assoc where {where}` shows the limits."


def _qos(job: Job, partition: Partition | None) -> tuple[str, str]:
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

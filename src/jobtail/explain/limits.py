"""The reasons that name a limit, such as QOSMaxCpuPerUserLimit.

There are over a hundred, all built from the same parts: who sets the limit, whether it is on a group, a
maximum or a minimum, on which resource, and per what. What matters to the job's owner is whether waiting
helps. It does for a limit on jobs that run together, and never for one on a single job.
"""

import re

from jobtail.explain.words import Meaning, amount, size, span
from jobtail.model.records import Job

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


def is_limit(reason: str) -> bool:
    return _LIMIT.fullmatch(reason.lower()) is not None


def limit_meaning(reason: str, job: Job) -> Meaning | None:
    parts = _LIMIT.fullmatch(reason.lower())
    if not parts:
        return None
    resource, per = _RESOURCES[parts["resource"]], parts["per"]
    account = f"account {job.account}" if job.account else "its account"
    if parts["setter"] == "assoc":
        setter, show = account, f"`sacctmgr show assoc where user={job.user or '$USER'}` shows the limits."
    else:
        setter = f"its QOS (the set of limits named {job.qos})" if job.qos else "its QOS (a set of limits)"
        show = "`sacctmgr show qos` shows the limits."
    asked = _asked(resource, job) if not parts["time"] else ""
    if parts["time"]:
        resource = f"{resource} multiplied by time"

    if parts["kind"] == "min":
        return Meaning(
            f"it asks for too little: {setter} sets a minimum on {resource}{asked}",
            f"Waiting will not help. Cancel it and ask for more, or choose another QOS. {show}",
        )
    if per in ("job", "node"):
        return Meaning(
            f"it asks for too much: {setter} limits {resource} for each {per}{asked}",
            f"Waiting will not help. Cancel it and ask for less. {show}",
        )
    if parts["time"] == "minutes" or resource == "run time":
        return Meaning(
            f"{setter} has too little left of its budget of {resource}",
            f"A shorter --time may still fit. If not, ask the administrators for a bigger budget. {show}",
        )
    if parts["kind"] == "grp":
        whose = "the jobs that share the limit"
    else:
        whose = f"the jobs of {account}" if per == "account" else f"the jobs of {job.user or 'its owner'}"
    return Meaning(
        f"{setter} limits {resource}, and with this one {whose} would go over{asked}",
        f"It can start when enough of those jobs end, unless it is over the limit by itself. {show}",
    )


def _asked(resource: str, job: Job) -> str:
    asked = {
        "CPUs": job.cpus and amount(job.cpus, "CPU"),
        "memory": job.memory_bytes and size(job.memory_bytes),
        "run time": job.time_limit_seconds and span(job.time_limit_seconds),
        "licences": job.licenses,
        _RESOURCES["gres"]: job.gpus and amount(job.gpus, "GPU"),
    }.get(resource)
    return f"; it asks for {asked}" if asked else ""

"""One `scontrol show job` record, however it was pasted, and the usage lines that some sites put above it."""

import re

from msgspec import structs

from jobtail.formats.items import ForgedError
from jobtail.formats.slurm import values
from jobtail.formats.zones import Zone
from jobtail.model.limits import LARGEST_NUMBER
from jobtail.model.records import Job, Usage

# Fields whose value is the rest of the line, and a user's own.
FREE_TEXT = (
    "Command=",
    "SubmitLine=",
    "WorkDir=",
    "Comment=",
    "AdminComment=",
    "SystemComment=",
    "Extra=",
    "StdErr=",
    "StdIn=",
    "StdOut=",
    "MailUser=",
    "BurstBuffer=",
    "Container=",
    "CrontabSpec=",
    "BatchScript=",
)
_MEMORY_KEYS = {"MemPerTres": "gpu", "MinMemoryCPU": "cpu", "MinMemoryNode": "node"}
_ONLY_ONCE = frozenset({"UserId", "JobState", "ExitCode", "Restarts", "SubmitTime", "Partition"})
_LINE_STARTS = ("UserId=", "JobState=", "RunTime=", "Partition=", "NumNodes=", "Command=", "WorkDir=")
_NAME_KEY = re.compile(r"\s(?:Job)?Name=")
_NAME_END = re.compile(r"\s(?:HetJobIdSet=\d|PackJobIdSet=\d|UserId=[^\s(]+(?:\([^()]{0,200}\))?\s+GroupId=)")
_ANY_FIXED_KEY = re.compile(r"\s(?:UserId|JobState)=")
_SLUID = re.compile(r"SLUID=s\w{13}$")
_FIRST_FREE_TEXT = re.compile(r"\s(?:Command|WorkDir|Comment|StdErr|StdOut)=")
_NEXT_KEY = re.compile(r"\s(?:Power|Switches|SegmentSize|Burst\w+|Gres\w+|OOMKillStep|\w{0,12}Per\w{1,12}"
                       r"|Tres\w+|Mail\w+|Container\w*|SELinuxContext|ResvPorts|Kill\w+|Spread\w+"
                       r"|Consolidate\w+|Expedited\w+|\w{0,6}Comment|WorkDir|Std\w+)[=:]")  # fmt: skip
_AFTER_REASON = re.compile(r"\s[A-Z][\w:/]{0,40}=")
# Under a site's own SLURM_TIME_FORMAT, a time may hold spaces.
_SPACED_TIME = re.compile(
    r"(?<!\S)((?:Submit|Eligible|Start|End|Suspend)Time)=([^\s=]++(?: {1,2}[^\s=]++(?!=)){1,5})"
)
_SUBMIT_TIME = re.compile(r"\sSubmitTime=([^\s=]++(?: {1,2}[^\s=]++(?!=)){0,5})")
_KEY_LINE = re.compile(r"[A-Z][\w:/]{0,40}=|NtasksPerTRES:")


def is_key_line(line: str) -> bool:
    return _KEY_LINE.match(line) is not None


def tidy_name(text: str) -> str:
    """25.11 prints the SLUID straight after the name."""
    name = text.rstrip()
    return _SLUID.sub("", name).rstrip() if "SLUID=" in name else name


def parse_job(text: str, zone: Zone, now: int | None) -> Job:
    """Read a record that starts at "JobId=". `now` is the snapshot's time, if known."""
    head, *lines = (line.strip() for line in text.split("\n"))
    name_key = _NAME_KEY.search(head)
    name = None
    if name_key:
        head, name = head[: name_key.start()], head[name_key.end() :]
        if " Contiguous=" in name or _is_wrapped(name, lines):
            name, lines = _unfold(name, lines)
        while lines and lines[0] and not is_key_line(lines[0]):
            name += "\n" + lines.pop(0)
    fields = _fields([head, *lines])
    if not fields["JobId"].isdecimal() or len(fields["JobId"]) > 12:
        raise ValueError(f"{fields['JobId'][:40]!r} is not a job id")
    if "JobState" not in fields:
        raise ValueError(f"job {fields['JobId']} has no JobState")
    return _job(fields, name and tidy_name(name), zone, now)


def unread_time(text: str) -> str | None:
    """For a record whose SubmitTime came out as unknown: its text, if it has one."""
    match = _SUBMIT_TIME.search(text)
    return match[1] if match and values.is_unread_time(match[1]) else None


def _is_wrapped(name: str, lines: list[str]) -> bool:
    """Whether it is a one-line record that was wrapped. Then the usual keys do not start lines."""
    missing = [key for key in _LINE_STARTS if not any(line.startswith(key) for line in lines)]
    if "JobState=" in missing or ("UserId=" in missing and " UserId=" in name):
        return True
    return any(f" {key}" in line for key in missing for line in lines)


def _unfold(rest: str, lines: list[str]) -> tuple[str, list[str]]:
    """Split a one-line record, from its name on, into the name and the lines of the long form."""
    rest = "\n".join([rest, *lines])
    name_end = _NAME_END.search(rest) or _ANY_FIXED_KEY.search(rest)
    if not name_end:
        return rest, []
    name, fixed = rest[: name_end.start()], rest[name_end.start() :]
    free = _FIRST_FREE_TEXT.search(fixed)
    if not free:
        return name, [fixed.strip()]
    fixed, tail = fixed[: free.start()], fixed[free.start() :]
    # A terminal or a mail program may have broken the line at any space.
    unfolded, tail = [" ".join(fixed.split("\n")).strip()], tail.replace("\n", " \n ")
    for key in ("WorkDir=", "Comment=", "StdErr=", "StdOut="):
        _, found, last = tail.rpartition(f" {key}")
        if found:
            end = _NEXT_KEY.search(last)
            unfolded.append(key + (last[: end.start()] if end else last).partition("\n")[0].strip())
    return name, unfolded + [word for word in last.split() if word.startswith(("TresPer", "MemPerTres"))]


def _fields(lines: list[str]) -> dict[str, str]:
    fields: dict[str, str] = {}
    for line in lines:
        if line.startswith(FREE_TEXT):
            key, _, value = line.partition("=")
            fields[key] = value
            continue
        for word in line.split():
            key, equals, value = word.partition("=")
            if key in fields and key in _ONLY_ONCE and equals:
                raise ForgedError(f"job {fields.get('JobId', '?')[:20]} has {key} twice")
            if equals:
                fields.setdefault(key, value)
        if "Time=" in line:
            for key, value in _SPACED_TIME.findall(line):
                if fields.get(key) == value.partition(" ")[0] and values.is_unread_time(fields[key]):
                    fields[key] = value
        # Old versions leave the spaces in a reason.
        if "JobState=" in line and " Reason=" in line:
            reason, closed, _ = line.partition(" Reason=")[2].partition(" Dependency=")
            end = _AFTER_REASON.search(reason) if not closed else None
            fields["Reason"] = reason[: end.start() if end else None].partition(" FailedNode=")[0].strip()
    return fields


def _job(fields: dict[str, str], name: str | None, zone: Zone, now: int | None) -> Job:
    get = fields.get
    cpus, nodes = values.count(get("NumCPUs") or get("NumProcs")), values.count(get("NumNodes"))
    _, gpus, memory, _ = values.tres(get("AllocTRES") or get("TRES"))
    _, wanted_gpus, wanted_memory, _ = values.tres(get("ReqTRES"))
    gpus = wanted_gpus if gpus is None else gpus
    if gpus is None:
        gpus = values.gres_gpus(get("JOB_GRES")) or values.requested_gpus(
            *(get("TresPerJob"), get("TresPerNode") or get("Gres"), nodes),
            *(get("TresPerTask"), values.count(get("NumTasks"))),
            *(get("TresPerSocket"), values.count(get("Socks/Node"))),
        )
        gpus = gpus or (0 if "Contiguous" in fields else None)
    array = None
    if "ArrayJobId" in fields and get("ArrayTaskId"):
        array = values.array_part(fields["ArrayJobId"], fields["ArrayTaskId"], "ArrayTaskThrottle" in fields)
    stdout, stderr = get("StdOut") or None, get("StdErr") or None
    job = Job(
        job_id=fields["JobId"],
        state=values.state(fields["JobState"]),
        name=name,
        user=values.optional(get("UserId", "").partition("(")[0]),
        account=values.optional(get("Account")),
        partition=values.optional(get("Partition")),
        reason=values.optional(get("Reason")),
        exit_code=values.exit_code(get("ExitCode")) if ":" in get("ExitCode", "") else None,
        restarts=values.small_count(get("Restarts")),
        cpus=cpus,
        gpus=gpus,
        memory_bytes=memory or wanted_memory or _minimum_memory(fields, cpus, nodes),
        time_limit_seconds=values.duration(get("TimeLimit")),
        run_time_seconds=values.duration(get("RunTime")),
        submit_time=values.instant(get("SubmitTime", ""), zone, now),
        eligible_time=values.instant(get("EligibleTime", ""), zone, now),
        start_time=values.instant(get("StartTime", ""), zone, now),
        end_time=values.instant(get("EndTime", ""), zone, now),
        suspend_time=values.instant(get("SuspendTime", ""), zone, now),
        node_list=values.optional(get("NodeList")),
        array=array,
        het_job_id=get("HetJobId") or get("PackJobId"),
        stdout_path=stdout,
        qos=values.optional(get("QOS")),
        dependency=values.optional(get("Dependency")),
        licenses=values.optional(get("Licenses")),
        work_dir=values.path(get("WorkDir")),
        stderr_path=stdout if stderr == stdout else stderr,
        derived_exit_code=values.exit_code(get("DerivedExitCode")),
        is_cron=get("CronJob") == "Yes",
        is_interactive=get("BatchFlag") == "0" or None,
        comment=values.path(get("Comment")),
        nodes=nodes,
        memory_is_per=next((per for key, per in _MEMORY_KEYS.items() if key in fields), None),
        array_throttle=values.count(get("ArrayTaskThrottle")) or values.throttle(get("ArrayTaskId")),
    )
    job.captured_at = now or own_clock(job, values.count(get("SecsPreSuspend")) or 0)
    return job


def _minimum_memory(fields: dict[str, str], cpus: int | None, nodes: int | None) -> int | None:
    for key, times in (("MinMemoryNode", nodes), ("MinMemoryCPU", cpus)):
        if (each := values.size(fields.get(key))) and times:
            return min(each * times, LARGEST_NUMBER)
    return None


def own_clock(job: Job, seconds_before_suspension: int) -> int | None:
    """When a running job's record was printed: scontrol works RunTime out from its own clock."""
    if job.state not in ("RUNNING", "STOPPED") or job.start_time is None or job.run_time_seconds is None:
        return None
    if job.suspend_time:
        return max(job.suspend_time + job.run_time_seconds - seconds_before_suspension, job.start_time)
    return job.start_time + job.run_time_seconds


_USAGE_FIELDS = {
    "MaxRAM": "max_rss_bytes",
    "MaxRSS": "max_rss_bytes",
    "MaxVMSize": "max_vm_bytes",
    "AveCPUFreq": "cpu_frequency_hertz",
    "AveDiskRead": "disk_read_bytes",
    "AveDiskWrite": "disk_written_bytes",
}
_FREQUENCY = re.compile(r"(\d{1,12}(?:\.\d+)?)([KMG]?)")
_HERTZ = {"": 1e3, "K": 1e6, "M": 1e9, "G": 1e12}  # sstat counts in kHz


def add_usage_line(usage: Usage | None, line: str) -> Usage | None:
    """The block with this line in it, or None if the line is no part of one."""
    key, equals, text = line.partition("=")
    if not equals or key not in _USAGE_FIELDS:
        return None
    amount = values.amount(text)
    if key == "AveCPUFreq":
        match = _FREQUENCY.fullmatch(text)
        amount = min(round(float(match[1]) * _HERTZ[match[2]]), LARGEST_NUMBER) if match else None
    if not key.startswith("AveDisk"):
        amount = amount or None  # zero means not measured
    return structs.replace(usage or Usage(), **{_USAGE_FIELDS[key]: amount})

"""Says what a file that cannot be read seems to be, and what to capture instead."""

import re

HEAD_BYTES = 8192

_WITH_HEADER = "capture it with its header line"
_JOBS = "capture `squeue`, `sacct` or `scontrol show job`"
_STATUS = "capture `work_queue_status -l` or `vine_status -l`, or name the manager's transaction log"
_NO_OTHERS = "jobtail follows Slurm and Work Queue only"
_STATE = r"(?:PENDING|RUNNING|COMPLETED|FAILED|CANCELLED|TIMEOUT|OUT_OF_ME)"
# The first pattern that any line matches decides.
_GUESSES = tuple(
    (re.compile(pattern, re.MULTILINE), what, advice)
    for pattern, what, advice in (
        (r"\A%YAML|^meta:\n +(?:plugin|command):", "Slurm's YAML", "capture with --json instead"),
        (
            r"\bJobState=[A-Z]",
            "a job's record with other text before its lines, or with no first line",
            "start the record's first line with JobId=",
        ),
        (r"^REASON +NODELIST", "sinfo's reasons with no state or time", "add %T to -o"),
        (r"^CPU Efficiency: ", "a part of seff's report", "capture it from its Job ID line on"),
        (r"^ *STEPID\b|^StepId=\d", "a list of job steps", _JOBS),
        (r"^ *JOBID .*\bPRIORITY +(?:SITE|AGE|FAIRSHARE)", "sprio's table", _JOBS),
        (r"^JOBID +USER +STAT +QUEUE", "LSF's bjobs table", _NO_OTHERS),
        (r"(?i)^job[- ]id +(?:name +user|prior|username)", "qstat's table", _NO_OTHERS),
        (r"^ *ID +OWNER +SUBMITTED|^-- Schedd: ", "HTCondor's queue", _NO_OTHERS),
        (
            r"^(?!.*\bST(?:ATE)?\b).{0,200}\bJOBID\b",
            "squeue's table with no state",
            "add %T to -o, or State to -O",
        ),
        (
            r"^ *JobID[ |]+MaxVMSize",
            "sstat's table",
            "capture `sacct`, which has the same figures for ended jobs",
        ),
        (r"^(?!.*\bState\b).{0,200}\bJobID\b", "sacct's table with no state", "add State to --format"),
        (r"^.{0,200}\bJobName\b.{0,200}\bState\b", "sacct's table with no job ids", "add JobID to --format"),
        (
            r"^[ A-Z_]{0,200}\bNODELIST\(REASON\)",
            "squeue's table with no job ids",
            "add %i to -o, or JobArrayID to -O",
        ),
        (r"NODES\(A/I", "sinfo's summary, which has no node's own state", "capture `sinfo` or `sinfo -N -l`"),
        (r"^PARTITION\b.*\bAVAIL\b", "sinfo's table with no nodes or no state", "add %N and %T to -o"),
        (r"^ *\d\S*+ .{0,100} (?:PD|R|CG) +[\d:-]+ +\d+ ", "squeue's table with no header", "leave out -h"),
        (rf"^ *\d[\w.+\[\],%-]*+[ |].{{0,200}}\b{_STATE}", "the rows of sacct or squeue", _WITH_HEADER),
        (
            r"^\S++ +(?:up|down) .{0,60} (?:idle|alloc|mix|drain)",
            "sinfo's table with no header",
            "leave out -h",
        ),
        (r"^ *Account[ |]+User[ |]+RawShares", "sshare's table", "set `shares = true` on a Slurm source"),
        (r"^PartitionName=", "a list of partitions", "capture `scontrol show node`, or `sinfo`"),
        (r"^ReservationName=", "a list of reservations", "set `reservations = true` on a Slurm source"),
        (r"^LicenseName=", "a list of licences", "set `licenses = true` on a Slurm source"),
        (r"^Configuration data as of|^(?:SlurmctldHost|ClusterName)=", "Slurm's configuration", _JOBS),
        (
            r"^(?:Cluster|Top \d+ Users|Job Sizes)\b.*\d{4}-\d\d-\d\dT",
            "a report of sreport's",
            "capture `sacct`",
        ),
        (r"^\[\d{4}-\d\d-\d\dT[\d:.]+\] ", "a log of one of Slurm's daemons", _JOBS),
        (r"^#SBATCH ", "a batch script", _JOBS),
        (r"^(?:slurmstepd|srun): |^Submitted batch job \d", "a job's own output", "capture `sacct -j ID`"),
        (
            r"^(?:slurm_load_\w+|squeue|scontrol|sacct|sinfo):? (?:error|fatal)",
            "only Slurm's error messages",
            "check that the command works where it is captured",
        ),
        (
            r"(?:squeue|scontrol|sacct|sinfo): (?:command )?not found",
            "only a shell's error messages",
            "put Slurm's commands on the PATH of the loop that captures them",
        ),
        (r"^\d{4}/\d\d/\d\d [\d:.]+ \w+\[\d+\] ", "a CCTools debug log", _STATUS),
        (r"MAQAO|ONE ?View", "another page of a MAQAO report", "save its topology.html"),
        (r"^# (?:HELP|TYPE) \w", "a page of Prometheus metrics", _JOBS),
        (
            r"(?i)<!doctype html|<html",
            "a web page that holds none of the known forms",
            "save the page that shows the job, the manager or MAQAO's topology",
        ),
        (
            r'\A\s*(?:\{\s*["}]|\[\s*[\[\]{"\d])',
            "JSON, but not Slurm's or a catalog's",
            "capture `squeue --json`, `sacct --json` or /query.json",
        ),
    )
)
_EXPECTED = (
    "expected the output of squeue, sacct, sinfo, scontrol or seff, "
    "Work Queue or TaskVine status, a transaction, performance or factory log, or a MAQAO topology page"
)


def what_it_seems(head: bytes) -> str:
    text = head.decode(errors="replace").lstrip("\ufeff")
    guesses = (f"it seems to be {what}; {advice}" for found, what, advice in _GUESSES if found.search(text))
    return next(guesses, _EXPECTED)


SNIFFED_BYTES = 1024


def why_not_text(head: bytes) -> str | None:
    if head.startswith(b"\x1f\x8b"):
        return "it is compressed; `jobtail replay` reads such a file if its name ends in .gz"
    if head.startswith((b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh91AY&SY")):
        return "it is compressed with xz, zstd or bzip2; unpack it first"
    # Copy-and-truncate, or a crash, leaves a run of NULs in text.
    if len(re.findall(rb"\0+", head[:SNIFFED_BYTES])) > 2:
        return "it is binary, or text saved as UTF-16; a capture must be UTF-8"
    return None

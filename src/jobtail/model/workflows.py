"""The run and the step that a workflow tool's job belongs to, from what the tool tells Slurm.

Snakemake names every job after the run's id, and puts the rule in the comment and in the log's path. Nextflow
and submitit tell Slurm of no run, so the folder that holds its logs stands for it.
"""

import posixpath
import re
from typing import Literal, NamedTuple, TypeAlias

from jobtail.model.records import Job

Tool: TypeAlias = Literal["Snakemake", "Nextflow", "submitit"]

_RUN_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}$")
_RUN_ID_LENGTH = 36
_RULE_IN_COMMENT = re.compile(r"(?:rule|group)_(.+?)(?:_wildcards_|$)")
_RULE_IN_PATH = re.compile(r"/(?:rule|group)_([^/]+)/")
_TASK_FOLDER = re.compile(r"/[0-9a-f]{2}/[0-9a-f]{30}(?:/\.command\.log)?$")
_PROCESS = re.compile(r"nf-(.+?)(?:_\(.*)?$")  # "nf-ALIGN_(sample_1)"
_SUBMITIT_FILE = re.compile(r"(?:%j|%A_%a|\d{1,12}(?:_\d{1,12})?)_0_log\.out|\.submission_file_\w+\.sh")


class WorkflowStep(NamedTuple):
    tool: Tool
    run: str
    name: str


def step_of(job: Job) -> WorkflowStep | None:
    name, path = job.name or "", job.stdout_path or job.script_path or ""
    if len(name) >= _RUN_ID_LENGTH and _RUN_ID.search(name):
        rule = _RULE_IN_COMMENT.match(job.comment or "") or _RULE_IN_PATH.search(path)
        return WorkflowStep("Snakemake", name, rule[1]) if rule else None
    if name.startswith("nf-") and (process := _PROCESS.match(name)):
        for place in (path, job.work_dir or ""):
            if task_folder := _TASK_FOLDER.search(place):
                return WorkflowStep("Nextflow", place[: task_folder.start()], process[1])
    if path.endswith(("_log.out", ".sh")) and _SUBMITIT_FILE.fullmatch(posixpath.basename(path)):
        return WorkflowStep("submitit", _shared_folder(job, posixpath.dirname(path)), name)
    return None


def _shared_folder(job: Job, folder: str) -> str:
    """The part of the folder that is above any directory named after the job."""
    own = re.compile(rf"%[jA]|(?<!\d){re.escape(job.public_id)}(?:_\d+)?$")
    parts = folder.split("/")
    return "/".join(parts[: next((at for at, part in enumerate(parts) if own.search(part)), len(parts))])

"""The job queue as a live squeue prints it, read so that no user's text can pose as a record.

Each poll makes Slurm print a secret that no job can have been written to hold. The readers take a
reply chunk by chunk, and read only the records that have changed.

In a federation each asks for its own cluster's jobs alone. Slurm leaves a sibling that does not answer out of
a merged list with no word, and that sibling's jobs would seem to have left.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from sys import intern
from typing import Protocol

from jobtail.formats.items import Problem, Sighting
from jobtail.formats.slurm import values
from jobtail.formats.slurm.values import duration, epoch, optional, path, shared, split_quickly
from jobtail.model.errors import SourceError
from jobtail.model.limits import LIVE_RECORD_BYTES, MIB
from jobtail.model.records import Job

# Takes fingerprints; gives the positions of those that need reading.
ChangeFilter = Callable[[list[int]], list[int]]


_JOINED_REASONS = re.compile(",[A-Z]")  # a comma within one reason is followed by a space, or by a node


class QueueReader(Protocol):
    program: str
    arguments: list[str]
    environment: dict[str, str]
    unmarked: int  # how many records have lacked the secret

    def feed(self, chunk: bytes) -> Iterator[Sighting | Problem]: ...

    def finish(self) -> Iterator[Sighting | Problem]: ...


def bounded(rest: bytes) -> bytes:
    if len(rest) > LIVE_RECORD_BYTES:
        raise SourceError(f"the reply has a record over {LIVE_RECORD_BYTES // MIB} MiB")
    return rest


def has_joined_reasons(row: Job) -> bool:
    """squeue folds waiting tasks into their array's row, and joins their reasons: "Priority,JobHeldUser"."""
    return row.state == "PENDING" and bool(_JOINED_REASONS.search(row.reason or ""))


# The secret ends each row. Within a row a fixed separator will do, as the user's own text comes last.
# Fields that many jobs share are joined in groups, and each group is read once for all of them.
# Each column costs squeue as much as the next, about 2% of a poll.
_SEPARATOR, _JOINER, _BEFORE_COMMENT = "@%", "@+", "@%comment@%"
_GROUPS = (
    "JobID JobArrayID SubmitTime EligibleTime StartTime EndTime NodeList UserName "
    "Partition TimeLimit tres-alloc,tres-per-job,tres-per-node,MinMemory,mem-per-tres "
    "State,exit_code,DerivedEC,RestartCnt,Reason "
    "AllocSID,BatchFlag,QOS,Dependency,Licenses Account WorkDir,StdOut,StdErr"
)
# A scrontab job is submitted from no session. Before 25.05, squeue has no other mark for it.
_NO_SESSION = ("-2", "4294967294")
_GROUP_COUNT = _GROUPS.count(" ") + 1


@lru_cache(maxsize=4096)
def _resources(group: str) -> tuple[int | None, int, int | None, int | None, str | None]:
    """CPUs, GPUs, memory, nodes, and for what the memory was asked."""
    resources, per_job, per_node, least_memory, per_gpu = group.split(_JOINER)
    cpus, gpus, memory, nodes = values.tres(resources)
    gpus = values.requested_gpus(per_job, per_node, nodes) if gpus is None else gpus
    if optional(per_gpu):
        return cpus, gpus, memory, nodes, "gpu"
    # squeue does not say whether MinMemory is for a CPU or a node, but the total may show it.
    if (each := values.size(least_memory)) and memory and cpus and nodes and cpus > nodes:
        return cpus, gpus, memory, nodes, "cpu" if each * nodes < memory * 0.99 else "node"
    return cpus, gpus, memory, nodes, None


@lru_cache(maxsize=1024)
def _standing(group: str) -> tuple[str, str | None, str | None, str | None, int | None]:
    """State, reason, exit code, derived exit code and restarts."""
    state, code, derived_code, restarts, reason = group.split(_JOINER, 4)
    codes = values.exit_code(code), values.exit_code(derived_code)
    return values.state(state), optional(reason.replace(" ", "_")), *codes, values.small_count(restarts)


@lru_cache(maxsize=1024)
def _terms(group: str) -> tuple[bool, bool, str | None, str | None, str | None]:
    """Whether scrontab submitted the job, and whether it is interactive; its QOS, dependency and licences."""
    session, batch_flag, qos, dependency, licenses = group.split(_JOINER, 4)
    return session in _NO_SESSION, batch_flag == "0", optional(qos), path(dependency), optional(licenses)


@lru_cache(maxsize=1024)
def _paths(group: str) -> tuple[str | None, str | None, str | None]:
    """The working folder, standard output and standard error. A separator in the account cuts them short."""
    work_dir, _, files = group.partition(_JOINER)
    stdout, _, stderr = files.partition(_JOINER)
    return path(work_dir), path(stdout), path(stderr) or path(stdout)


class SqueueReader:
    program = "squeue"
    unmarked = 0

    def __init__(self, secret: str, changed: ChangeFilter, now: int, users: frozenset[str]) -> None:
        fields = [f"{group.replace(',', f':{_JOINER},')}:{_SEPARATOR}" for group in _GROUPS.split()]
        # What moves at every poll stands apart, between two secrets, and is left out of the fingerprint.
        layout = ",".join([*fields, f"Name:{_BEFORE_COMMENT}", f"Comment:@{secret}", f"TimeUsed:@{secret}"])
        # By default it sorts three times. In order of id, the store's writes are in order too.
        self.arguments = ["--all", "--noheader", "--states=all", "--sort=i"]
        if users:
            self.arguments.append(f"--user={','.join(sorted(users))}")
        # Not an argument, as anyone on the node can read those.
        self.environment = {"SQUEUE_FORMAT2": layout, "SLURM_TIME_FORMAT": "%s", "SQUEUE_LOCAL": "1"}
        self.environment["SQUEUE_ARRAY_UNIQUE"] = "1"  # do not fold tasks; Slurm 23.02 and later ignore it
        self._secret = f"@{secret}".encode()
        self._changed, self._now = changed, now
        self._rest = b"\n"

    def feed(self, chunk: bytes) -> Iterator[Sighting | Problem]:
        pieces = split_quickly(self._rest + chunk, self._secret)
        whole = (len(pieces) - 1) // 2 * 2
        self._rest = bounded(self._secret.join(pieces[whole:]))
        prints = list(map(hash, pieces[:whole:2]))
        for index in self._changed(prints):
            try:
                job = self._job(pieces[2 * index], pieces[2 * index + 1])
            except ValueError as error:
                yield Problem.of(error)
            else:
                yield Sighting(job, self._now, True, prints[index])

    def finish(self) -> Iterator[Sighting | Problem]:
        if self._rest.strip():
            raise SourceError("squeue's reply was cut short, or is not in the format that was asked for")
        return iter(())

    def _job(self, row: bytes, used: bytes) -> Job:
        (
            job_id, spelt_id, submitted, eligible, started, ended, node_list, user,
            partition, limit, resources, standing, terms, account, paths, texts,
        ) = row.decode(errors="replace").split(_SEPARATOR, _GROUP_COUNT)  # fmt: skip
        job_id = job_id.rpartition("\n")[2]
        if not job_id.isdecimal():
            raise ValueError(f"{job_id[:40]!r} is not a job id")
        state, reason, code, derived_code, restarts = _standing(standing)
        is_cron, is_interactive, qos, dependency, licenses = _terms(terms)
        cpus, gpus, memory, nodes, memory_is_per = _resources(resources)
        array_id, is_task, tasks = spelt_id.partition("_")
        if tasks.startswith("["):  # squeue cuts a long list short if SLURM_BITSTR_LEN does not reach it
            tasks = tasks[1:-1] if tasks.endswith("]") else f"{tasks[1:]}..."
        het_id, is_component, _ = spelt_id.partition("+")
        name, _, comment = texts.partition(_BEFORE_COMMENT)
        submit_time = epoch(submitted)
        # Old versions spell out the default file, and give a task that of a plain job.
        default = "/slurm-%A_%a.out" if is_task else "/slurm-%j.out"
        work_dir, stdout, stderr = _paths(paths.replace(f"/slurm-{job_id}.out", default))
        return Job(
            job_id=job_id,
            state=state,
            name=shared(name.rstrip()),
            user=intern(user),
            account=optional(account),
            partition=optional(partition),
            reason=reason,
            exit_code=code,
            restarts=restarts,
            cpus=cpus,
            gpus=gpus,
            memory_bytes=memory,
            time_limit_seconds=duration(limit),
            run_time_seconds=duration(used.decode(errors="replace")),
            submit_time=submit_time,
            eligible_time=submit_time if eligible == submitted else epoch(eligible),
            start_time=epoch(started),
            end_time=epoch(ended),
            node_list=optional(node_list),
            array=values.array_part(array_id, tasks) if is_task else None,
            het_job_id=het_id if is_component else None,
            stdout_path=stdout,
            captured_at=self._now,
            qos=qos,
            dependency=dependency,
            licenses=licenses,
            work_dir=work_dir,
            stderr_path=stderr,
            derived_exit_code=derived_code,
            is_cron=is_cron,
            nodes=nodes,
            memory_is_per=memory_is_per,
            array_throttle=values.throttle(tasks) if is_task else None,
            is_interactive=is_interactive or None,
            comment=path(comment.rstrip()),
        )

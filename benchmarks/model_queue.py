"""A busy cluster: 200 users, 8 partitions, a third of the jobs running, and arrays."""

import random
import time
from collections.abc import Iterator
from dataclasses import dataclass

PARTITIONS = ("batch", "short", "long", "gpu", "himem", "debug", "preempt", "viz")
REASONS = ("Priority",) * 6 + ("Resources", "Dependency", "QOSMaxJobsPerUserLimit", "AssocGrpCpuLimit")
ENDS = (("COMPLETED", "0:0"),) * 8 + (("FAILED", "1:0"), ("CANCELLED", "0:15"))
POLL_SECONDS = 30

RECORD = """\
JobId={job.id}{array} JobName={job.name}
   UserId={user}({uid}) GroupId={user}({uid}) MCS_label=N/A
   Priority={priority} Nice=0 Account={account} QOS=normal
   JobState={job.state} Reason={job.reason} Dependency=(null)
   Requeue=1 Restarts=0 BatchFlag=1 Reboot=0 ExitCode={job.code}
   RunTime={ran} TimeLimit=2-00:00:00 TimeMin=N/A
   SubmitTime={submit} EligibleTime={submit}
   AccrueTime={submit}
   StartTime={start} EndTime={end} Deadline=N/A
   SuspendTime=None SecsPreSuspend=0 LastSchedEval={evaluated} Scheduler=Main
   Partition={job.partition} AllocNode:Sid=login1:{uid}
   ReqNodeList=(null) ExcNodeList=(null)
   NodeList={node}
{host}   NumNodes=1 NumCPUs={job.cpus} NumTasks=1 CPUs/Task={job.cpus} ReqB:S:C:T=0:0:*:*
   ReqTRES={tres}
   AllocTRES={allocated}
   Socks/Node=* NtasksPerN:B:S:C=0:0:*:* CoreSpec=*
   MinCPUsNode={job.cpus} MinMemoryCPU=4G MinTmpDiskNode=0
   Features=(null) DelayBoot=00:00:00
   OverSubscribe=OK Contiguous=0 Licenses=(null) Network=(null)
   Command=/home/{user}/projects/study/scripts/{job.name}.sh
   WorkDir=/home/{user}/projects/study
   StdErr=/home/{user}/projects/study/logs/slurm-{job.id}.out
   StdIn=/dev/null
   StdOut=/home/{user}/projects/study/logs/slurm-{job.id}.out
   Power=
   MailUser={user}@example.org MailType=END,FAIL

"""


@dataclass(slots=True)
class Job:
    id: int
    user: int
    name: str
    partition: str
    cpus: int
    submit: int
    reason: str
    array: tuple[int, str] | None = None
    state: str = "PENDING"
    code: str = "0:0"
    start: int = 0
    end: int = 0


class Queue:
    def __init__(self, size: int, now: int, seed: int = 1) -> None:
        self.now, self.size = now, size
        self._random = random.Random(seed)
        self._last_id = 5_000_000
        self.jobs: dict[int, Job] = {}
        self.ends = 0
        self.cancelled_tasks = 0
        while len(self.jobs) < size:
            self._submit(now - self._random.randrange(3600, 36000), size - len(self.jobs))
        for job in self._random.sample(self._startable(), size // 3):
            self._start(job, now - self._random.randrange(3600))

    def _submit(self, at: int, most: int) -> None:
        """About a fifth of the records are array tasks, and each array has a range still waiting."""
        pick = self._random
        user = pick.randrange(200)
        count = min(most, 25 if pick.random() < 0.01 else 1)
        first, name = self._last_id + 1, f"run_{pick.randrange(10**6)}"
        partition = PARTITIONS[(user + pick.randrange(3)) % 8]
        cpus, reason = pick.choice((1, 1, 4, 8, 32)), pick.choice(REASONS)
        for task in range(count):
            self._last_id += 1
            array = None if count == 1 else (first, str(task) if task else f"{count}-500")
            self.jobs[self._last_id] = Job(self._last_id, user, name, partition, cpus, at, reason, array)

    def _startable(self) -> list[Job]:
        waiting = (job for job in self.jobs.values() if job.state == "PENDING")
        return [job for job in waiting if not (job.array and "-" in job.array[1])]

    def _start(self, job: Job, at: int) -> None:
        job.state, job.reason, job.start, job.end = "RUNNING", "None", at, at + 2 * 86400

    def advance(self, share: float = 0.01) -> None:
        """One poll on, `share` of the jobs have been submitted, started or ended, in equal parts."""
        self.now += POLL_SECONDS
        each = max(1, round(self.size * share / 3))
        self.jobs = {key: job for key, job in self.jobs.items() if job.state in ("PENDING", "RUNNING")}
        for job in self._random.sample([job for job in self.jobs.values() if job.state == "RUNNING"], each):
            (job.state, job.code), job.end = self._random.choice(ENDS), self.now - 1
        self.ends += each
        for job in self._random.sample(self._startable(), each):
            self._start(job, self.now - 2)
        ranges = [job for job in self.jobs.values() if job.array and "-" in job.array[1]]
        surplus = ranges[: max(0, len(ranges) - self.size // 50)]  # or in time they would fill the queue
        for job in surplus:
            job.state, job.end = "CANCELLED", self.now - 1
            self.cancelled_tasks += 501 - int(job.array[1].partition("-")[0])
        wanted = len(self.jobs) + each + len(surplus)
        while len(self.jobs) < wanted:
            self._submit(self.now - 3, wanted - len(self.jobs))

    def _ran(self, job: Job) -> str:
        seconds = min(self.now, job.end) - job.start if job.start else 0
        return f"{seconds // 3600:02}:{seconds % 3600 // 60:02}:{seconds % 60:02}"

    @staticmethod
    def _tres(job: Job) -> str:
        gpus = ",gres/gpu=1" * (job.partition == "gpu")
        return f"cpu={job.cpus},mem={4 * job.cpus}G,node=1,billing={job.cpus}{gpus}"

    def scontrol(self, mark: str | None = None) -> Iterator[str]:
        """With `mark`, times are as a live poll asks for them; without, as people capture them."""

        def moment(at: int) -> str:
            if not at:
                return "Unknown"
            return f"{at}{mark}" if mark else time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(at))

        evaluated = moment(self.now - 5)
        for job in self.jobs.values():
            node = f"node{job.id % 2000:04}" if job.start else ""
            yield RECORD.format(
                job=job,
                array=f" ArrayJobId={job.array[0]} ArrayTaskId={job.array[1]}" if job.array else "",
                user=f"user{job.user:03}",
                uid=20000 + job.user,
                account=f"group{job.user % 40:02}",
                priority=10000 + ((job.start or self.now) - job.submit) // 10,
                ran=self._ran(job),
                submit=moment(job.submit),
                start=moment(job.start),
                end=moment(job.end),
                evaluated=moment(job.start) if job.start else evaluated,
                node=node,
                host=node and f"   BatchHost={node}\n",
                tres=self._tres(job),
                allocated=self._tres(job) if job.start else "(null)",
            )

    def capture(self) -> str:
        return time.strftime("%a %b %d %H:%M:%S UTC %Y\n", time.gmtime(self.now)) + "".join(self.scontrol())

    def squeue(self, layout: str) -> Iterator[str]:
        """`layout` is SQUEUE_FORMAT2."""
        columns = [column.partition(":") for column in layout.split(",")]
        template = "".join(f"{{{name}}}{suffix}" for name, _, suffix in columns) + "\n"
        for job in self.jobs.values():
            folder = f"/home/user{job.user:03}/projects/study"
            yield template.format_map(
                {
                    "JobID": job.id,
                    "JobArrayID": f"{job.array[0]}_[{job.array[1]}]" if job.array else job.id,
                    "ArrayJobID": job.array[0] if job.array else job.id,
                    "ArrayTaskID": job.array[1] if job.array else "N/A",
                    "HetJobID": "N/A",
                    "State": job.state,
                    "exit_code": job.code,
                    "RestartCnt": 0,
                    "UserName": f"user{job.user:03}",
                    "Partition": job.partition,
                    "SubmitTime": job.submit,
                    "EligibleTime": job.submit,
                    "StartTime": job.start or "N/A",
                    "EndTime": job.end or "N/A",
                    "TimeLimit": "2-00:00:00",
                    "NodeList": f"node{job.id % 2000:04}" if job.start else "",
                    "tres-alloc": self._tres(job),
                    "tres-per-job": "N/A",
                    "tres-per-node": "N/A",
                    "MinMemory": "4G",
                    "mem-per-tres": "N/A",
                    "Reason": job.reason,
                    "Account": f"group{job.user % 40:02}",
                    "Name": job.name,
                    "Comment": "(null)",
                    "DerivedEC": "0:0",
                    "AllocSID": 20000 + job.user,
                    "BatchFlag": 1,
                    "QOS": "normal",
                    "Dependency": "(null)",
                    "Licenses": "(null)",
                    "WorkDir": folder,
                    "StdOut": f"{folder}/logs/slurm-%j.out",
                    "StdErr": "(null)",
                    "TimeUsed": self._ran(job),
                }
            )

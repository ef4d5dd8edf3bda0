"""Jobs for tests, printed as Slurm prints them."""

import time
from dataclasses import dataclass, replace

T0 = 1_790_000_040  # 2026-09-21T14:14:00Z
UIDS = {"root": 0, "alice": 2001, "bob": 2002, "olga": 2003}
WAITING = ("PENDING", "SPECIAL_EXIT")


@dataclass
class J:
    id: int
    state: str = "RUNNING"
    code: str = "0:0"
    reason: str = "None"
    restarts: int = 0
    user: str = "alice"
    account: str = "physics"
    partition: str = "batch"
    name: str = "work"
    submit: int = T0 - 60
    start: int = T0 - 30
    end: int | None = None
    limit: str = "UNLIMITED"
    array: tuple[int, str] | None = None
    node: str = "node01"
    tres: str = "cpu=4,mem=8G,node=1"
    comment: str | None = None
    derived: str = "0:0"
    dependency: str = "(null)"
    eligible: int | None = None
    is_cron: bool = False
    is_batch: bool = True
    steps: tuple = ()  # each: name, state, exit code, TotalCPU, bytes of memory
    cluster: str = "lab"
    log: str | None = None  # as given to sbatch --output
    gpu_peak: int | None = None  # of each step, in percent

    def but(self, **changes):
        return replace(self, **changes)

    @property
    def started(self):
        return None if self.state in WAITING else self.start

    def ran(self, now):
        seconds = max(0, (self.end or now) - self.start) if self.started else 0
        return f"{seconds // 3600:02}:{seconds % 3600 // 60:02}:{seconds % 60:02}"

    def text(self, now=T0, spell=None, details=False):
        def at(seconds):
            return (spell or utc)(seconds) if seconds else "Unknown"

        array = f" ArrayJobId={self.array[0]} ArrayTaskId={self.array[1]}" if self.array else ""
        cron = '   CronJob=Yes CrontabSpec="* * * * *"\n' * self.is_cron
        derived = f"   DerivedExitCode={self.derived}\n" * details
        comment = "" if self.comment is None else f"   Comment={self.comment} \n"
        return (
            f"JobId={self.id}{array} JobName={self.name}\n"
            f"   UserId={self.user}(2001) GroupId=lab(100) MCS_label=N/A\n"
            f"   Priority={now % 9973} Nice=0 Account={self.account} QOS=normal\n"
            f"   JobState={self.state} Reason={self.reason} Dependency={self.dependency}\n"
            f"   Requeue=1 Restarts={self.restarts} BatchFlag={self.is_batch:d} Reboot=0 "
            f"ExitCode={self.code}\n{derived}"
            f"   RunTime={self.ran(now)} TimeLimit={self.limit} TimeMin=N/A\n"
            f"   SubmitTime={at(self.submit)} EligibleTime={at(self.eligible or self.submit)}\n"
            f"   AccrueTime={at(self.submit)}\n"
            f"   StartTime={at(self.started)} EndTime={at(self.end)} Deadline=N/A\n{cron}"
            f"   SuspendTime=None SecsPreSuspend=0 LastSchedEval={at(now)} Scheduler=Main\n"
            f"   Partition={self.partition} AllocNode:Sid=login1:1\n"
            "   ReqNodeList=(null) ExcNodeList=(null)\n"
            f"   NodeList={self.node if self.started else ''}\n"
            "   NumNodes=1 NumCPUs=4 NumTasks=1 CPUs/Task=4 ReqB:S:C:T=0:0:*:*\n"
            f"   TRES={self.tres}\n"
            "   Socks/Node=* NtasksPerN:B:S:C=0:0:*:* CoreSpec=*\n"
            "   MinCPUsNode=4 MinMemoryNode=8G MinTmpDiskNode=0\n"
            "   Features=(null) DelayBoot=00:00:00\n"
            "   OverSubscribe=OK Contiguous=0 Licenses=(null) Network=(null)\n"
            f"   Command=/home/{self.user}/job.sh\n"
            f"   WorkDir=/home/{self.user}\n{comment}"
            f"   StdErr=/home/{self.user}/{self.id}.out\n"
            "   StdIn=/dev/null\n"
            f"   StdOut=/home/{self.user}/{self.id}.out\n"
            "   Power=\n\n"
        )

    def row(self, layout, now):
        spelt = self.id
        if self.array and self.array[1] not in ("N/A", "4294967294"):
            array_id, tasks = self.array
            spelt = f"{array_id}_{tasks}" if tasks.isdecimal() else f"{array_id}_[{tasks}]"
        fields = {
            "JobID": self.id,
            "JobArrayID": spelt,
            "ArrayJobID": self.array[0] if self.array else self.id,
            "ArrayTaskID": self.array and self.array[1],
            "State": self.state,
            "exit_code": self.code,
            "RestartCnt": str(self.restarts),
            "UserName": self.user,
            "Partition": self.partition,
            "SubmitTime": self.submit,
            "EligibleTime": self.eligible or self.submit,
            "DerivedEC": self.derived,
            "AllocSID": "-2" if self.is_cron else "1",
            "BatchFlag": f"{self.is_batch:d}",
            "QOS": "normal",
            "Dependency": self.dependency,
            "Licenses": "(null)",
            "WorkDir": f"/home/{self.user}",
            "StdOut": self.log or f"/home/{self.user}/{self.id}.out",
            "StdErr": self.log or f"/home/{self.user}/{self.id}.out",
            "StartTime": self.started,
            "EndTime": self.end,
            "TimeLimit": self.limit,
            "NodeList": self.started and self.node,
            "tres-alloc": self.tres,
            "Reason": self.reason,
            "Account": self.account,
            "Name": self.name,
            "Comment": self.comment or "(null)",
            "TimeUsed": self.ran(now),
        }
        columns = (column.partition(":") for column in layout.split(","))
        return "".join(f"{fields.get(name) or 'N/A'}{suffix}" for name, _, suffix in columns) + "\n"

    def account_rows(self, layout, mark, with_steps=True):
        """`layout` is sacct's --format, and `mark` follows each time."""
        started = self.started if self.node else None
        times = {
            "Submit": self.submit,
            "Eligible": self.eligible or self.submit,
            "Start": started,
            "End": self.end,
        }
        spelt = f"{self.array[0]}_{self.array[1]}" if self.array else self.id
        shared = {name: f"{at}{mark}" if at else "Unknown" for name, at in times.items()} | {
            "ElapsedRaw": self.end - started if started and self.end else 0,
            "NodeList": self.node if started else "None assigned",
            "AllocTRES": self.tres if started else "",
            "Account": self.account,
        }
        own = {
            "JobIDRaw": self.id,
            "JobID": spelt,
            "State": self.state,
            "ExitCode": _below_128(self.code),
            "DerivedExitCode": self.derived,
            "Timelimit": self.limit,
            "UID": UIDS.get(self.user, 2999),
            "User": self.user,
            "Partition": self.partition,
            "QOS": "normal",
            "Reason": "BeginTime" if self.restarts and self.reason == "None" else self.reason,
            "ReqTRES": self.tres,
            "WorkDir": f"/home/{self.user}",
            "JobName": self.name,
            "Comment": self.comment or "",
            "SubmitLine": f"sbatch --output={self.log}" if self.log else "",
        }
        gpu_use = "" if self.gpu_peak is None else f"gres/gpuutil={self.gpu_peak},"
        steps = [
            {
                "JobIDRaw": f"{self.id}.{name}",
                "JobID": f"{spelt}.{name}",
                "State": state,
                "ExitCode": code and _below_128(code),
                "TotalCPU": cpu,
                "TRESUsageInTot": f"cpu={cpu},mem={memory},{gpu_use}vmem=9999999999" if memory else "",
                "JobName": name,
            }
            for name, state, code, cpu, memory in (self.steps if with_steps else ())
        ]
        columns = [column.partition("%")[0] for column in layout.split(",")]
        return "".join(
            "|".join(str((shared | row).get(name, "")) for name in columns) + "\n" for row in (own, *steps)
        )


def _below_128(exit_code):
    status, _, signal = exit_code.partition(":")
    return f"{int(status) % 128}:{signal}"


def utc(seconds):
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


def date_line(seconds):
    return time.strftime("%a %b %d %H:%M:%S UTC %Y\n", time.gmtime(seconds))


def dump(minute, *jobs):
    now = T0 + int(minute * 60)
    return date_line(now) + ("".join(job.text(now) for job in jobs) or "No jobs in the system\n")


def node(name, state, reason=None):
    return (
        f"NodeName={name} Arch=x86_64\n   CPUAlloc=4 CPUTot=32\n   Gres=gpu:4\n"
        "   RealMemory=1024 AllocMem=256\n"
        f"   State={state} ThreadsPerCore=1\n   CfgTRES=cpu=32,gres/gpu=4\n   AllocTRES=cpu=4,gres/gpu=1\n"
        "   CurrentWatts=0 AveWatts=0\n"
        + (f"   Reason={reason} [root@2026-01-01T00:00:00]\n" if reason else "")
        + "\n"
    )

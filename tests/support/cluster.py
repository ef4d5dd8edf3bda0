"""A cluster's nodes and controller for tests, printed as Slurm 24.11 prints them."""

import time

from tests.support.slurm import T0

# Turns off every query of a Slurm source but those about jobs.
ONLY_JOBS = "nodes = false\nscheduler = false\nshares = false\nlicenses = false\nreservations = false\n"


def node_record(
    name, state="IDLE", reason=None, at=T0, partitions="batch", cpus=0, gres=None, used=None, load=0
):
    """`cpus` are those allocated, of 32, each with 1,000 MiB of 64,000. GPUs are not accounted for."""
    allocated = f"cpu={cpus},mem={cpus * 1000}M" if cpus else ""
    return (
        f"NodeName={name} Arch=x86_64 CoresPerSocket=16 \n"
        f"   CPUAlloc={cpus} CPUEfctv=32 CPUTot=32 CPULoad={load / 7:.2f}\n"
        "   AvailableFeatures=avx2,ib\n   ActiveFeatures=avx2,ib\n"
        f"   Gres={gres or '(null)'}\n   GresDrain=N/A\n"
        + (f"   GresUsed={used}\n" if used else "")
        + f"   NodeAddr={name} NodeHostName={name} Version=24.11.5\n"
        "   OS=Linux 5.14.0-503.el9.x86_64 #1 SMP PREEMPT_DYNAMIC Mon Jan  6 12:00:00 UTC 2025 \n"
        f"   RealMemory=64000 AllocMem={cpus * 1000} FreeMem={60000 - load} Sockets=2 Boards=1\n"
        f"   State={state} ThreadsPerCore=1 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A\n"
        f"   Partitions={partitions} \n"
        f"   BootTime={T0 - 9000} SlurmdStartTime={T0 - 8900}\n"
        f"   LastBusyTime={T0 + load} ResumeAfterTime=None\n"
        f"   CfgTRES=cpu=32,mem=62.50G,billing=32\n   AllocTRES={allocated}\n"
        f"   CurrentWatts={200 + load} AveWatts={190 + load}\n   \n"
        + (f"   Reason={reason} [root@{at}]\n" if reason else "")
        + "\n"
    )


def sdiag_report(at=T0, since=T0 - 600, submitted=0, backfilled=0, calls=(), users=(), threads=3):
    """`calls` and `users` are rows of a name, an id, a count and microseconds."""

    def when(seconds):
        return f"{time.asctime(time.gmtime(seconds))} ({seconds})"

    def table(rows, width, id_width):
        return "".join(
            f"\t{name:<{width}}({id_:{id_width}}) count:{count:<6} "
            f"ave_time:{spent // count:<6} total_time:{spent}\n"
            for name, id_, count, spent in rows
        )

    return (
        f"{'*' * 55}\nsdiag output at {when(at)}\nData since      {when(since)}\n{'*' * 55}\n"
        f"Server thread count:  {threads}\nAgent queue size:     0\nDBD Agent queue size: 7\n\n"
        f"Jobs submitted: {submitted}\n\n"
        "Main schedule statistics (microseconds):\n\tLast cycle:   1500\n\tTotal cycles: 10\n\n"
        f"Backfilling stats\n\tTotal backfilled jobs (since last slurm start): {backfilled}\n"
        "\tTotal cycles: 2\n\tLast cycle: 2500000\n\n"
        f"Remote Procedure Call statistics by message type\n{table(calls, 40, 5)}\n"
        f"Remote Procedure Call statistics by user\n{table(users, 16, 8)}\n"
        "Pending RPC statistics\n\tNo pending RPCs\n"
    )


_SCRIPTS = {
    "scontrol": """case " $* " in
    *" show node "*) case " $* " in *" --details "*) say nodes ;; *) say nodes | grep -v 'Gres[UD]' ;; esac ;;
    *" show config "*) echo "PrivateData             = none" ;;
    *" show partition "*) echo "No partitions in the system" ;;
    *" show licenses "*) say licenses ;;
    *" show reservations "*) say reservations ;;
    *) echo "invalid keyword" >&2; exit 1 ;;
esac""",
    "sdiag": "[ $# = 0 ] && say sdiag",
    "sshare": '[ "$*" = "--all --noheader --parsable2 --format=Account,User,Partition,NormShares,'
    'EffectvUsage,FairShare,RawUsage" ] && say sshare',
}


class Controller:
    """Gives the stand-in scheduler answers about the cluster. Its queue is then for squeue alone."""

    def __init__(self, scheduler):
        self._folder = scheduler.folder
        say = (
            f'say() {{ echo "$1" >>{self._folder}/asked; f={self._folder}/$1; '
            "if [ -e $f.error ]; then cat $f.error >&2; exit 1; fi; cat $f.reply; }"
        )
        for name, body in _SCRIPTS.items():
            scheduler.script(name, f"{say}\n{body}")
        self.answer(nodes=node_record("n1"), sdiag=sdiag_report(), sshare="")
        self.answer(
            licenses="No licenses configured in Slurm.\n", reservations="No reservations in the system\n"
        )

    def answer(self, **replies):
        for query, reply in replies.items():
            (self._folder / "next").write_text(reply)
            (self._folder / "next").replace(self._folder / f"{query}.reply")
            (self._folder / f"{query}.error").unlink(missing_ok=True)

    def refuse(self, **errors):
        for query, error in errors.items():
            (self._folder / f"{query}.error").write_text(f"{error}\n")

    def asked(self):
        """The queries since the last time of asking."""
        log = self._folder / "asked"
        queries = log.read_text().split() if log.exists() else []
        log.unlink(missing_ok=True)
        return queries

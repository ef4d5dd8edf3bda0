"""The limits that accounting sets on jobs, and which of them hold for one job.

A limit can be set in several places. Slurm takes the first that has it: the partition's QOS, the job's QOS,
its owner's association, its account, and each account above that. But every group's limit holds at once.
"""

from typing import NamedTuple

from msgspec import Struct, structs

from jobtail.model.records import Job
from jobtail.model.viewer import Viewer

# By sacctmgr's column, and then by resource, as in {"GrpTRES": {"cpu": 64}, "MaxWall": {"": 3600}}.
LimitRow = dict[str, dict[str, int]]


class Limit(NamedTuple):
    setter: str  # the name of a QOS or an account
    is_of_qos: bool
    is_of_user: bool  # of one user's association with that account
    column: str
    resource: str
    most: int  # memory is in bytes, and a wall time in seconds


class ResourceLimits(Struct, array_like=True, frozen=True):
    """It is empty where Slurm enforces no limits."""

    qos: dict[str, LimitRow] = {}
    overriding: frozenset[str] = frozenset()  # each QOS that comes before a partition's
    associations: dict[str, LimitRow] = {}  # by "account|user|partition"; only those that set a limit
    parents: dict[str, str] = {}

    def seen_by(self, viewer: Viewer) -> "ResourceLimits":
        """Without the limits of other users."""
        rows = ((key, *key.split("|")[:2]) for key in self.associations)
        seen = (key for key, account, user in rows if not user or viewer.sees(user, account))
        return structs.replace(self, associations={key: self.associations[key] for key in seen})

    def on(self, job: Job, partition_qos: str | None) -> list[Limit]:
        names = (job.qos, partition_qos) if job.qos in self.overriding else (partition_qos, job.qos)
        rows = [(name, True, False, self.qos.get(name, {})) for name in names if name]
        accounts = [job.account] if job.account else []
        for account in accounts:
            if account == job.account:
                keys = (f"{account}|{job.user}|{partition}" for partition in (job.partition, ""))
                rows.append((account, False, True, next(filter(None, map(self.associations.get, keys)), {})))
            rows.append((account, False, False, self.associations.get(f"{account}||", {})))
            if (parent := self.parents.get(account)) and parent not in accounts:
                accounts.append(parent)
        limits: list[Limit] = []
        for setter, is_of_qos, is_of_user, row in rows:
            taken = {(one.column, one.resource) for one in limits if one.is_of_qos or "Grp" not in one.column}
            limits += [
                Limit(setter, is_of_qos, is_of_user, column, resource, most)
                for column, figures in row.items()
                for resource, most in figures.items()
                if (column, resource) not in taken
            ]
        return limits

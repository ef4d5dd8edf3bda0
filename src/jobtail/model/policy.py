"""The settings that tracking obeys."""

from typing import Literal, TypeAlias

from msgspec import Struct

from jobtail.model.ratios import Percentage
from jobtail.model.records import Factory, Job, Manager
from jobtail.model.times import HOUR, MINUTE

Threshold: TypeAlias = float | None


class StallLimits(Struct, frozen=True):
    """How long each condition must hold before it is a stall. None turns it off."""

    dependency_never_satisfied: Threshold = 0
    pending_too_long: Threshold = 24 * HOUR
    held_after_failure: Threshold = 10 * MINUTE
    stuck_completing: Threshold = 15 * MINUTE
    stuck_configuring: Threshold = 30 * MINUTE
    suspended: Threshold = 2 * HOUR
    over_time_limit: Threshold = 15 * MINUTE
    node_not_responding: Threshold = 0
    requeue_loop: Threshold = HOUR
    no_progress: Threshold = 30 * MINUTE
    no_io: Threshold = None
    no_output: Threshold = None
    no_workers: Threshold = 30 * MINUTE
    not_dispatching: Threshold = 10 * MINUTE
    churning: Threshold = 30 * MINUTE
    no_completions: Threshold | Literal["by task length"] = "by task length"
    manager_silent: Threshold = 5 * MINUTE
    stuck_in_prolog: Threshold = 30 * MINUTE
    idle_gpus: Threshold = 30 * MINUTE
    # A warning, not a stall: the share of its time or memory limit at which a job is near that limit.
    near_limit: Percentage | None = 0.9

    def shortest_idle(self) -> float:
        """The shorter of the two limits on idleness. It sets how often use is measured."""
        return min(filter(None, (self.no_progress, self.idle_gpus)), default=30 * MINUTE)

    def idle_interval(self) -> float:
        return min(5 * MINUTE, self.shortest_idle() / 6)


class MetricSettings(Struct, frozen=True):
    by_user: bool = True
    by_account: bool = True
    max_users: int = 500
    max_accounts: int = 200
    max_managers: int = 100


class Scope(Struct, frozen=True):
    """Which jobs and managers a source follows. An empty filter lets everything through."""

    users: frozenset[str] = frozenset()
    accounts: frozenset[str] = frozenset()
    partitions: frozenset[str] = frozenset()
    owners: frozenset[str] = frozenset()
    projects: frozenset[str] = frozenset()

    def holds_job(self, job: Job) -> bool:
        return (
            (not self.users or job.user in self.users)
            and (not self.accounts or job.account in self.accounts)
            and (not self.partitions or not self.partitions.isdisjoint(job.partitions))
        )

    def holds_manager(self, manager: Manager | Factory) -> bool:
        return (not self.owners or manager.owner in self.owners) and (
            not self.projects or manager.project in self.projects
        )


class Origin(Struct, frozen=True):
    """The source that a record came from."""

    name: str
    cluster: str = "default"
    scope: Scope = Scope()
    live: bool = False

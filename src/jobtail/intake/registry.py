"""Every collector. To add one, write its module and list it here."""

from typing import Any

from jobtail.intake.base import Collector
from jobtail.intake.files.collector import FileCollector
from jobtail.intake.managers import ManagerCollector
from jobtail.intake.slurm.accounting import AccountingCollector
from jobtail.intake.slurm.accounts import AccountTreeCollector
from jobtail.intake.slurm.history import HistoryCollector
from jobtail.intake.slurm.licenses import LicenseCollector
from jobtail.intake.slurm.nodes import NodeCollector
from jobtail.intake.slurm.policies import PolicyCollector
from jobtail.intake.slurm.priorities import PriorityCollector
from jobtail.intake.slurm.privacy import PrivacyCollector
from jobtail.intake.slurm.progress import ProgressCollector
from jobtail.intake.slurm.queue import QueueCollector
from jobtail.intake.slurm.reservations import ReservationCollector
from jobtail.intake.slurm.resource_limits import ResourceLimitCollector
from jobtail.intake.slurm.sdiag import SdiagCollector
from jobtail.intake.slurm.shares import ShareCollector
from jobtail.intake.slurm.usage import UsageCollector

COLLECTORS: list[type[Collector[Any]]] = [
    FileCollector,
    ManagerCollector,
    QueueCollector,
    AccountingCollector,
    HistoryCollector,
    NodeCollector,
    PolicyCollector,
    AccountTreeCollector,
    ResourceLimitCollector,
    PriorityCollector,
    ProgressCollector,
    UsageCollector,
    SdiagCollector,
    ShareCollector,
    LicenseCollector,
    ReservationCollector,
    PrivacyCollector,
]


def collectors_for(kind: str) -> list[type[Collector[Any]]]:
    return [collector for collector in COLLECTORS if kind in collector.kinds]

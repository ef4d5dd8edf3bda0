"""Every collector. To add one, write its module and list it here."""

from typing import Any

from msgspec import Struct

from jobtail.collectors.base import Collector
from jobtail.collectors.files.collector import FileCollector
from jobtail.collectors.managers import ManagerCollector
from jobtail.collectors.slurm.accounting import AccountingCollector
from jobtail.collectors.slurm.history import HistoryCollector
from jobtail.collectors.slurm.licenses import LicenseCollector
from jobtail.collectors.slurm.nodes import NodeCollector
from jobtail.collectors.slurm.progress import ProgressCollector
from jobtail.collectors.slurm.queue import QueueCollector
from jobtail.collectors.slurm.reservations import ReservationCollector
from jobtail.collectors.slurm.sdiag import SdiagCollector
from jobtail.collectors.slurm.shares import ShareCollector

COLLECTORS: list[type[Collector[Any]]] = [
    FileCollector,
    ManagerCollector,
    QueueCollector,
    AccountingCollector,
    HistoryCollector,
    NodeCollector,
    ProgressCollector,
    SdiagCollector,
    ShareCollector,
    LicenseCollector,
    ReservationCollector,
]


def collectors_for(kind: str) -> list[type[Collector[Any]]]:
    return [collector for collector in COLLECTORS if kind in collector.kinds]


def options_for(kind: str) -> list[type[Struct]]:
    """The settings that collectors add to a source of this kind."""
    return [collector.options for collector in collectors_for(kind) if collector.options]

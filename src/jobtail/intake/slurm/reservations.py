"""Asks for the reservations, present and coming."""

from jobtail.config import SlurmSettings
from jobtail.formats.slurm.resources import parse_reservations
from jobtail.intake.base import ReadingCollector
from jobtail.intake.slurm.clients import ask_and_read
from jobtail.model.metrics import Samples, gauge
from jobtail.model.policy import StallLimits
from jobtail.model.records import Reservation

NODES = gauge("reservation_nodes", "reservation", "The nodes in a reservation, present or coming.")
START = gauge("reservation_start_timestamp_seconds", "reservation", "When a reservation starts.")
END = gauge("reservation_end_timestamp_seconds", "reservation", "When a reservation ends.")
MAINTENANCE = gauge("reservation_maintenance", "reservation", "1 if it has the flag MAINT, else 0.")


class ReservationCollector(ReadingCollector[list[Reservation]]):
    name = "reservations"
    reading_type = list[Reservation]
    without_it = "there will be no reservation metrics"

    @classmethod
    def interval(cls, settings: SlurmSettings, limits: StallLimits) -> float | None:
        return (settings.reservations_interval or 4 * settings.interval) if settings.reservations else None

    def interval_while_empty(self) -> float:
        return self.settings.reservations_interval or 10 * self.settings.interval

    async def fetch(self) -> list[Reservation]:
        return await ask_and_read(self.tools, parse_reservations, "scontrol", "show", "reservations")

    @classmethod
    def fill_reading(cls, page: Samples, cluster: str, reading: list[Reservation]) -> None:
        for reservation in reading:
            labels = (cluster, reservation.name)
            page.set(NODES, labels, reservation.nodes)
            page.set(START, labels, reservation.start_time)
            page.set(END, labels, reservation.end_time)
            page.set(MAINTENANCE, labels, int("MAINT" in reservation.flags))

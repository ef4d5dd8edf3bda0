"""Facts about the machine that parsing needs."""

from jobtail.formats.zones import Zone, named_zone


def machine_zone() -> Zone:
    from dateutil import tz  # slow to load, and squeue's replies need no zone

    return Zone(tz.tzlocal())


def capture_zones(setting: str | None) -> tuple[Zone | None, Zone]:
    """The configured zone, if any, and the machine's."""
    return named_zone(setting) if setting else None, machine_zone()

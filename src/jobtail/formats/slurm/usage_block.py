"""The sstat-like lines that some sites print above a running job's record."""

import re

from msgspec import structs

from jobtail.formats.slurm import values
from jobtail.model.limits import LARGEST_NUMBER
from jobtail.model.records import Usage

_FIELDS = {
    "MaxRAM": "max_rss_bytes",
    "MaxRSS": "max_rss_bytes",
    "MaxVMSize": "max_vm_bytes",
    "AveCPUFreq": "cpu_frequency_hertz",
    "AveDiskRead": "disk_read_bytes",
    "AveDiskWrite": "disk_written_bytes",
}
_FREQUENCY = re.compile(r"(\d{1,12}(?:\.\d+)?)([KMG]?)")
_HERTZ = {"": 1e3, "K": 1e6, "M": 1e9, "G": 1e12}  # sstat counts in kHz


def add_usage_line(usage: Usage | None, line: str) -> Usage | None:
    """The block with this line in it, or None if the line is no part of one."""
    key, equals, text = line.partition("=")
    if not equals or key not in _FIELDS:
        return None
    amount = values.amount(text)
    if key == "AveCPUFreq":
        match = _FREQUENCY.fullmatch(text)
        amount = min(round(float(match[1]) * _HERTZ[match[2]]), LARGEST_NUMBER) if match else None
    if not key.startswith("AveDisk"):
        amount = amount or None  # zero means not measured
    return structs.replace(usage or Usage(), **{_FIELDS[key]: amount})

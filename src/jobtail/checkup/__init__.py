"""What `jobtail check` does: it tries each source and each notification rule once."""

from typing import Literal

from msgspec import Struct


class Check(Struct):
    """One line of the command's output."""

    grade: Literal["ok", "note", "FAIL"]
    subject: str
    text: str

"""Tells a file that cannot be a capture by its first bytes."""

import re

HEAD_BYTES = 1024


def why_not_text(head: bytes) -> str | None:
    if head.startswith(b"\x1f\x8b"):
        return "it is compressed; `jobtail replay` reads such a file if its name ends in .gz"
    # Copy-and-truncate, or a crash, leaves a run of NULs in text.
    if len(re.findall(rb"\0+", head[:HEAD_BYTES])) > 2:
        return "it is binary, or text saved as UTF-16; a capture must be UTF-8"
    return None

"""Tells a file that cannot be a capture by its first bytes."""

HEAD_BYTES = 1024


def why_not_text(head: bytes) -> str | None:
    if head.startswith(b"\x1f\x8b"):
        return "it is compressed; `jobtail replay` reads such a file if its name ends in .gz"
    # Copy-and-truncate leaves a run of NULs ahead of the text.
    if b"\0" in head[:HEAD_BYTES].strip(b"\0"):
        return "it is binary, or text saved as UTF-16; a capture must be UTF-8"
    return None

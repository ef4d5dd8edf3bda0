"""Users' text, made safe to show."""

import unicodedata
from collections.abc import Collection


def printable(text: object) -> str:
    """Spell out control characters, so that they cannot drive a terminal or start a new line."""
    plain = str(text)
    if plain.isprintable():
        return plain
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in plain)


def clip(text: str, columns: int) -> str:
    """Cut text to a width on a terminal, where East Asian characters take two columns."""
    used, fits = 0, 0
    for character in text:
        used += 2 if unicodedata.east_asian_width(character) in "WF" else 1
        if used > columns:
            return text[:fits] + "…"
        fits += used < columns
    return text


def width_of(text: str) -> int:
    """The columns that text takes on a terminal."""
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text
    )


def suggest(word: str, known: Collection[str]) -> str:
    """The end of a complaint about a word that is not one of those known."""
    import difflib

    close = difflib.get_close_matches(word[:100], list(known), n=1)
    return f"did you mean {close[0]!r}?" if close else f"use one of: {', '.join(known)}"


def quoted(text: str) -> str:
    """What someone typed, for a complaint about it."""
    return f"'{clip(printable(text[:200]), 60)}'"

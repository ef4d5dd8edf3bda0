"""Users' text, made safe to show."""

import re
from collections.abc import Collection

_LOST_IN_ACCOUNTING = re.compile(r'(?:["`?]|[^\x00-\x7f])+')


def printable(text: object) -> str:
    """Spell out control characters, so that they cannot drive a terminal or start a new line."""
    plain = str(text)
    if plain.isprintable():
        return plain
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in plain)


def clip(text: str, columns: int) -> str:
    """Cut text to a width on a terminal. An ellipsis marks the cut."""
    if width_of(text) <= columns:
        return text
    if text.isascii():
        return text[: columns - 1] + "…"
    from rich.cells import set_cell_size

    return set_cell_size(text, columns - 1).rstrip(" ") + "…"  # it pads where a wide character did not fit


def width_of(text: str) -> int:
    """The columns that text takes on a terminal."""
    if text.isascii():  # nearly all text is, and then rich need not be loaded
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def true_spelling(text: str | None, known: str | None) -> str | None:
    """The newer text, unless it is the known one as accounting spells it.

    slurmdbd stores a double quote as a backtick, and a character that its database cannot hold as "?".
    """
    if not (text and known) or _LOST_IN_ACCOUNTING.sub("?", text) != _LOST_IN_ACCOUNTING.sub("?", known):
        return text
    return min(text, known, key=lambda spelling: spelling.count("?") + spelling.count("`"))


def suggest(word: str, known: Collection[str]) -> str:
    """The end of a complaint about a word that is not one of those known."""
    import difflib

    close = [name for name in known if name.lower() == word.lower()]
    close = close or difflib.get_close_matches(word[:100], list(known), n=1)
    return f"did you mean {close[0]!r}?" if close else f"use one of: {', '.join(known)}"


def quoted(text: str) -> str:
    """What someone typed, for a complaint about it."""
    return f"'{clip(printable(text[:200]), 60)}'"

"""What a reader carries from line to line. It is stored, by position: add a field at the end."""

from msgspec import Struct

from jobtail.model.records import Usage


class Context(Struct, array_like=True):
    time: int | None = None  # the snapshot's, or while not `exact` the latest that is known to have passed
    exact: bool = False
    dated: bool = False  # `time` is from this snapshot's date line
    date_lines: int = 0
    zone: str | None = None
    zone_doubt: str | None = None
    html: bool = False
    whole_records: bool = False  # this file's records are unabridged, so a short one is a cut one
    page: bool = False  # a banner or a prompt names the one job that this snapshot is about
    broken: bool = False
    suspect: bool = False  # the last record stopped inside a user's text, which may still be going on
    usage: Usage | None = None


class Bookmark(Struct, array_like=True, frozen=True):
    """A place from which a new reader comes to the same state as the one that passed it."""

    offset: int = 0
    line: int = 0
    context: Context | None = None

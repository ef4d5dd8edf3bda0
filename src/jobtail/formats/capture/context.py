"""What a reader carries from line to line. It is stored, by position: add a field at the end."""

from msgspec import Struct

from jobtail.formats.capture.margins import Margin
from jobtail.formats.cctools.logs import LogPlace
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
    page: bool = False  # a banner or a prompt says that this snapshot is about some jobs only
    broken: bool = False
    suspect: bool = False  # the last record stopped inside a user's text, which may still be going on
    usage: Usage | None = None
    in_script: bool = False  # of an HTML page
    margin: Margin | None = None  # the last line's
    yearless_date: str | None = None  # this snapshot's, until a record or the file's age gives the year
    cluster: str | None = None  # named by a `CLUSTER:` line
    clusters: tuple[str, ...] = ()  # all that this file has named
    awaits_cluster_table: bool = False
    picked_by: str | None = None  # the options of the squeue command above, if the file shows it
    queue_picked_by: str | None = None  # the options of the tables that stand for this file's queue
    on_screen: bool = False  # under `watch`, which shows only the rows that fit
    has_queue_tables: bool = False
    told_unread_time: bool = False
    own_cluster: str | None = None  # the name under which accounting knows the source's cluster
    log_place: LogPlace | None = None  # in a manager's log


class Bookmark(Struct, array_like=True, frozen=True):
    """A place from which a new reader comes to the same state as the one that passed it."""

    offset: int = 0
    line: int = 0
    context: Context | None = None

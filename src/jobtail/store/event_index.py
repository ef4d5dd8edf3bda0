"""A coarse index of events, which costs far less to keep than an index for each filter.

Events are taken in blocks of consecutive ids. When a block is full, one row records its span of time, its
names and its terms, such as "user ann" and "node gpu01". A search reads only the blocks that have what it
wants, and the unfinished block at the end. Every term also goes into a vocabulary, so a search for what
was never seen reads no block at all. The vocabulary also has each user's pairs with the other terms, as most
blocks have both a given user and a failure, even if that user never had one.
"""

import sqlite3
from collections.abc import Iterator
from operator import attrgetter
from typing import Final

from msgspec import DecodeError, Struct, json

from jobtail.model.filter import NODE_KINDS
from jobtail.model.hostlist import hosts
from jobtail.store.functions import json_list

BLOCK: Final = 2048
NAME_START: Final = 3  # names are too many for the vocabulary, so it has only this many characters of each
PAIRED_WITH_USER: Final = ("kind", "cluster", "account", "partition", "state", "cause")


class _Indexed(Struct, gc=False):
    time: str
    kind: str
    cluster: str
    user: str | None = None
    owner: str | None = None
    account: str | None = None
    partition: str | None = None
    name: str | None = None
    node_list: str | None = None
    to: str | None = None
    attempt_state: str | None = None
    cause: str | None = None
    manager_run: str | None = None
    project: str | None = None


_decode = json.Decoder(_Indexed).decode


def term(field: str, value: str) -> str:
    """A field and its value, as in "user ann". Terms and names are stored between line feeds."""
    return f"{field} {value}"


def pair(user: str, other_term: str) -> str:
    return f"with {user}\t{other_term}"


def first_unindexed(connection: sqlite3.Connection) -> int:
    """The number of the first block that has no row."""
    last = connection.execute("SELECT max(number) FROM event_blocks").fetchone()[0]
    return 0 if last is None else int(last) + 1


def index_full_blocks(connection: sqlite3.Connection, last_id: int) -> None:
    oldest = connection.execute("SELECT min(id) FROM events").fetchone()[0] or last_id
    for number in range(max(first_unindexed(connection), oldest // BLOCK), (last_id + 1) // BLOCK):
        if events := list(_read_block(connection, number)):
            _index_block(connection, number, events)


def _read_block(connection: sqlite3.Connection, number: int) -> Iterator[_Indexed]:
    ids = (number * BLOCK, (number + 1) * BLOCK)
    for (body,) in connection.execute("SELECT body FROM events WHERE id >= ? AND id < ?", ids):
        try:
            yield _decode(body)
        except (DecodeError, TypeError, UnicodeError):
            continue  # a damaged event must not stop intake


def _with_users(events: list[_Indexed]) -> dict[str, set[tuple[str, str]]]:
    """For each field in PAIRED_WITH_USER, each user with each value that their events have."""
    users = [event.user or event.owner or "" for event in events]

    def found(field: str) -> set[tuple[str, str]]:
        return {both for both in set(zip(users, map(attrgetter(field), events), strict=True)) if both[1]}

    def listed(both: set[tuple[str, str]], separator: str) -> set[tuple[str, str]]:
        return {(user, value) for user, text in both for value in text.split(separator)}

    return {
        **{field: found(field) for field in ("kind", "cluster", "account", "cause")},
        "partition": listed(found("partition"), ","),
        "state": listed(found("to") | found("attempt_state"), "+"),
    }


def _index_block(connection: sqlite3.Connection, number: int, events: list[_Indexed]) -> None:
    def values(field: str) -> set[str]:
        return set(filter(None, map(attrgetter(field), events)))

    names, times, node_lists = values("name") | values("project"), values("time"), values("node_list")
    with_users = _with_users(events)
    several = {text for text in node_lists if "[" in text or "," in text}
    by_field = {
        **{field: {value for _, value in found} for field, found in with_users.items()},
        "user": {user for user, _ in with_users["kind"]},
        "user-kind": {f"{user} {kind}" for user, kind in with_users["kind"]},
        "name": {name[:NAME_START] for name in names},
        "node": (node_lists - several).union(
            *map(hosts, several), [event.name or "" for event in events if event.kind in NODE_KINDS]
        ),
        "run": values("manager_run"),
    }
    terms = sorted([term(field, value) for field, found in by_field.items() for value in found])
    pairs = [pair(user, term(field, value)) for field, found in with_users.items() for user, value in found]
    vocabulary = json_list(terms + pairs)
    connection.execute("INSERT OR IGNORE INTO event_terms SELECT value FROM json_each(?)", (vocabulary,))
    connection.execute(
        "INSERT INTO event_blocks VALUES (?, ?, ?, ?, ?)",
        (number, min(times), max(times), "\n".join(["", *terms, ""]), "\n".join(["", *names, ""])),
    )

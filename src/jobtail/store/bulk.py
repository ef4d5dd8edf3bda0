"""Writes many rows at once. Most of an insert's time goes to binding values, so it binds as few as it can."""

import sqlite3
from collections.abc import Mapping, Sequence
from functools import lru_cache

_MOST_VALUES = 999  # in one statement, for old versions of SQLite

# Without an adapter, sqlite3 searches for one at each None, which takes ten times as long as binding it.
sqlite3.register_adapter(type(None), dict[None, None]().get)


def upsert(
    connection: sqlite3.Connection,
    table: str,
    columns: Mapping[str, Sequence[object]],
    shared: Mapping[str, object],
    on_conflict: str = "",
) -> int:
    """`columns` has a value for each row, and `shared` one for all. Gives the number of rows written.

    A row replaces the one with its key, unless an ON CONFLICT clause says otherwise.
    """
    count = len(next(iter(columns.values())))
    used = {name: values for name, values in columns.items() if not _is_empty(values)}
    if not used:
        return 0
    width, names, first = len(used), (*shared, *used), list(shared.values())
    flat: list[object] = [None] * (count * width)
    for place, values in enumerate(used.values()):
        flat[place::width] = values
    at_once = (_MOST_VALUES - len(shared)) // width
    in_bulk, written = count - count % at_once, 0
    for rows, start, stop in ((at_once, 0, in_bulk), (1, in_bulk, count)):
        if start < stop:
            step = rows * width
            groups = (first + flat[at : at + step] for at in range(start * width, stop * width, step))
            statement = _statement(table, names, len(shared), rows, on_conflict)
            written += connection.executemany(statement, groups).rowcount
    return written


def _is_empty(values: Sequence[object]) -> bool:
    return not values or (values[0] is None and values.count(None) == len(values))


@lru_cache(maxsize=64)
def _statement(table: str, names: tuple[str, ...], shared: int, rows: int, on_conflict: str) -> str:
    # A named placeholder would cost a search at each bind, so shared values stand outside the rows.
    row = f"({', '.join('?' * (len(names) - shared))})"
    return (
        f"INSERT OR REPLACE INTO {table} ({', '.join(names)}) "
        f"SELECT {'?, ' * shared}* FROM (VALUES {', '.join([row] * rows)}) WHERE true {on_conflict}"
    )

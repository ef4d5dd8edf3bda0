"""A filter as SQL, over the columns that the `jobs` and `attempts` tables share."""

from collections.abc import Collection
from typing import Self

from msgspec import Struct

from jobtail.api.view import View
from jobtail.model.filter import Filter
from jobtail.model.hostlist import hosts
from jobtail.store.functions import json_list


class Where(Struct, frozen=True):
    """Tests that must all hold, with the values for their question marks."""

    sql: str = "1"
    values: tuple[object, ...] = ()

    def also(self, test: str, *values: object) -> Self:
        return type(self)(f"{self.sql} AND ({test})", (*self.values, *values))

    def unindexed(self, tests: "Where") -> Self:
        """Add tests whose indexes SQLite must not use, because those of the earlier tests are better."""
        return self.also(f"+({tests.sql})", *tests.values)

    def among(self, column: str, values: Collection[str]) -> Self:
        if len(values) == 1:
            return self.also(f"{column} = ?", *values)
        return self.also(f"{column} IN (SELECT value FROM json_each(?))", json_list(values))


def in_cluster(cluster: str | None) -> Where:
    return Where() if cluster is None else Where("cluster = ?", (cluster,))


def matching(wanted: Filter) -> Where:
    """All of a filter but its job ids, nodes and times, which each query treats in its own way."""
    where = in_cluster(wanted.cluster)
    lists = {"user": wanted.users, "account": wanted.accounts, "state": wanted.states, "cause": wanted.causes}
    for column, values in lists.items():
        if values:
            where = where.among(column, values)
    if wanted.partitions:
        # A waiting job may name several, as "short,long".
        test = "instr(',' || \"partition\" || ',', ',' || value || ',')"
        where = where.also(f"EXISTS (SELECT 1 FROM json_each(?) WHERE {test})", json_list(wanted.partitions))
    if wanted.names:
        test = "name = value OR name GLOB replace(value, '[!', '[^')"
        where = where.also(f"EXISTS (SELECT 1 FROM json_each(?) WHERE {test})", json_list(wanted.names))
    return where


def node_lists(view: View, table: str, where: Where, nodes: Collection[str]) -> list[str]:
    """The node lists in these rows that hold any of the nodes. Each distinct list is expanded once."""
    wanted = set(nodes)
    lists = view.rows(f"SELECT DISTINCT node_list FROM {table} WHERE {where.sql}", where.values)
    return [text for (text,) in lists if text and not wanted.isdisjoint(hosts(text))]


def quoted_states(states: Collection[str]) -> str:
    """For jobtail's own constants only, as nothing is escaped."""
    return ", ".join(f"'{state}'" for state in sorted(states))

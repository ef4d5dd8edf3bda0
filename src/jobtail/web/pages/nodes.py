"""`/nodes` and `/nodes.csv`: the rows of `jobtail nodes`, with those that need attention first."""

from collections import Counter
from collections.abc import Callable
from typing import TextIO

from msgspec import structs

from jobtail.api.nodes import NODE_FILTERS, NODE_FLAGS, NodeRow, find_nodes, read_node_filter, whole_state
from jobtail.model.node_states import summary_state
from jobtail.web.pages.address import Form
from jobtail.web.pages.visit import Facts, Page, Visit
from jobtail.words.csv_rows import write_csv

# Rows come in the order of their names, which a sort keeps among equals.
_SORTS: dict[str, Callable[[NodeRow], tuple[int, ...]]] = {
    "trouble": lambda row: (not row.suspect, not row.unavailable, not row.flapping),
    "name": lambda _: (),
    "-attempts": lambda row: (-row.attempts,),
    "-unsuccessful": lambda row: (-row.unsuccessful,),
}


def _gather(visit: Visit) -> Facts:
    wanted, sort = read_node_filter(visit.address.filters, visit.now), visit.address.get("sort") or "trouble"
    found = visit.ask("nodes", lambda store, now: find_nodes(store, wanted, now))
    states = Counter(summary_state(whole_state(row) or "") for row in found.rows if row.state)
    return {
        "nodes": visit.page_of(sorted(found.rows, key=_SORTS[sort])),
        "found": found,
        "sort": sort,
        "by_state": dict(states.most_common()),
        "by_flag": {flag: sum(bool(getattr(row, flag)) for row in found.rows) for flag in NODE_FLAGS},
    }


def _write_csv(visit: Visit, file: TextIO) -> None:
    found = find_nodes(visit.store, read_node_filter(visit.address.filters, visit.now), visit.now)
    write_csv(file, NodeRow.__struct_fields__, map(structs.asdict, found.rows))


PAGE = Page(Form(NODE_FILTERS, {"sort": tuple(_SORTS), "page": None}, read_node_filter), _gather, _write_csv)

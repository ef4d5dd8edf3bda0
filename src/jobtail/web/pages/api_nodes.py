"""`/api/v1/nodes`: the rows of `jobtail nodes`."""

import time
from collections.abc import Iterable

import msgspec

from jobtail.api.job_lookup import check_cluster
from jobtail.api.nodes import find_nodes, read_node_filter
from jobtail.api.view import View
from jobtail.model.times import iso


def nodes_reply(store: View, pairs: Iterable[tuple[str, str]]) -> dict[str, object]:
    """Raises ValueError, with the mend, for a query that deserves a 400."""
    now = time.time()
    wanted = read_node_filter(pairs, now)
    check_cluster(store, wanted.common.cluster)
    found = find_nodes(store, wanted, now)
    since = None if found.attempts_since is None else iso(found.attempts_since)
    return {"nodes": msgspec.to_builtins(found.rows), "attempts_since": since, "notices": found.notices}

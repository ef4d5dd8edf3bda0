"""Results that took long to work out, kept for a short while.

A sum over a large store costs what it sums, and open pages ask again every few seconds. So the next visits
get the last result at once, with its time, while a thread works out the next. A quick result is never kept.
"""

import threading
import time
from collections.abc import Callable, Hashable
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from jobtail.api.view import View
from jobtail.model.times import MINUTE
from jobtail.model.viewer import Viewer
from jobtail.store import StoreReader
from jobtail.threads import SerialExecutor

Query: TypeAlias = Callable[[View, int], Any]  # it takes the time

_SLOW_SECONDS = 0.04  # of CPU time, so that a busy machine does not make a result old
_KEPT_FOR_EACH_SECOND, _LONGEST_KEPT = 500, 2 * MINUTE
_LEAST_REST, _REST_FOR_EACH_SECOND = 5, 10  # so that one result takes at most a tenth of a core
_MOST_KEPT = 64


class Result(NamedTuple):
    value: Any
    at: int
    cost: float


class KeptResults:
    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._results: dict[Hashable, Result] = {}
        self._renewing: set[Hashable] = set()
        self._lock, self._thread = threading.Lock(), SerialExecutor("renewing")

    def get(self, key: Hashable, query: Query, store: View, now: int) -> Result:
        with self._lock:
            result = self._results.get(key)
            if result and 0 <= now - result.at < min(_LONGEST_KEPT, _KEPT_FOR_EACH_SECOND * result.cost):
                is_due = now - result.at >= max(_LEAST_REST, _REST_FOR_EACH_SECOND * result.cost)
                if is_due and key not in self._renewing:
                    self._renewing.add(key)
                    self._thread.submit(self._renew, key, query)
                return result
        return self._work_out(key, query, store, now)

    def _renew(self, key: Hashable, query: Query) -> None:
        """If this fails, the old result runs out, and a visit then meets the error."""
        try:
            with closing(StoreReader.open(self._state_dir)) as reader:
                store = View(reader, Viewer.operator(), int(time.time()))
                self._work_out(key, query, store, int(time.time()))
        finally:
            with self._lock:
                self._renewing.remove(key)

    def _work_out(self, key: Hashable, query: Query, store: View, now: int) -> Result:
        started = time.thread_time()
        value = query(store, now)
        result = Result(value, now, time.thread_time() - started)
        with self._lock:
            self._results.pop(key, None)
            if result.cost >= _SLOW_SECONDS:
                self._results[key] = result
            if len(self._results) > _MOST_KEPT:
                del self._results[next(iter(self._results))]
        return result

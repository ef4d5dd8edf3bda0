"""Keeps slow answers for a short while.

Open pages ask again every few seconds, and a sum over a large store is slow. So they get the cached answer at
once, while a thread computes the next. Quick answers are not cached. A cached answer goes only to the same
viewer, and must not be changed.
"""

import threading
import time
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from jobtail.api.client import StoreClient
from jobtail.api.question import A, Request
from jobtail.model.times import MINUTE
from jobtail.model.viewer import Viewer
from jobtail.threads import SerialExecutor

_Key: TypeAlias = tuple[Viewer, Request[Any]]

_SLOW_SECONDS = 0.04  # of CPU time, so that a busy machine does not cause quick answers to be cached
_MAX_AGE_PER_CPU_SECOND, _MAX_AGE = 500, 2 * MINUTE
_MIN_PAUSE, _PAUSE_PER_CPU_SECOND = 5, 10  # so that one answer takes at most a tenth of a core
_MAX_ENTRIES = 64


class _Entry(NamedTuple):
    answer: Any
    cost: float


class Cache:
    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._entries: dict[_Key, _Entry] = {}
        self._renewing: set[_Key] = set()
        self._lock, self._thread = threading.Lock(), SerialExecutor("renewing")

    def ask(self, client: StoreClient, request: Request[A]) -> A:
        key = (client.viewer, request)
        with self._lock:
            if entry := self._entries.get(key):
                cached: A = entry.answer
                age = int(time.time()) - cached.freshness.answered_at
                if 0 <= age < min(_MAX_AGE, _MAX_AGE_PER_CPU_SECOND * entry.cost):
                    is_due = age >= max(_MIN_PAUSE, _PAUSE_PER_CPU_SECOND * entry.cost)
                    if is_due and key not in self._renewing:
                        self._renewing.add(key)
                        self._thread.submit(self._renew, *key)
                    return cached
        return self._compute(client, request)

    def _renew(self, viewer: Viewer, request: Request[Any]) -> None:
        """If this fails, the old answer expires, and the next caller gets the error."""
        try:
            with closing(StoreClient.open(self._state_dir, viewer)) as client:
                self._compute(client, request)
        finally:
            with self._lock:
                self._renewing.remove((viewer, request))

    def _compute(self, client: StoreClient, request: Request[A]) -> A:
        started, key = time.thread_time(), (client.viewer, request)
        answer = client.ask(request)
        cost = time.thread_time() - started
        with self._lock:
            self._entries.pop(key, None)
            if cost >= _SLOW_SECONDS:
                self._entries[key] = _Entry(answer, cost)
            if len(self._entries) > _MAX_ENTRIES:
                del self._entries[next(iter(self._entries))]
        return answer

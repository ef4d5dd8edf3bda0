"""Answers that took long to work out, kept for a short while.

A sum over a large store costs what it sums, and open pages ask again every few seconds. So they get the last
answer at once, with its time, while a thread works out the next. A quick answer is never kept, and a kept
one is given only to the same viewer. Whoever gets one must not change it.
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

_SLOW_SECONDS = 0.04  # of CPU time, so that a busy machine does not make an answer old
_KEPT_FOR_EACH_SECOND, _LONGEST_KEPT = 500, 2 * MINUTE
_LEAST_REST, _REST_FOR_EACH_SECOND = 5, 10  # so that one answer takes at most a tenth of a core
_MOST_KEPT = 64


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
                kept: A = entry.answer
                age = int(time.time()) - kept.freshness.answered_at
                if 0 <= age < min(_LONGEST_KEPT, _KEPT_FOR_EACH_SECOND * entry.cost):
                    is_due = age >= max(_LEAST_REST, _REST_FOR_EACH_SECOND * entry.cost)
                    if is_due and key not in self._renewing:
                        self._renewing.add(key)
                        self._thread.submit(self._renew, *key)
                    return kept
        return self._work_out(client, request)

    def _renew(self, viewer: Viewer, request: Request[Any]) -> None:
        """If this fails, the old answer runs out, and the next to ask meets the error."""
        try:
            with closing(StoreClient.open(self._state_dir, viewer)) as client:
                self._work_out(client, request)
        finally:
            with self._lock:
                self._renewing.remove((viewer, request))

    def _work_out(self, client: StoreClient, request: Request[A]) -> A:
        started, key = time.thread_time(), (client.viewer, request)
        answer = client.ask(request)
        cost = time.thread_time() - started
        with self._lock:
            self._entries.pop(key, None)
            if cost >= _SLOW_SECONDS:
                self._entries[key] = _Entry(answer, cost)
            if len(self._entries) > _MOST_KEPT:
                del self._entries[next(iter(self._entries))]
        return answer

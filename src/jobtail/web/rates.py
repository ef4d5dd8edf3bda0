"""Even a quick request takes time from tracking and from other users, so each user gets only so many."""

import asyncio
import time
from collections.abc import Hashable

_LEAST_PAUSE = 0.25  # so that many waiters do not keep the loop awake


class RateLimiter:
    """A token bucket for each key, held as the time at which it will be full again."""

    def __init__(self, per_second: int, burst: int) -> None:
        self._cost, self._depth = 1 / per_second, burst / per_second
        self._full_at: dict[Hashable, float] = {}

    def take(self, key: Hashable) -> bool:
        now = time.monotonic()
        if key not in self._full_at:
            self._full_at = {other: at for other, at in self._full_at.items() if at > now}
        full_at = max(now, self._full_at.get(key, now)) + self._cost
        if has_token := full_at - now <= self._depth:
            self._full_at[key] = full_at
        return has_token

    async def wait(self, key: Hashable) -> None:
        while not self.take(key):
            await asyncio.sleep(_LEAST_PAUSE)

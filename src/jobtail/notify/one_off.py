"""A call that may hang, such as on a mail server or a dead mount, gets a thread to itself."""

from collections.abc import Callable
from typing import TypeVar

from jobtail.threads import SerialExecutor

T = TypeVar("T")


async def in_own_thread(function: Callable[[], T]) -> T:
    thread = SerialExecutor("notify call")
    try:
        return await thread.run(function)
    finally:
        thread.shutdown()

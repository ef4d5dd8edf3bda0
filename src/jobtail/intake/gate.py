"""The one way from the event loop to the tracking thread.

The pipeline, and whatever is built on it, lives on one thread. The loop holds only a Gate to such an
object. It sends a function through, and gets back that function's result, which must be a copy or
immutable. So nothing needs a lock, and the loop is always free to serve.
"""

from collections.abc import Callable
from typing import Concatenate, Generic, ParamSpec, TypeVar

from jobtail.threads import SerialExecutor

P = ParamSpec("P")
T = TypeVar("T")
Held = TypeVar("Held")


class Gate(Generic[Held]):
    def __init__(self, held: Held, thread: SerialExecutor) -> None:
        self.__held, self.__thread = held, thread

    @staticmethod
    async def open(
        thread: SerialExecutor, factory: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> "Gate[T]":
        """Build the first object on a thread."""
        return Gate(await thread.run(factory, *args, **kwargs), thread)

    async def call(
        self, function: Callable[Concatenate[Held, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `function(held, ...)` on the tracking thread. Calls run one at a time, in order."""
        return await self.__thread.run(function, self.__held, *args, **kwargs)

    def call_from_thread(
        self, function: Callable[Concatenate[Held, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Like `call`, for a collector's own thread, which may block."""
        return self.__thread.submit(function, self.__held, *args, **kwargs).result()

    async def create(
        self, factory: Callable[Concatenate[Held, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> "Gate[T]":
        """Build an object that stays on the tracking thread, and give a gate to it."""
        return Gate(await self.call(factory, *args, **kwargs), self.__thread)

"""Threads that may hang without holding up the exit, and a group of asyncio tasks."""

import asyncio
import queue
import threading
from collections.abc import Callable, Coroutine, Hashable, Iterable
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_SECONDS_TO_END = 2


class SerialExecutor(Executor):
    """Runs calls one at a time, in order. ThreadPoolExecutor would wait for a hung call at exit."""

    def __init__(self, name: str) -> None:
        self._calls: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    def _serve(self) -> None:
        while call := self._calls.get():
            future, function = call
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function())
                except BaseException as error:
                    future.set_exception(error)
            del call, future, function  # they may hold a large chunk until the next call

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        self._calls.put((future, partial(fn, *args, **kwargs)))
        return future

    async def run(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.wrap_future(self.submit(function, *args, **kwargs))

    def shutdown(self, wait: bool = False, *, cancel_futures: bool = False) -> None:
        self._calls.put(None)


async def in_own_thread(function: Callable[[], T]) -> T:
    """For a call that may hang, such as on a mail server or a dead mount."""
    thread = SerialExecutor("one call")
    try:
        return await thread.run(function)
    finally:
        thread.shutdown()


class Tasks:
    """Long-lived tasks that can be stopped one by one. `on_crash` is given the error that ends one."""

    def __init__(self, on_crash: Callable[[BaseException], None]) -> None:
        self._tasks: dict[Hashable, asyncio.Task[None]] = {}
        self._on_crash = on_crash

    def start(self, key: Hashable, work: Coroutine[Any, Any, None]) -> None:
        self._tasks[key] = asyncio.create_task(work)
        self._tasks[key].add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self._on_crash(error)

    async def cancel(self, keys: Iterable[Hashable]) -> None:
        """A task is asked again until it ends. Python 3.11's `wait_for` can swallow a cancellation."""
        running = {self._tasks.pop(key) for key in keys if key in self._tasks}
        while running:
            for task in running:
                task.cancel()
            _, running = await asyncio.wait(running, timeout=_SECONDS_TO_END)

    async def cancel_all(self) -> None:
        await self.cancel(list(self._tasks))

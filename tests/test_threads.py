import asyncio
from contextlib import suppress

from jobtail.threads import Tasks


async def test_a_task_that_misses_its_cancellation_is_stopped_all_the_same():
    async def misses_one():
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await asyncio.Event().wait()

    tasks = Tasks(on_crash=print)
    tasks.start("poll", misses_one())
    await asyncio.sleep(0)
    stopped, _ = await asyncio.wait([asyncio.create_task(tasks.cancel_all())], timeout=10)
    assert stopped

"""The pipe's threads are as many as its work at once."""

import asyncio
import threading
import time

from copilot_pipe.core.concurrency import in_thread


async def test_threads_are_reused():
    async def steps():
        for _ in range(500):
            await in_thread(time.sleep, 0)

    before = threading.active_count()
    await asyncio.gather(*(steps() for _ in range(4)))
    assert threading.active_count() - before <= 4


async def test_no_work_waits_for_other_work():
    all_there = threading.Barrier(100, timeout=20)
    places = await asyncio.gather(*(in_thread(all_there.wait) for _ in range(100)))
    assert sorted(places) == list(range(100))

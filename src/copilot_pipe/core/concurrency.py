"""Working beside the host without holding up its event loop or its threads."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from typing import Any, Generic, ParamSpec, TypeVar

from copilot_pipe.core.errors import log

Result = TypeVar("Result")
Parameters = ParamSpec("Parameters")
LARGE_BYTES = 200_000


class ElasticPool(Executor):
    """A thread starts only when none is idle, so no user's work waits in line behind another's.

    Python 3.12's own pool loses count of its idle threads, and so grows to its limit.
    """

    def __init__(self) -> None:
        self._idle: list[ThreadPoolExecutor] = []

    def submit(
        self,
        work: Callable[Parameters, Result],
        /,
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> Future[Result]:
        try:
            thread = self._idle.pop()
        except IndexError:
            thread = ThreadPoolExecutor(1, thread_name_prefix="copilot-pipe")
        future = thread.submit(work, *args, **kwargs)
        future.add_done_callback(lambda _: self._idle.append(thread))
        return future


PIPE_THREADS = ElasticPool()  # The host signs users in on asyncio's default pool.


async def in_thread(
    work: Callable[Parameters, Result], *args: Parameters.args, **kwargs: Parameters.kwargs
) -> Result:
    loop = asyncio.get_running_loop()
    return await loop.run_in_executor(PIPE_THREADS, partial(work, *args, **kwargs))


async def in_thread_if_large(size: float, work: Callable[[], Result]) -> Result:
    """For a small piece, the way to a thread and back costs more than the work."""
    return await in_thread(work) if size > LARGE_BYTES else work()


class SharedTask(Generic[Result]):
    """One piece of work for many waiters. It goes on when they leave."""

    def __init__(self) -> None:
        self._task: asyncio.Task[Result] | None = None
        self.started_at = -math.inf

    @property
    def is_running(self) -> bool:
        return self._task is not None and not self._task.done()

    def start(self, work: Callable[[], Coroutine[Any, Any, Result]]) -> asyncio.Task[Result]:
        """Start the work, unless it is under way."""
        if self._task is None or self._task.done():
            self._task, self.started_at = asyncio.create_task(work()), time.monotonic()
        return self._task

    async def join(self, work: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
        return await asyncio.shield(self.start(work))

    async def cancel(self) -> None:
        await cancel_all([self._task] if self._task else [])


class TaskSet:
    """Work that nobody waits for, held so that it can be ended and its failures are logged."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def add(self, work: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.warning("Background work of the Copilot pipe failed: %r", error)

    async def finish(self, seconds: float | None = None) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=seconds)

    async def cancel(self) -> None:
        await cancel_all(self._tasks)


async def cancel_all(tasks: Iterable[asyncio.Task[Any]]) -> None:
    if running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running)


async def finish_despite_stop(work: Coroutine[Any, Any, Result]) -> Result:
    """Run the work to its end. A cancellation takes effect only then."""
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    finally:
        if not task.done():
            await asyncio.wait([task])

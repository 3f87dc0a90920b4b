"""This worker's runtime: started on first need, watched, replaced, and ended."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

import aiohttp

from copilot_pipe.config.settings import Settings
from copilot_pipe.core.concurrency import SharedTask, TaskSet, in_thread
from copilot_pipe.sdk.install import find_runtime, load_sdk
from copilot_pipe.sdk.pool import SessionPool
from copilot_pipe.sdk.process import Runtime, RuntimeSpec, runtime_spec

RUNTIME_IDLE_SECONDS = 3_600
WATCHED_SECONDS = 120  # A runtime is pinged for so long after its last use.
LONGEST_FREEZE = 10


class RuntimeManager:
    def __init__(
        self, http: Callable[[], aiohttp.ClientSession], prepare: Callable[[Path], Awaitable[None]]
    ) -> None:
        self._http, self._prepare = http, prepare
        self._runtimes: list[Runtime] = []  # One is current. Stale ones finish their replies.
        self._starting: SharedTask[None] = SharedTask()
        self._downloading = asyncio.Event()
        self._stopping = TaskSet()
        self._freeze_limit = LONGEST_FREEZE
        self.sessions = SessionPool()

    @contextlib.asynccontextmanager
    async def lease(
        self, settings: Settings, on_download: Callable[[], None] = lambda: None
    ) -> AsyncIterator[Runtime]:
        spec = runtime_spec(settings)
        self._freeze_limit = min(LONGEST_FREEZE, max(settings.shared.timeout or LONGEST_FREEZE, 3))
        while not (runtime := self._current(spec)):
            await self._wait_for_start(spec, on_download)
        runtime.leases += 1
        try:
            yield runtime
        finally:
            runtime.leases -= 1
            runtime.used_at = time.monotonic()

    @property
    def is_busy(self) -> bool:
        return self._starting.is_running or any(runtime.leases for runtime in self._runtimes)

    @property
    def folders(self) -> list[Path]:
        return [runtime.folder for runtime in self._runtimes]

    def tick(self) -> None:
        """Check the runtimes, and stop those that are idle or stale. This runs every second."""
        self.sessions.tick()
        for runtime in list(self._runtimes):
            idle = 0 if runtime.leases else time.monotonic() - runtime.used_at
            if idle < WATCHED_SECONDS:
                runtime.check(self._freeze_limit)
            if not runtime.leases and (idle > RUNTIME_IDLE_SECONDS or not runtime.is_usable):
                self._runtimes.remove(runtime)
                self._stopping.add(runtime.stop())

    def retire(self) -> None:
        """Have each runtime end once its replies have."""
        for runtime in self._runtimes:
            runtime.is_stale = True

    async def close(self) -> None:
        await self._starting.cancel()
        self.sessions.clear()
        while self._runtimes:
            self._stopping.add(self._runtimes.pop().stop())
        await self._stopping.finish()

    def _current(self, spec: RuntimeSpec) -> Runtime | None:
        return next((r for r in self._runtimes if r.is_usable and r.spec == spec), None)

    async def _wait_for_start(self, spec: RuntimeSpec, on_download: Callable[[], None]) -> None:
        starting = self._starting.start(lambda: self._start(spec))
        downloading = asyncio.create_task(self._downloading.wait())
        try:
            await asyncio.wait([starting, downloading], return_when=asyncio.FIRST_COMPLETED)
        finally:
            downloading.cancel()
        if not starting.done():
            on_download()
        await asyncio.shield(starting)

    async def _start(self, spec: RuntimeSpec) -> None:
        await self._prepare(spec.state_dir)
        await in_thread(load_sdk)
        try:
            executable = await find_runtime(spec.executable, spec.pipe_dir, self._downloading.set)
        finally:
            self._downloading.clear()
        runtime = Runtime(spec, executable, self._http())
        await runtime.start()
        self.retire()
        self._runtimes.append(runtime)

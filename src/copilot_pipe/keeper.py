"""Keeper: starts this worker's runtime on first need, replaces it, and tidies up after it."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import aiohttp

from .errors import log
from .gateway import new_http_session
from .install import find_runtime, load_sdk
from .runtime import Runtime, RuntimeSpec, runtime_spec
from .sessions import SessionPool
from .settings import Settings
from .store import sweep_deleted_chats, sweep_expired

TICK_SECONDS = 1.0
SWEEP_SECONDS = 600
RUNTIME_IDLE_SECONDS = 3_600


class Keeper:
    def __init__(self, is_unloaded: Callable[[], bool]) -> None:
        self._is_unloaded = is_unloaded
        self._pools: list[SessionPool] = []  # one is current; stale ones finish their turns
        self._starting: asyncio.Task[None] | None = None
        self._downloading = asyncio.Event()
        self._http: aiohttp.ClientSession | None = None
        self._janitor: asyncio.Task[None] | None = None
        self._state_dir: Path | None = None

    @property
    def http(self) -> aiohttp.ClientSession:
        if not self._http:
            self._http = new_http_session()
            self._janitor = asyncio.create_task(self._look_after(self._http))
        return self._http

    @contextlib.asynccontextmanager
    async def lease(
        self, settings: Settings, on_download: Callable[[], None] = lambda: None
    ) -> AsyncIterator[SessionPool]:
        spec = runtime_spec(settings)
        while not (pool := self._current(spec)):
            await self._wait_for_start(spec, on_download)
        pool.leases += 1
        try:
            yield pool
        finally:
            pool.leases -= 1
            pool.used_at = time.monotonic()

    def _current(self, spec: RuntimeSpec) -> SessionPool | None:
        usable = (pool for pool in self._pools if pool.runtime.is_usable)
        return next((pool for pool in usable if pool.runtime.spec == spec), None)

    async def _wait_for_start(self, spec: RuntimeSpec, on_download: Callable[[], None]) -> None:
        """All who wait share one start, which goes on if they leave."""
        if not self._starting or self._starting.done():
            self._starting = asyncio.create_task(self._start(spec))
        starting = self._starting
        downloading = asyncio.create_task(self._downloading.wait())
        try:
            await asyncio.wait([starting, downloading], return_when=asyncio.FIRST_COMPLETED)
        finally:
            downloading.cancel()
        if not starting.done():
            on_download()
        await asyncio.shield(starting)

    async def _start(self, spec: RuntimeSpec) -> None:
        await asyncio.to_thread(load_sdk)
        try:
            executable = await find_runtime(spec.executable, spec.pipe_dir, self._downloading.set)
        finally:
            self._downloading.clear()
        runtime = Runtime(spec, executable, self.http)
        await runtime.start()
        for earlier in self._pools:
            earlier.runtime.is_stale = True
        self._pools.append(SessionPool(runtime))
        self._state_dir = spec.state_dir

    def _is_busy(self) -> bool:
        starting = self._starting is not None and not self._starting.done()
        return starting or any(pool.leases for pool in self._pools)

    async def _look_after(self, http: aiohttp.ClientSession) -> None:
        sweep_at = 0.0
        try:
            while True:
                await asyncio.sleep(TICK_SECONDS)
                if self._is_unloaded() and not self._is_busy():
                    return
                try:
                    await self._release_idle()
                    if self._state_dir and time.monotonic() > sweep_at:
                        sweep_at = time.monotonic() + SWEEP_SECONDS
                        await self._sweep(self._state_dir)
                except Exception:
                    log.exception("The Copilot pipe could not tidy up; it will try again")
        finally:
            pools, self._pools, self._http = self._pools, [], None
            for pool in pools:
                await pool.close()
            await http.close()

    async def _release_idle(self) -> None:
        for pool in list(self._pools):
            pool.release_idle()
            unused = time.monotonic() - pool.used_at > RUNTIME_IDLE_SECONDS
            if not pool.leases and (unused or not pool.runtime.is_usable):
                self._pools.remove(pool)
                await pool.close()

    async def _sweep(self, state_dir: Path) -> None:
        for pool in list(self._pools):
            await asyncio.to_thread(pool.runtime.folder.touch)
        await asyncio.to_thread(sweep_expired, state_dir)
        await sweep_deleted_chats(state_dir)

    async def close(self) -> None:
        if self._starting:
            await asyncio.wait([self._starting])
        if self._janitor:
            await asyncio.sleep(0)  # a task that is cancelled before it starts skips its `finally`
            self._janitor.cancel()
            await asyncio.wait([self._janitor])

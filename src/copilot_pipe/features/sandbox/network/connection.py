"""One connection from a command to the proxy's port, which aiohttp reads."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import socket
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from aiohttp import web
from aiohttp.http import RawRequestMessage
from yarl import URL

from copilot_pipe.features.sandbox.network.outbound import IDLE_SECONDS
from copilot_pipe.features.sandbox.network.pace import Pace

# aiohttp would log each malformed request, so that a command could fill the log.
SILENT_LOG = logging.Logger("sandbox", logging.CRITICAL)


def new_request(message: RawRequestMessage, *rest: Any) -> web.BaseRequest:
    """aiohttp would never answer a request whose host it cannot decode. `raw_path` keeps it."""
    plain = (
        message
        if message.path.startswith("/") and message.method != "CONNECT"
        else message._replace(url=URL("/"))
    )
    payload, protocol, writer, task = rest
    return web.BaseRequest(plain, payload, protocol, writer, task, asyncio.get_running_loop())


class ProxyConnection(web.Server):  # type: ignore[type-arg,unused-ignore]  # Newer releases are generic.
    def __init__(
        self,
        answer: Callable[[ProxyConnection, web.BaseRequest], Awaitable[web.StreamResponse]],
        pace: Pace,
    ) -> None:
        super().__init__(
            partial(answer, self),
            request_factory=new_request,
            handler_cancellation=True,
            logger=SILENT_LOG,
            access_log=None,
            lingering_time=0,
            auto_decompress=False,
        )
        self.pace, self._is_lost = pace, asyncio.Event()
        self._deadline = asyncio.timeout(IDLE_SECONDS)

    async def serve(self, accepted: socket.socket) -> None:
        """Return when the command has closed it, or it has been idle for too long."""
        transport, _ = await asyncio.get_running_loop().connect_accepted_socket(self, accepted)
        try:
            with contextlib.suppress(TimeoutError):
                async with self._deadline:
                    await self._is_lost.wait()
        finally:
            self._is_lost.set()
            transport.abort()

    def connection_lost(self, handler: Any, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self._is_lost.set()

    async def passing(self, chunk: bytes) -> bytes:
        """Every chunk in either direction goes through here."""
        await self.pace.spend_on(chunk)
        if not (self._is_lost.is_set() or self._deadline.expired()):
            self._deadline.reschedule(asyncio.get_running_loop().time() + IDLE_SECONDS)
        return chunk

"""The one way out of a sandbox: a proxy on its localhost, whose port the mirror shares."""

from __future__ import annotations

import asyncio
import contextlib
import socket
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, MultiMapping
from yarl import URL

from copilot_pipe.agent.audit import audit
from copilot_pipe.agent.context import ToolContext
from copilot_pipe.core.concurrency import TaskSet
from copilot_pipe.core.errors import ToolError, log
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import code_span
from copilot_pipe.core.text import Text
from copilot_pipe.features.sandbox.network.connection import ProxyConnection
from copilot_pipe.features.sandbox.network.mirror import Mirror
from copilot_pipe.features.sandbox.network.outbound import (
    Outbound,
    RefusedHostError,
    Streams,
    host_label,
)
from copilot_pipe.features.sandbox.network.pace import (
    CHUNK_BYTES,
    MOST_CONNECTIONS,
    REQUEST_SECONDS,
)
from copilot_pipe.features.sandbox.network.switch import ClosedProxy

MOST_TOLD, MOST_AUDITED = 5, 1_000  # A reply names and logs at most so many refusals.
HOP_HEADERS = (
    *("connection", "keep-alive", "transfer-encoding", "te", "trailer", "upgrade", "expect"),
    *("host", "proxy-authorization", "proxy-authenticate", "proxy-connection"),
)
ADDED_HEADERS = ("Accept", "Accept-Encoding", "User-Agent", "Content-Type")
BROKEN_CONNECTION = (OSError, EOFError, aiohttp.ClientError, asyncio.LimitOverrunError)


def end_to_end(headers: MultiMapping[str]) -> CIMultiDict[str]:
    return CIMultiDict((k, v) for k, v in headers.items() if k.lower() not in HOP_HEADERS)


def proxy_target(request: web.BaseRequest) -> URL:
    is_tunnel = request.method == "CONNECT"
    target = request.raw_path
    url = URL(f"https://{target}" if is_tunnel else target, encoded=True)
    if url.scheme != ("https" if is_tunnel else "http") or not (url.raw_host and url.port):
        raise ValueError(target)
    return url.with_host(url.raw_host)  # This refuses what no host's name can hold.


async def pump(
    line: ProxyConnection, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    with contextlib.suppress(OSError):  # Either side may close at any time.
        while chunk := await reader.read(CHUNK_BYTES):
            writer.write(await line.passing(chunk))
            await writer.drain()
        if writer.can_write_eof() and not writer.is_closing():
            writer.write_eof()


@dataclass(repr=False)
class SandboxProxy(ClosedProxy):
    """One reply's."""

    context: ToolContext
    outbound: Outbound
    mirror: Mirror
    _tasks: TaskSet = field(default_factory=TaskSet)
    _audited: set[tuple[str, str]] = field(default_factory=set)
    _told: set[str] = field(default_factory=set)
    _troubles: dict[str, None] = field(default_factory=dict)

    @property
    def leads_out(self) -> bool:
        return self.outbound.is_open or bool(self.outbound.listed.entries)

    def accept(self, accepted: socket.socket) -> None:
        if self.pace.connections >= MOST_CONNECTIONS:
            self._note(f"A user can have {MOST_CONNECTIONS} connections to the proxy at once")
            return accepted.close()

        def release(_: object) -> None:
            self.pace.connections -= 1

        self.pace.connections += 1
        line = ProxyConnection(self._answer, self.pace)
        self._tasks.add(line.serve(accepted)).add_done_callback(release)

    def take_troubles(self) -> list[str]:
        """Give what was refused or failed since the last call. Programs seldom print the cause."""
        troubles, self._troubles = self._troubles, {}
        return list(troubles)

    async def aclose(self) -> None:
        await self._tasks.cancel()

    async def _answer(self, line: ProxyConnection, request: web.BaseRequest) -> web.StreamResponse:
        await self.pace.spend(REQUEST_SECONDS)
        is_for_mirror = request.raw_path.startswith("/") and request.method != "CONNECT"
        try:
            if is_for_mirror:
                return await self.mirror.answer(line, request)
            return await self._pass_on(line, request, proxy_target(request))
        except ValueError:
            return web.Response(status=400)
        except (ToolError, *BROKEN_CONNECTION) as error:
            is_refusal = isinstance(error, ToolError)
            self._note(
                str(error) if is_refusal else f"A connection failed ({type(error).__name__})"
            )
            # An error page in place of a plain request's answer would be saved as the data.
            if request.writer.output_size or not (is_for_mirror or request.method == "CONNECT"):
                request.protocol.force_close()
            return web.Response(status=403 if is_refusal else 502)
        except Exception as error:
            log.warning("The sandbox's proxy failed: %s", type(error).__name__)
            raise

    async def _pass_on(
        self, line: ProxyConnection, request: web.BaseRequest, url: URL
    ) -> web.StreamResponse:
        try:
            addresses = await self.outbound.addresses(url)
        except RefusedHostError as refusal:
            self._audit(refusal.host, "refused")
            if len(self._told) < MOST_TOLD:
                self._told.add(refusal.host)
                key = Say.host_not_listed if refusal.is_unlisted else Say.host_not_public
                self.context.reply.notice(Text(key, host=code_span(refusal.host)))
            raise
        self._audit(host_label(url), "allowed")
        if request.method == "CONNECT":
            return await self._tunnel(line, request, await self.outbound.tunnel(url, addresses))
        body = (await line.passing(chunk) async for chunk in request.content.iter_any())
        headers = end_to_end(request.headers)
        headers["Connection"] = "close"  # No other user's request follows on this connection.
        async with self.outbound.request(
            request.method,
            url,
            addresses,
            headers,
            data=body if request.body_exists else None,
            skip_auto_headers=ADDED_HEADERS,
            auto_decompress=False,
        ) as answer:
            response = web.StreamResponse(status=answer.status, headers=end_to_end(answer.headers))
            await response.prepare(request)
            async for chunk in answer.content.iter_chunked(CHUNK_BYTES):
                await response.write(await line.passing(chunk))
        return response

    async def _tunnel(
        self, line: ProxyConnection, request: web.BaseRequest, far: Streams
    ) -> web.StreamResponse:
        with contextlib.ExitStack() as closing:
            closing.callback(request.protocol.force_close)
            closing.callback(far[1].transport.abort)
            if not request.transport:
                raise ConnectionResetError
            request.transport.pause_reading()  # From here on the bytes are not HTTP.
            near = await asyncio.open_connection(
                sock=request.transport.get_extra_info("socket").dup()
            )
            closing.callback(near[1].transport.abort)
            near[1].transport.set_write_buffer_limits(0)  # Nothing is left to lose at the end.
            near[1].write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            upward = asyncio.create_task(pump(line, near[0], far[1]))
            closing.callback(upward.cancel)
            await pump(line, far[0], near[1])
        return web.Response()

    def _note(self, trouble: str) -> None:
        if len(self._troubles) < MOST_TOLD:
            self._troubles[trouble] = None

    def _audit(self, host: str, outcome: str) -> None:
        is_flood = outcome == "refused" and len(self._audited) >= MOST_AUDITED
        if (host, outcome) not in self._audited and not is_flood:
            self._audited.add((host, outcome))
            audit(self.context.settings, self.context.reply, {"host": host, "outcome": outcome})

"""Requests and tunnels to the hosts that a user's agent may reach, by the server's own proxy."""

from __future__ import annotations

import asyncio
import base64
import contextlib
import re
import ssl
import urllib.request
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import Any

import aiohttp
from yarl import URL

from copilot_pipe.agent.context import ToolContext
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.errors import SettingError, ToolError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.text import Text
from copilot_pipe.openwebui.server import HostServer
from copilot_pipe.providers.addresses import ListedHosts, look_up_host, only_to, sandbox_hosts
from copilot_pipe.providers.http import CONNECT_SECONDS

IDLE_SECONDS = 120
Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class RefusedHostError(ToolError):
    def __init__(self, url: URL, *, is_unlisted: bool) -> None:
        self.host, self.is_unlisted = host_label(url), is_unlisted
        cause = "is not in SANDBOX_HOSTS" if is_unlisted else "has no public address"
        super().__init__(f"{self.host} {cause}")


def host_label(url: URL) -> str:
    port = "" if url.port in (80, 443) else f":{url.port}"
    return f"{ascii(url.host_subcomponent)[1:-1][:253]}{port}"


def listed_hosts(context: ToolContext) -> ListedHosts:
    """A mistake in SANDBOX_HOSTS opens nothing, and stops nothing else that the agent does."""
    try:
        return sandbox_hosts(context.settings.admin.SANDBOX_HOSTS)
    except SettingError as error:
        context.reply.notice(Text(Say.hosts_are_closed, cause=error.text))
        return ListedHosts()


def may_download(context: ToolContext, server: HostServer) -> bool:
    return context.settings.admin.ENABLE_DOWNLOADS and not server.is_offline()


def basic_authorization(url: URL) -> str:
    pair = f"{url.user or ''}:{url.password or ''}"
    return f"Basic {base64.b64encode(pair.encode()).decode()}"


def servers_proxy(url: URL) -> URL | None:
    proxy = urllib.request.getproxies().get(url.scheme)
    if not proxy or urllib.request.proxy_bypass(str(url.raw_host)):
        return None
    return URL(proxy if "://" in proxy else f"http://{proxy}")


async def tunnel_through(proxy: URL, target: URL) -> Streams:
    secure = await in_thread(ssl.create_default_context) if proxy.scheme == "https" else None
    reader, writer = await asyncio.open_connection(proxy.host, proxy.port, ssl=secure)
    with contextlib.ExitStack() as unless_open:
        unless_open.callback(writer.close)
        place = f"{target.host_subcomponent}:{target.port}"
        lines = [f"CONNECT {place} HTTP/1.1", f"Host: {place}"]
        lines += [f"Proxy-Authorization: {basic_authorization(proxy)}"] if proxy.user else []
        writer.write("\r\n".join([*lines, "", ""]).encode())
        if not re.match(rb"HTTP/\S+ 2", await reader.readuntil(b"\r\n\r\n")):
            raise ConnectionRefusedError("the server's proxy refused it")
        unless_open.pop_all()
    return reader, writer


@dataclass(frozen=True, repr=False)
class Outbound:
    http: aiohttp.ClientSession
    listed: ListedHosts
    is_open: bool  # Every public host may be reached.

    async def addresses(self, url: URL) -> list[str]:
        """Give what a connection may be made to, or raise."""
        if self.listed.vouches_for(url):
            return [str(url.raw_host)]
        if not (self.is_open or self.listed.covers(url)):
            raise RefusedHostError(url, is_unlisted=True)
        if not self.listed.allows(url, found := await look_up_host(url)):
            raise RefusedHostError(url, is_unlisted=False)
        return list(map(str, found))

    @contextlib.asynccontextmanager
    async def request(
        self,
        method: str,
        url: URL,
        addresses: list[str],
        headers: Mapping[str, str],
        **options: Any,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """It follows no redirect, since each has to be judged."""
        is_signed = bool(url.user) or "Authorization" in headers
        guard = only_to(addresses, ConnectionError(), has_authorization=is_signed)
        limits = aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=IDLE_SECONDS)
        options |= {"timeout": limits, "middlewares": [guard], "allow_redirects": False}
        async with self.http.request(method, url, headers=headers, **options) as response:
            yield response

    async def tunnel(self, url: URL, addresses: list[str]) -> Streams:
        async def connect(address: str) -> Streams:
            async with asyncio.timeout(CONNECT_SECONDS):
                if proxy := servers_proxy(url):
                    return await tunnel_through(proxy, url.with_host(address))
                return await asyncio.open_connection(address, url.port)

        for address in addresses[:-1]:
            with contextlib.suppress(OSError):  # The last address gives the error.
                return await connect(address)
        return await connect(addresses[-1])

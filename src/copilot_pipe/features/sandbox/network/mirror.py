"""A mirror of the server's package indexes, for pip and npm in a sandbox. It only reads.

Of a command's request, only a package's name and a file's name are sent on.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import tempfile
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO
from urllib.parse import quote, urljoin

import aiohttp
from aiohttp import web
from yarl import URL

from copilot_pipe.config.package_names import EVERY_PACKAGE, only_allowed, project_name
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.errors import ToolError
from copilot_pipe.features.sandbox.network.connection import ProxyConnection
from copilot_pipe.features.sandbox.network.index_pages import (
    LARGEST_METADATA,
    IndexLink,
    index_link,
    is_file_of,
    links_on,
    npm_dependencies,
    python_dependencies,
)
from copilot_pipe.features.sandbox.network.indexes import NotInIndexError, PackageSource
from copilot_pipe.features.sandbox.network.pace import MOST_CONNECTIONS
from copilot_pipe.workspace.quota import spare_disk

PYTHON_INDEX = "/-/python/"  # No npm package has such a name.
PYTHON_REQUEST = re.compile(rf"{PYTHON_INDEX}([a-zA-Z0-9][\w.-]{{0,200}})/([^/]{{0,300}})", re.A)
NPM_NAME = r"(?:@\w[\w.-]{0,100}/)?\w[\w.-]{0,200}"
NPM_RECORD = re.compile(rf"/({NPM_NAME})", re.A)
# An archive's address keeps the path of the registry that it was first fetched from.
NPM_ARCHIVE = re.compile(rf"/({NPM_NAME})/-/({NPM_NAME}\.tgz)$", re.A)
SHORT_RECORD = "application/vnd.npm.install-v1+json"
LARGEST_PACKAGE_FILE = 4 << 30
MOST_KEPT_PAGES, LINKS_AT_ONCE = 32, 200
Dependencies = Callable[[IO[bytes]], set[str]]
PackageFiles = dict[str, tuple[PackageSource, URL, IndexLink]]  # The URL is the link's page.


@dataclass(repr=False)
class Mirror:
    """One reply's. With a list of allowed packages, it learns what these depend on."""

    http: aiohttp.ClientSession
    sources: Callable[[str], Awaitable[list[PackageSource]]]
    allowed: set[str]
    scratch: Path
    _needed: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    _pages: dict[str, PackageFiles] = field(default_factory=dict)

    async def answer(self, line: ProxyConnection, request: web.BaseRequest) -> web.StreamResponse:
        if request.method != "GET":
            raise ToolError("The package mirror only reads")
        with contextlib.suppress(NotInIndexError):
            if found := PYTHON_REQUEST.fullmatch(request.path):
                return await self._python(line, request, project_name(found[1]), found[2])
            if found := NPM_ARCHIVE.search(request.path) or NPM_RECORD.fullmatch(request.path):
                return await self._npm(line, request, *found.groups())
        return web.Response(status=404)

    @property
    def _is_open(self) -> bool:
        return EVERY_PACKAGE in self.allowed

    def _require_allowed(self, tool: str, name: str) -> None:
        if not self.allowed:
            raise ToolError("The admin allows no packages (PACKAGE_INSTALLS or OFFLINE_MODE)")
        if not (self._is_open or project_name(name) in self.allowed | self._needed[tool]):
            raise ToolError(f"{name} is not allowed. {only_allowed(self.allowed)}".rstrip("."))

    async def _python(
        self, line: ProxyConnection, request: web.BaseRequest, project: str, name: str
    ) -> web.StreamResponse:
        self._require_allowed("pip", project)
        if not (files := self._pages.get(project)):
            files = self._pages[project] = await self._python_files(line, project)
            if len(self._pages) > MOST_KEPT_PAGES:
                del self._pages[next(iter(self._pages))]
        if not (name.removesuffix(".metadata") in files if name else files):
            return web.Response(status=404)
        if not name:
            page = "\n".join(["<!DOCTYPE html>", *(link.anchor for *_, link in files.values())])
            return web.Response(body=await line.passing(page.encode()), content_type="text/html")
        source, page_url, link = files[name.removesuffix(".metadata")]
        url = URL(urljoin(str(page_url), link.href), encoded=True)
        url = url.with_name(name, keep_query=True) if name != link.name else url
        async with source.read(self.http, url, {"Accept-Encoding": "identity"}) as (_, chunks):
            return await self._relay(line, request, chunks, "pip", python_dependencies)

    async def _python_files(self, line: ProxyConnection, project: str) -> PackageFiles:
        """One index that fails fails the request, or another's package could take its place."""
        files: PackageFiles = {}
        for source in await self.sources("pip"):
            with contextlib.suppress(NotInIndexError):
                url, links = await self._links(line, source, project)
                started = time.perf_counter()
                while some := list(itertools.islice(links, LINKS_AT_ONCE)):
                    for link in some:
                        # What a source archive depends on is known only once it is built.
                        is_usable = self._is_open or link.name.endswith(".whl")
                        if is_usable and is_file_of(project, link.name):
                            files.setdefault(link.name, (source, url, link))
                    await line.pace.spend(time.perf_counter() - started)
                    started = time.perf_counter()
        return files

    async def _links(
        self, line: ProxyConnection, source: PackageSource, project: str
    ) -> tuple[URL, Iterator[IndexLink]]:
        url = source.root if source.is_flat else source.root / project / ""
        if url.scheme == "file" and await in_thread(os.path.isdir, url.path):
            names = await in_thread(os.listdir, url.path)
            if source.is_flat or "index.html" not in names:
                return url / "", (index_link(quote(name), {}) for name in names)
            url /= "index.html"
        page = bytearray()
        async with source.read(self.http, url, {"Accept": "text/html"}) as (url, chunks):
            async for chunk in chunks:
                page += await line.passing(chunk)
                if len(page) > LARGEST_METADATA:
                    raise ToolError(f"The index's page for {project} is too large")
        return url, links_on(page.decode(errors="replace"))

    async def _npm(
        self, line: ProxyConnection, request: web.BaseRequest, name: str, archive: str = ""
    ) -> web.StreamResponse:
        self._require_allowed("npm", name)
        sources = {source.scope: source for source in await self.sources("npm")}
        if not (source := sources.get(name.partition("/")[0]) or sources.get("")):
            raise ToolError("The server has no npm")
        path = f"{name}/-/{archive}" if archive else name.replace("/", "%2f")
        url = URL(f"{str(source.root).rstrip('/')}/{path}", encoded=True)
        is_short = SHORT_RECORD in request.headers.get("Accept", "")
        kinds = f"{SHORT_RECORD}, " * is_short + "application/json; q=0.8, */*; q=0.5"
        async with source.read(self.http, url, {"Accept": kinds}) as (_, chunks):
            return await self._relay(
                line, request, chunks, "npm", None if archive else npm_dependencies
            )

    async def _relay(
        self,
        line: ProxyConnection,
        request: web.BaseRequest,
        chunks: AsyncIterator[bytes],
        tool: str,
        dependencies: Dependencies | None,
    ) -> web.StreamResponse:
        """The response ends only when the package's dependencies are allowed too."""
        response, size = web.StreamResponse(), 0
        await response.prepare(request)
        with contextlib.ExitStack() as resources:
            copy: IO[bytes] | None = None
            largest = LARGEST_PACKAGE_FILE
            if dependencies and not self._is_open:
                opened = await in_thread(lambda: tempfile.TemporaryFile(dir=self.scratch))  # noqa: SIM115
                copy = resources.enter_context(opened)
                largest = min(
                    largest, await in_thread(spare_disk, self.scratch) // MOST_CONNECTIONS
                )
            async for chunk in chunks:
                if (size := size + len(chunk)) > largest:
                    raise ToolError(f"A package's file can have at most {largest >> 20:,} MB")
                await response.write(await line.passing(chunk))
                if copy:
                    await in_thread(copy.write, chunk)
            if copy and dependencies:
                self._needed[tool] |= await in_thread(dependencies, copy)
        return response

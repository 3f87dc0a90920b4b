"""The indexes that the server's own pip and npm use, and reading from them."""

from __future__ import annotations

import contextlib
import json
import os
import ssl
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from functools import cached_property
from pathlib import Path
from typing import IO

import aiohttp
from pydantic import BaseModel
from yarl import URL

from copilot_pipe.core.concurrency import SharedTask, in_thread
from copilot_pipe.core.errors import ToolError
from copilot_pipe.features.sandbox.launcher import Confinement, SandboxFolders
from copilot_pipe.features.sandbox.network.outbound import IDLE_SECONDS, basic_authorization
from copilot_pipe.features.sandbox.network.pace import CHUNK_BYTES
from copilot_pipe.features.sandbox.own_programs import OwnProgram, scratch_folder
from copilot_pipe.providers.http import CONNECT_SECONDS

INDEX_READER = (Path(__file__).parents[3] / "programs/read_indexes.py").read_text()
INDEXES_SECONDS = 600  # A change to pip's or npm's configuration counts after this time.


class NotInIndexError(ToolError): ...


class PackageSource(BaseModel):
    url: str
    is_flat: bool = False  # One page or folder holds the files of all packages.
    scope: str = ""
    authorization: str = ""
    authorities: str = ""
    certificate: str = ""
    is_verified: bool = True
    proxy: str = ""

    @cached_property
    def tls(self) -> ssl.SSLContext | bool:
        """It blocks."""
        context = ssl.create_default_context()
        if self.authorities:
            context.load_verify_locations(self.authorities)
        if self.certificate:
            context.load_cert_chain(self.certificate)
        return self.is_verified and context

    @property
    def root(self) -> URL:
        return URL(self.url).with_user(None)

    def credentials_for(self, url: URL) -> dict[str, str]:
        """They go to the index's own server alone, and aiohttp drops them on a redirect."""
        own = URL(self.url)
        value = basic_authorization(own) if own.user else self.authorization
        return {"Authorization": value} if value and url.origin() == own.origin() else {}

    @contextlib.asynccontextmanager
    async def read(
        self, http: aiohttp.ClientSession, url: URL, headers: dict[str, str]
    ) -> AsyncIterator[tuple[URL, AsyncIterator[bytes]]]:
        """Yield the address after any redirect, and the content."""
        if url.scheme == "file" == self.root.scheme:
            try:
                file = await in_thread(open, url.path, "rb")
            except OSError:
                raise NotInIndexError("The package index has no such file") from None
            with file:
                yield url, file_chunks(file)
            return
        async with http.get(
            url,
            headers=headers | self.credentials_for(url),
            ssl=await in_thread(lambda: self.tls),
            proxy=self.proxy or None,
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=IDLE_SECONDS),
        ) as response:
            if not response.ok:  # Its words and its address could hold a secret.
                kind = NotInIndexError if response.status == 404 else ToolError
                raise kind(f"The server's package index answered {response.status}")
            yield response.url, response.content.iter_chunked(CHUNK_BYTES)


async def file_chunks(file: IO[bytes]) -> AsyncIterator[bytes]:
    while chunk := await in_thread(file.read, 4 * CHUNK_BYTES):
        yield chunk


class PackageIndexes:
    """A worker's. pip and npm are asked when a command first needs them."""

    def __init__(self) -> None:
        self._reading: defaultdict[str, SharedTask[list[PackageSource]]] = defaultdict(SharedTask)
        self._found: dict[str, list[PackageSource]] = {}

    async def sources(self, tool: str, options: list[str], state_dir: Path) -> list[PackageSource]:
        async def read() -> list[PackageSource]:
            async with scratch_folder(state_dir) as folder:
                unconfined = Confinement(SandboxFolders(folder, folder))
                reader = OwnProgram(INDEX_READER, unconfined, 1 << 20, os.environ)
                code, output = await reader.run(tool, *options)
            if code:
                raise ToolError(f"The configuration of the server's {tool} cannot be read")
            return [PackageSource(**fields) for fields in json.loads(output)]

        reading = self._reading[tool]
        if tool not in self._found or time.monotonic() - reading.started_at > INDEXES_SECONDS:
            self._found[tool] = await reading.join(read)
        return self._found[tool]

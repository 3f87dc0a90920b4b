"""The tool `download`. An address can carry data out, so the user confirms the model's own."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import IO
from urllib.parse import urljoin

import aiohttp
from pydantic import BaseModel
from yarl import URL

from copilot_pipe.agent.approvals import DECLINED
from copilot_pipe.agent.audit import AUDIT_ENDING, audit
from copilot_pipe.agent.context import ToolContext
from copilot_pipe.agent.tool import typed_tool
from copilot_pipe.agent.toolset import Contribution
from copilot_pipe.config.parsing import read_value
from copilot_pipe.core.branch import stored_text
from copilot_pipe.core.concurrency import finish_despite_stop, in_thread
from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import ATTACHMENT_TAGS, fenced, without_blocks
from copilot_pipe.core.messages import ToolOutput
from copilot_pipe.core.text import Text
from copilot_pipe.features.sandbox.access import Sandboxes
from copilot_pipe.features.sandbox.network.outbound import (
    Outbound,
    host_label,
    listed_hosts,
    may_download,
)
from copilot_pipe.features.sandbox.network.pace import CHUNK_BYTES, Pace
from copilot_pipe.features.sandbox.own_programs import scratch_folder
from copilot_pipe.openwebui.context import RequestContext
from copilot_pipe.workspace.paths import relative_inside, write_inside
from copilot_pipe.workspace.quota import NoSpaceError

LARGEST_DOWNLOAD = 1 << 30
FETCH_SECONDS = 600
LONGEST_ADDRESS, MOST_REDIRECTS = 4_000, 10
REDIRECTS = (301, 302, 303, 307, 308)
WRITTEN_ADDRESS = re.compile(r"[^\s<>\"`“”「」，。、；（）]+")
ADDRESS_ENDS = ".,;:!?'’*_)]"  # People put these right behind an address.


class Download(BaseModel):
    url: str
    path: str = ""


def read_address(text: str) -> URL:
    with contextlib.suppress(ValueError):
        url = URL(text if "://" in text else f"https://{text}").with_fragment(None)
        if (
            url.scheme in ("http", "https")
            and url.host
            and url.port
            and len(text) <= LONGEST_ADDRESS
        ):
            return url.with_host(url.host)  # This refuses what no host's name can hold.
    raise ToolError(f"url must be an http or https address of up to {LONGEST_ADDRESS} characters.")


def is_written_in(text: str, url: URL) -> bool:
    """The whole address must be there, since the model could add to a part of it."""
    for word in WRITTEN_ADDRESS.findall(text):
        start = re.search(r"(?i)https?://", word)
        word = word[start.start() :] if start else word.lstrip("(['‘*_")
        for ending in (
            range(len(word.rstrip(ADDRESS_ENDS)), len(word) + 1)[:8] if "." in word else ()
        ):
            with contextlib.suppress(ToolError):
                written = read_address(word[:ending])
                if written == (url if start else url.with_scheme("https")):
                    return True
    return False


@dataclass(frozen=True, repr=False)
class Downloader:
    context: ToolContext
    outbound: Outbound
    pace: Pace

    async def run(self, given: Download) -> ToolOutput:
        url, workspace = read_address(read_value(given.url).strip("<>")), self.context.workspace
        root, name = await workspace.path(), PurePosixPath(url.path).name or "download"
        path = given.path + name if given.path.endswith("/") else given.path or name
        path = await in_thread(relative_inside, root, path)
        if await in_thread(os.path.lexists, root / path):
            raise ToolError(f"{path} exists already. Give another path.")
        storage = workspace.storage
        free = await in_thread(lambda: storage.space_in(storage.measure(root)))
        async with scratch_folder(self.context.settings.state_dir) as folder:
            with await in_thread(open, folder / "download", "w+b") as file:
                kind = await self._fetch(url, file, min(free.size, LARGEST_DOWNLOAD))
                async with workspace.exclusive():
                    if not await workspace.has_space(size := file.tell()):
                        raise NoSpaceError(storage, workspace.limit_reached or "disk")
                    await finish_despite_stop(in_thread(copy_inside, file, root, path))
        return ToolOutput(f"Saved {path}: {size:,} bytes of {kind[:100]}.")

    async def _fetch(self, url: URL, file: IO[bytes], room: int) -> str:
        """Give the content's type."""
        is_users = await self._is_users(url)
        for _ in range(MOST_REDIRECTS):
            # A listed host can redirect wherever the model has told it to.
            if not (is_users or self.outbound.listed.covers(url)):
                is_users = await self._confirm(url)
            self.context.reply.progress(Text(Say.downloading_file, host=host_label(url)))
            seconds = min(self.context.settings.tool_timeout or FETCH_SECONDS, FETCH_SECONDS)
            try:
                async with (
                    asyncio.timeout(seconds),
                    self.outbound.request("GET", url, await self._addresses(url), {}) as response,
                ):
                    if response.status not in REDIRECTS:
                        await self._save(response, file, room)
                        return response.content_type
                    url = read_address(urljoin(str(url), response.headers.get("Location", "")))
            except TimeoutError:
                raise ToolError(
                    f"{host_label(url)} fell silent, or took over {seconds} seconds."
                ) from None
            except (
                aiohttp.ClientError,
                OSError,
            ) as error:  # Its words could name the server's proxy.
                raise ToolError(f"{host_label(url)} failed ({type(error).__name__}).") from None
        raise ToolError(f"The address redirects more than {MOST_REDIRECTS} times.")

    async def _is_users(self, url: URL) -> bool:
        if AUDIT_ENDING.get().get("shown"):  # The user has just approved this very call.
            return True
        written = (stored_text(one) for one in self.context.messages if one.role == "user")
        texts = [without_blocks(text, *ATTACHMENT_TAGS) for text in written]
        return await in_thread(is_written_in, "\n".join(texts), url)

    async def _confirm(self, url: URL) -> bool:
        title, reply = Text(Say.confirm_download, host=host_label(url)), self.context.reply
        question = f"{reply.render(Text(Say.download_sends))}\n\n{fenced(str(url))}"
        if not await self.context.approvals.confirm(title, question):
            raise ToolError(f"{DECLINED} An address that the user writes needs no approval.")
        return True

    async def _addresses(self, url: URL) -> list[str]:
        entry = {"host": host_label(url), "outcome": "refused"}
        try:
            addresses, entry["outcome"] = await self.outbound.addresses(url), "allowed"
            return addresses
        finally:
            audit(self.context.settings, self.context.reply, entry)

    async def _save(self, response: aiohttp.ClientResponse, file: IO[bytes], room: int) -> None:
        if response.status != 200:
            raise ToolError(f"The site answered {response.status}.")
        too_large = ToolError(
            f"The file is larger than the {max(room, 0) >> 20:,} MB that it may take."
        )
        if (response.content_length or 0) > room:
            raise too_large
        async for chunk in response.content.iter_chunked(4 * CHUNK_BYTES):
            if file.tell() + len(chunk) > room:
                raise too_large
            await self.pace.spend_on(chunk)
            await in_thread(file.write, chunk)


def copy_inside(file: IO[bytes], workspace: Path, path: str) -> None:
    file.seek(0)
    with write_inside(workspace, path, replace=False) as target:
        shutil.copyfileobj(file, target)


def downloads_feature(
    context: ToolContext, given: RequestContext, sandboxes: Sandboxes
) -> Contribution:
    if not may_download(context, given.host.server):
        return Contribution()
    outbound = Outbound(given.http, listed_hosts(context), is_open=True)
    downloader = Downloader(context, outbound, sandboxes.paces[context.request.user_id])
    description = "Save a public address as a new file."
    tool = typed_tool("download", description, Download, downloader.run, uses_computer=True)
    return Contribution([replace(tool, has_own_clock=True)])

"""Turning the paths that the model links into addresses that the reader can open."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Awaitable, Callable
from pathlib import PurePosixPath
from urllib.parse import unquote

from copilot_pipe.core.concurrency import cancel_all
from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.text import Text
from copilot_pipe.features.publishing.publish import IMAGE_SUFFIXES, StoredFile
from copilot_pipe.openwebui.reply import Reply

LINK_TARGET = re.compile(
    r"\]\((?P<target><[^<>\n]{1,500}>|(?:[^()\n]|\([^()\n]{0,50}\)){1,500})\)"
    r"|\](\([^\n]{0,500})?\Z"  # The rest of this one may still come.
)
# Models write a path as the computers that they were trained on had it.
PATH_SCHEME = re.compile(r"(sandbox|file|attachment|computer):(//)?", re.I)
FOREIGN_ROOT = re.compile(r"^/+(mnt/data/|workspace/)?")
WEB_ADDRESS = re.compile(r"[a-z][a-z0-9+]{1,20}:|//|#|www\.|/(api|static)/|/[^.]*$|[./]*$", re.I)
MOST_LINKS = 50
NO_PICTURE = "/api/v1/files/missing/content"  # For a bare path the page would show its own logo.


def linked_path(target: str) -> str:
    """Give "" for a link that does not lead to the agent's computer."""
    target = re.sub(r' +"[^"]*"$', "", target).strip("<> ")
    if scheme := PATH_SCHEME.match(target):
        target = target[scheme.end() :]
    return "" if WEB_ADDRESS.match(target) else unquote(re.sub(r"#[\w=-]*$|:\d+$", "", target))


def open_code_mark(markdown: str, opening: str) -> str:
    """Give the mark of the code that is still open after the text, given the one before it."""
    for mark in re.findall("`+|~~~+", markdown):
        opening = "" if mark == opening else opening or mark
    return opening


class FileLinks:
    """One answer passes to the reply, but waits while a linked file is stored."""

    def __init__(self, reply: Reply, store: Callable[[str], Awaitable[StoredFile]]) -> None:
        self._reply, self._store = reply, store
        self._shown, self._held = list[str](), ""
        self._scanned, self._code_mark = 0, ""  # Each shown piece is scanned for code only once.
        self._storing: asyncio.Task[None] | None = None
        self._urls: dict[str, str] = {}

    def thinking(self, text: str) -> None:
        self._reply.thinking(text)

    def text(self, text: str) -> None:
        self._held += text
        while not self._storing and (link := LINK_TARGET.search(self._held)):
            self._pass_on(link.start())
            if not link["target"]:
                return
            self._code_mark = open_code_mark("".join(self._shown[self._scanned :]), self._code_mark)
            self._scanned = len(self._shown)
            if not self._code_mark and (path := linked_path(link["target"])):
                self._storing = asyncio.create_task(self._replace(link, path))
            else:
                self._pass_on(len(link[0]))
        if not self._storing:
            self._pass_on(len(self._held))

    async def finish(self, written: str) -> str:
        """Give the answer as the chat has it."""
        while self._storing:
            await self._storing
        self._pass_on(len(self._held))
        return "".join(self._shown) if self._urls else written

    async def aclose(self) -> None:
        await cancel_all([self._storing] if self._storing else [])
        self._pass_on(len(self._held))

    def _pass_on(self, length: int) -> None:
        text, self._held = self._held[:length], self._held[length:]
        if text:
            self._shown.append(text)
            self._reply.text(text)

    async def _replace(self, link: re.Match[str], path: str) -> None:
        if path not in self._urls and len(self._urls) < MOST_LINKS:
            self._urls[path] = await self._url(path)
        url = self._urls.get(path) or NO_PICTURE * path.lower().endswith(IMAGE_SUFFIXES)
        # A link to nothing would open the host's home page. The space makes it plain text.
        target = f"]({url})" if url else f"] ({link['target']})"
        self._held, self._storing = target + self._held[len(link[0]) :], None
        self._pass_on(len(target))
        self.text("")

    async def _url(self, path: str) -> str:
        for reading in dict.fromkeys([path, FOREIGN_ROOT.sub("", path)]):
            try:
                return (await self._store(reading)).url
            except (ToolError, OSError) as error:
                detail = error.strerror if isinstance(error, OSError) else error
        if PurePosixPath(path).suffix:
            self._reply.notice(Text(Say.no_download, name=path, detail=detail))
        return ""

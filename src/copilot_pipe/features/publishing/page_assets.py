"""Putting a page's local pictures, styles, scripts and fonts into the page itself."""

from __future__ import annotations

import base64
import html
import mimetypes
import posixpath
import re
import tempfile
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import BinaryIO
from urllib.parse import quote, unquote

from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.errors import ToolError
from copilot_pipe.features.publishing.page_text import decode_web_text, page_as_utf8

MAX_EMBED_BYTES = 5_000_000
MOST_PAGE_ASSETS = 50
LOCAL_ASSET = re.compile(
    r"""(<(?:img|script|link|source)\b[^<>]{0,300}?\s(?:src|href)="""
    r"""|(?-i:(?<![\w.])url)\(|@import )"""
    r"""(["']?)(?![a-z]{1,10}:|//|/api/|#|url\()"""
    r"""((?<=["'])[^"'<>\n]{1,500}|[^"'<>()\s]{1,500})""",
    re.I,
)
ASSET_TYPES = ("image/", "font/", "audio/", "video/", "text/css", "text/javascript")


def base64_url(kind: str, content: bytes) -> str:
    return f"data:{kind};charset=utf-8;base64,{base64.b64encode(content).decode()}"


@dataclass(repr=False)
class PageAssets:
    fetch: Callable[[str, BinaryIO], Awaitable[object]]
    language: str = ""  # The user's language helps to tell a file's encoding.
    missing: list[str] = field(default_factory=list)
    _urls: dict[str, str] = field(default_factory=dict)
    _room: int = 2 * MAX_EMBED_BYTES

    async def put_into(self, text: str, folder: PurePosixPath, encoding: str = "") -> str:
        """A file that states no encoding may have `encoding`, which the text was saved in."""
        pieces = await in_thread(LOCAL_ASSET.split, text)
        for place in range(3, len(pieces), 4):  # Each fourth piece is an address.
            name = unquote(re.split("[?#]", html.unescape(pieces[place]))[0]).lstrip("/")
            path = posixpath.normpath(folder / name)
            if path not in self._urls and len(self._urls) < MOST_PAGE_ASSETS:
                self._urls[path] = ""  # Style sheets can import each other.
                self._urls[path] = await self._data_url(path, encoding)
            if 0 < len(url := self._urls.get(path, "")) <= self._room:
                self._room -= len(url)
                pieces[place] = url
            elif name not in self.missing and len(self.missing) < MOST_PAGE_ASSETS:
                self.missing.append(name)
        return "".join(pieces)

    async def _data_url(self, path: str, inherited: str) -> str:
        kind = (mimetypes.guess_type(path)[0] or "").replace("application/j", "text/j")
        if not kind.startswith(ASSET_TYPES):
            return ""
        with tempfile.TemporaryFile() as file:
            try:
                await self.fetch(path, file)
            except (ToolError, OSError):
                return ""
            if file.tell() > MAX_EMBED_BYTES:
                return ""
            file.seek(0)
            content = await in_thread(file.read)
        if not kind.startswith(("text/", "image/svg")):
            return base64_url(kind, content)
        text, encoding = await in_thread(decode_web_text, content, self.language, inherited)
        if kind == "text/javascript":
            return base64_url(kind, text.encode())
        if kind != "text/css":  # Chromium reads an SVG picture only as UTF-8.
            return base64_url(kind, await in_thread(page_as_utf8, text))
        # A style sheet stays legible, because `rich_page` looks for the colours that a page sets.
        style = await self.put_into(text, PurePosixPath(path).parent, encoding)
        return f"data:{kind};charset=utf-8,{await in_thread(quote, style, ':')}"

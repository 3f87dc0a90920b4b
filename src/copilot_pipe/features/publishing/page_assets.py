"""Putting a page's local pictures, styles, scripts and fonts into the page itself."""

from __future__ import annotations

import base64
import html
import json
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
from copilot_pipe.core.json_values import Json, as_object, as_text, parse_json
from copilot_pipe.features.publishing.page_scripts import (
    BUILT_NAME,
    INLINE_SCRIPT,
    MODULE_NAME,
    NAMED_FILE,
    page_address,
    with_hash_changes,
    with_loader,
)
from copilot_pipe.features.publishing.page_text import decode_web_text, page_as_utf8

MAX_EMBED_BYTES = 5_000_000
MOST_PAGE_ASSETS = 100
LOCAL_ASSET = re.compile(
    r"""(<(?:img|image|script|link|source|audio|video)\b[^<>]{0,300}?[\s:](?:src|href)="""
    r"""|\sposter="""
    r"""|(?-i:(?<![\w.])url)\(|@import )"""
    r"""(["']?)(?![a-z]{1,10}:|//|/api/|#|url\()"""
    r"""((?<=["'])[^"'<>\n]{1,500}|[^"'<>()\s]{1,500})""",
    re.I,
)
SOURCE_SET = re.compile(r"""(\ssrcset=["'])([^"':$]{1,2000})(?=["'])""", re.I)
ASSET_TYPES = ("image/", "font/", "audio/", "video/", "text/css", "text/javascript")
LOCAL_MODULE = re.compile(r"\.{0,2}/(?!/)")


def base64_url(kind: str, content: bytes) -> str:
    return f"data:{kind};charset=utf-8;base64,{base64.b64encode(content).decode()}"


def media_type(path: str) -> str:
    kind = mimetypes.guess_type(path)[0] or "application/octet-stream"
    return kind.replace("application/javascript", "text/javascript")


def joined_path(folder: PurePosixPath, address: str) -> str:
    return posixpath.normpath(folder / unquote(re.split("[?#]", address)[0]).lstrip("/"))


@dataclass(repr=False)
class PageAssets:
    fetch: Callable[[str, BinaryIO], Awaitable[object]]
    names_in: Callable[[str], Awaitable[list[str]]]  # It lists a folder.
    folder: PurePosixPath  # The page lies here.
    language: str = ""  # The user's language helps to tell a file's encoding.
    missing: list[str] = field(default_factory=list)
    loaded: dict[str, str] = field(default_factory=dict)  # Scripts may load these while they run.
    sources: list[str] = field(default_factory=list)  # The text of its scripts and style sheets.
    _urls: dict[str, str] = field(default_factory=dict)
    _modules: dict[str, None] = field(default_factory=dict)
    _import_map: Json = field(default_factory=dict)
    _room: int = 2 * MAX_EMBED_BYTES
    _encoding: str = ""  # A script that states no encoding may have the page's.

    async def whole_page(self, text: str, encoding: str = "") -> str:
        pieces, self._encoding = await in_thread(INLINE_SCRIPT.split, text), encoding
        for place in range(2, len(pieces), 4):  # Each fourth piece is a script.
            if "importmap" in pieces[place - 1] and (own := as_object(parse_json(pieces[place]))):
                self._import_map, pieces[place - 1 : place + 2] = own, ["", "", ""]
            else:
                pieces[place] = await self._with_modules(pieces[place], self.folder)
        page = await self._put_into("".join(pieces), self.folder, encoding)
        page = with_hash_changes(await self._with_source_sets(page))
        await self._take_named_files(page, self.folder)
        modules = {page_address(p): url for p in self._modules if (url := self._spend(p))}
        imports = as_object(self._import_map.get("imports")) | modules
        return with_loader(page, self.folder, self.loaded, self._import_map | {"imports": imports})

    async def _put_into(self, text: str, folder: PurePosixPath, encoding: str) -> str:
        pieces = await in_thread(LOCAL_ASSET.split, text)
        for place in range(3, len(pieces), 4):  # Each fourth piece is an address.
            if "${" not in pieces[place]:  # A script fills that in.
                path = self._place(folder, html.unescape(pieces[place]))
                if media_type(path).startswith(ASSET_TYPES):
                    await self._read(path, encoding)
                pieces[place] = self._spend(path) or pieces[place]
        return "".join(pieces)

    async def _with_source_sets(self, page: str) -> str:
        pieces = await in_thread(SOURCE_SET.split, page)
        for place in range(2, len(pieces), 3):
            candidates = []
            for address, _, size in (
                one.strip().partition(" ") for one in pieces[place].split(",")
            ):
                await self._read(path := self._place(self.folder, address), "")
                candidates.append(f"{self._spend(path) or address} {size}")
            pieces[place] = ", ".join(candidates)
        return "".join(pieces)

    async def _with_modules(self, script: str, folder: PurePosixPath) -> str:
        """A module in a data address has no folder, so its imports get whole addresses."""
        pieces = await in_thread(MODULE_NAME.split, script)
        for place in range(2, len(pieces), 3):
            name, start = self._mapped(pieces[place], folder)
            if LOCAL_MODULE.match(name):
                path = self._place(start, name)
                pieces[place] = page_address(path) + "/" * name.endswith("/")
                is_built = BUILT_NAME.match(pieces[place - 1][-1] + name + pieces[place + 1])
                paths = await self._matching(start, *is_built.groups()) if is_built else [path]
                for path in paths:
                    self._modules[path] = None
                    await self._read(path, "")
        return "".join(pieces)

    def _mapped(self, name: str, folder: PurePosixPath) -> tuple[str, PurePosixPath]:
        for key, target in as_object(self._import_map.get("imports")).items():
            if name == key or (key.endswith("/") and name.startswith(key)):
                return as_text(target) + name.removeprefix(key), self.folder
        return name, folder

    async def _take_named_files(self, text: str, folder: PurePosixPath) -> None:
        """Any text in quotes may be a file's name. One that names no file is no fault."""
        names = [
            name for is_saved, name in await in_thread(NAMED_FILE.findall, text) if not is_saved
        ]
        folders = dict.fromkeys([self.folder, *[folder] * ("import.meta" in text)])
        paths = [self._place(start, name) for name in names for start in folders]
        for prefix, suffix in (await in_thread(BUILT_NAME.findall, text))[:MOST_PAGE_ASSETS]:
            paths += await self._matching(self.folder, prefix, suffix)
        for path in dict.fromkeys(paths):
            is_new = path.lstrip("/") not in self.loaded and path not in self._modules
            if is_new and await self._read(path, self._encoding) and (url := self._spend(path)):
                self.loaded[path.lstrip("/")] = url

    async def _matching(self, folder: PurePosixPath, prefix: str, suffix: str) -> list[str]:
        inner, start = posixpath.split(prefix)
        if (place := self._place(folder, inner)) == "." and not start:
            return []  # The page would take along every such file of the workspace.
        names = (name for name in await self.names_in(place) if not name.startswith("."))
        wanted = (name for name in names if name.startswith(start) and name.endswith(suffix))
        return [posixpath.normpath(f"{place}/{name}") for name in sorted(wanted)]

    def _place(self, folder: PurePosixPath, address: str) -> str:
        return joined_path(self.folder if address.startswith("/") else folder, address)

    def _spend(self, path: str) -> str:
        if 0 < len(url := self._urls.get(path, "")) <= self._room:
            self._room -= len(url)
            return url
        if path not in self.missing and len(self.missing) < MOST_PAGE_ASSETS:
            self.missing.append(path)
        return ""

    async def _read(self, path: str, encoding: str) -> str:
        is_full = sum(map(bool, self._urls.values())) >= MOST_PAGE_ASSETS
        if path not in self._urls and not is_full and len(self._urls) < 5 * MOST_PAGE_ASSETS:
            self._urls[path] = ""  # Style sheets and modules can import each other.
            self._urls[path] = await self._data_url(path, encoding)
        return self._urls.get(path, "")

    async def _data_url(self, path: str, inherited: str) -> str:
        kind, folder = media_type(path), PurePosixPath(path).parent
        with tempfile.TemporaryFile() as file:
            try:
                await self.fetch(path, file)
            except (ToolError, OSError):
                return ""
            if file.tell() > MAX_EMBED_BYTES:
                self._spend(path)
                return ""
            file.seek(0)
            content = await in_thread(file.read)
        if not kind.startswith(("text/", "image/svg")):
            return base64_url(kind, content)
        text, encoding = await in_thread(decode_web_text, content, self.language, inherited)
        self.sources += [text] * (kind in ("text/javascript", "text/css"))
        if kind == "text/javascript":
            script = with_hash_changes(await self._with_modules(text, folder))
            await self._take_named_files(script, folder)
            script = script.replace("import.meta.url", json.dumps(page_address(path)))
            # An error's message can then name the file.
            return base64_url(f"{kind};name={quote(posixpath.basename(path))}", script.encode())
        if kind != "text/css":  # Chromium reads an SVG picture only as UTF-8.
            is_markup = kind.endswith("ml")
            return base64_url(
                kind, await in_thread(page_as_utf8 if is_markup else str.encode, text)
            )
        style = await self._put_into(text, folder, encoding)
        return base64_url(kind, style.encode())

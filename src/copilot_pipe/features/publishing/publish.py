"""Handing a workspace file to the user through the host's storage."""

from __future__ import annotations

import hashlib
import io
import json
import os
import re
import stat
import tempfile
import time
import zipfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Annotated, Any, BinaryIO, Literal

from pydantic import BaseModel, BeforeValidator

from copilot_pipe.agent.arguments import existing_spelling
from copilot_pipe.agent.context import ToolContext
from copilot_pipe.agent.tool import folded
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.json_values import well_formed
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import fenced
from copilot_pipe.core.messages import ToolOutput
from copilot_pipe.core.text import Text
from copilot_pipe.features.attachments.uploads import MAX_FILE_BYTES
from copilot_pipe.features.publishing.inspection import DeliveryContext, inspect_file
from copilot_pipe.features.publishing.page_assets import MAX_EMBED_BYTES, PageAssets
from copilot_pipe.features.publishing.page_frame import as_artifact, listen_to_pages, loading_errors
from copilot_pipe.features.publishing.page_text import decode_web_text, page_as_utf8
from copilot_pipe.features.publishing.richui import BRIDGE_MARKER, rich_page
from copilot_pipe.workspace.jobs import FileJob
from copilot_pipe.workspace.paths import (
    HOME_FOLDER,
    OUTSIDE_WORKSPACE,
    is_inside,
    parent_inside,
    read_inside,
    relative_inside,
)
from copilot_pipe.workspace.quota import NoSpaceError, spare_disk
from copilot_pipe.workspace.repository import VersionRepository
from copilot_pipe.workspace.scanning import list_folder
from copilot_pipe.workspace.versions import MOST_NAMED_FILES, first_names

BLOCKED_IN_FRAME = re.compile(
    r"(?<![\w.])(?:window\.)?(alert|confirm|prompt)\(|\b(indexedDB)\b"
    r"""|<a [^<>]{0,200}(href=["'][\w./-]{1,99}\.html)"""
)
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".svg")
PUBLISH_TOOL = "publish_file_from_workspace"
PUBLISH_DESCRIPTION = (
    "Give the user a file, or a folder as a zip. Images and HTML show in the chat; in HTML, "
    'an element with data-openwebui-prompt="..." sends that prompt when clicked.'
)


class Publish(BaseModel):
    filename: str
    embed_type: Annotated[
        Literal["richui", "artifacts"], BeforeValidator(lambda v: folded(v) or "richui")
    ] = "richui"


def copy_for_user(job: FileJob, source: BinaryIO, target: IO[bytes], file: BinaryIO) -> None:
    """The copy ends soon after the file has passed the size that can be published."""
    for chunk in job.chunks(source):
        if file.tell() > MAX_FILE_BYTES:
            break
        target.write(chunk)


def pack_folder(job: FileJob, workspace: Path, folder: Path, file: BinaryIO) -> list[str]:
    """Give the paths that the zip lacks. Links are stored as links."""
    scan = list_folder(job, folder, [HOME_FOLDER] if folder == workspace else [])
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for path, facts in scan.facts.items():
            entry = zipfile.ZipInfo(well_formed(path), time.localtime()[:6])
            entry.external_attr, entry.compress_type = facts.st_mode << 16, zipfile.ZIP_DEFLATED
            if stat.S_ISLNK(facts.st_mode):
                archive.writestr(entry, os.fsencode(os.readlink(folder / path)))
            elif stat.S_ISDIR(facts.st_mode):
                archive.mkdir(entry.filename, stat.S_IMODE(facts.st_mode))
            elif stat.S_ISREG(facts.st_mode) and facts.st_size <= MAX_FILE_BYTES:
                with (
                    read_inside(workspace, str(folder / path)) as source,
                    archive.open(entry, "w") as copy,
                ):
                    copy_for_user(job, source, copy, file)
            else:
                scan.left_out.append(path)
    return sorted(scan.left_out)


async def fetch_file(context: ToolContext, path: str, file: BinaryIO) -> tuple[str, list[str]]:
    """Copy the agent's file, or its folder as a zip. Give the name and the paths left out."""

    def copy(repository: VersionRepository) -> tuple[str, list[str]]:
        if not is_inside(workspace, found := existing_spelling(workspace, path)):
            raise ToolError(OUTSIDE_WORKSPACE)
        if (folder := (workspace / found).resolve()).is_dir():
            name = f"{'workspace' if folder == workspace else folder.name}.zip"
            return name, pack_folder(repository.job, workspace, folder, file)
        with read_inside(workspace, found) as source:
            copy_for_user(repository.job, source, file, file)
        return PurePosixPath(found).name, []

    if context.terminal:
        return await context.terminal.download(path, file, MAX_FILE_BYTES), []
    if context.is_on_terminal:
        raise ToolError("Only the user's browser reaches this terminal. Use display_file.")
    async with context.workspace.exclusive() as workspace:
        return await context.workspace.run(copy)


@dataclass(frozen=True)
class StoredFile:
    id: str
    name: str
    size: int
    page: str  # The text of an HTML file that is small enough to show.
    sources: str  # The page, its scripts and its styles as they were written.
    remarks: dict[str, object]  # The model reads these.

    @property
    def url(self) -> str:
        return f"/api/v1/files/{self.id}/content"


async def check_size(context: ToolContext, name: str, size: int) -> None:
    if not 0 < size <= MAX_FILE_BYTES:
        raise ToolError(f"{name} has {size} bytes; 1 to {MAX_FILE_BYTES} can be stored.")
    if size > await in_thread(spare_disk, context.settings.data_dir):
        raise NoSpaceError(context.workspace.storage, "disk")


async def names_in_folder(context: ToolContext, path: str) -> list[str]:
    def names(workspace: Path) -> list[str]:
        inner = relative_inside(workspace, f"{path}/_")
        with parent_inside(workspace, inner, create=False) as (folder, _):
            return os.listdir(folder)

    try:
        if context.terminal:
            return list(await context.terminal.entries(await context.terminal.folder() / path))
        return await in_thread(names, await context.workspace.path())
    except (ToolError, OSError):
        return []  # A script's text only looked like a folder's name.


async def store_file(context: DeliveryContext, path: str) -> StoredFile:
    """Put a file into the host's storage, unless this reply has stored the same already."""
    page, text, known, language = "", "", context.reply.stored_files, context.request.language
    access = partial(fetch_file, context), partial(names_in_folder, context)
    assets = PageAssets(*access, PurePosixPath(path).parent, language)
    with tempfile.TemporaryFile() as file:
        name, left_out = await fetch_file(context, path, file)
        await check_size(context, name, file.tell())
        findings, size = await inspect_file(context, name, path, file), file.tell()
        if left_out:
            context.reply.notice(Text(Say.zip_left_out, name=name, names=first_names(left_out)))
        content: Any = file
        file.seek(0)
        if name.lower().endswith((".html", ".htm")) and size <= MAX_EMBED_BYTES:
            text, encoding = await in_thread(lambda: decode_web_text(file.read(), language))
            page = await assets.whole_page(text, encoding)
            file.seek(0)
            if page != text:
                content = io.BytesIO(whole := await in_thread(page_as_utf8, page))
                size = len(whole)
        key = name, (await in_thread(hashlib.file_digest, content, "sha256")).hexdigest()
        if key not in known:
            content.seek(0)
            known[key] = await context.files.store(context.request, name, content)
    missing = assets.missing + left_out[:MOST_NAMED_FILES]
    remarks: dict[str, object] = {
        "warning": missing and f"It lacks these files, missing or too large: {missing}",
        "findings": findings,
        "files_included_for_its_scripts": list(assets.loaded),
    }
    return StoredFile(known[key], name, size, page, "\n".join([text, *assets.sources]), remarks)


async def embed_page(context: ToolContext, key: str, stored: StoredFile) -> dict[str, object]:
    """Show the page, and give what the model should know of it."""
    theme = await listen_to_pages(context.request)  # A sandboxed frame cannot see the theme itself.
    context.reply.embeds[key] = await in_thread(rich_page, stored.page, theme, stored.sources)
    context.reply.show_attachments()
    blocked = {
        "".join(found) for found in await in_thread(BLOCKED_IN_FRAME.findall, stored.sources)
    }
    is_watched = theme is not None and BRIDGE_MARKER not in stored.page
    return {
        "errors_on_loading": is_watched and await loading_errors(context.request, stored.page),
        "blocked_in_the_chat": sorted(blocked),
    }


async def publish(context: DeliveryContext, given: Publish) -> ToolOutput:
    stored = await store_file(context, path := given.filename.strip())
    name, url, remarks = stored.name, stored.url, stored.remarks
    suffix = PurePosixPath(name).suffix.lower()
    shown = {"type": "file", "id": stored.id, "url": stored.id, "name": name, "size": stored.size}
    key = str(PurePosixPath(path))  # Publishing again replaces the earlier entry.
    context.reply.files[key] = shown | (
        {"type": "image", "url": url} if suffix in IMAGE_SUFFIXES else {}
    )
    if stored.page and given.embed_type == "richui":
        remarks = remarks | await embed_page(context, key, stored)
    else:
        if stored.page:
            page = await in_thread(as_artifact, stored.page, stored.sources)
            context.reply.closing_texts[key] = fenced(page, "html")
        context.reply.show_attachments()
    hint = "It is attached to your reply. To link it, use download_url unchanged."
    result = {"filename": name, "download_url": url, "hint": hint}
    said = {name: remark for name, remark in remarks.items() if remark}
    return ToolOutput(json.dumps(result | said, ensure_ascii=False))

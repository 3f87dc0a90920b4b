"""The host's uploads, and what it makes of a tool's result."""

from __future__ import annotations

import contextlib
import hashlib
import json
import mimetypes
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.disk import file_lock
from copilot_pipe.core.encodings import decode_text
from copilot_pipe.core.errors import ToolError, log
from copilot_pipe.core.json_values import Json, as_object
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.text import Text
from copilot_pipe.openwebui.names import webui
from copilot_pipe.openwebui.queries import (
    WebUIPart,
    host_query,
    host_user,
    run_statement,
    uninterrupted,
)
from copilot_pipe.openwebui.request import ChatRequest
from copilot_pipe.openwebui.terminal import is_terminal_tool

PREVIEW_BYTES = 100_000
MOST_DOWNLOADS = 5
PUBLISHED_MARK = "copilot_pipe"  # This key in its metadata tells our copy from an upload.


@dataclass(frozen=True)
class HostToolResult:
    text: str
    files: Sequence[Json] = ()
    embeds: Sequence[str] = ()
    events: Sequence[Json] = ()  # The events refresh a terminal's files.
    sources: list[Json] = field(default_factory=list)


@dataclass(frozen=True)
class OpenUpload:
    name: str
    content: BinaryIO  # The receiver closes it.
    size: int


def whole_content(stored_path: str, meta: Json) -> BinaryIO:
    """Open an upload so that no other reader can change it. It blocks.

    A cloud storage empties and rewrites one local file for every reader, the host's previews
    included. So a private copy is checked: by its hash, or else by a second download, since old
    uploads have no hash and a client may have given a wrong one.
    """
    digests = {meta.get("file_hash")}
    for _ in range(MOST_DOWNLOADS):
        if (path := webui.Storage.get_file(stored_path)) == stored_path:
            return open(path, "rb")
        with contextlib.ExitStack() as unless_whole, open(path, "rb") as shared:
            copy, digest = unless_whole.enter_context(tempfile.TemporaryFile()), hashlib.sha256()
            while chunk := shared.read(1 << 20):
                copy.write(chunk)
                digest.update(chunk)
            if copy.tell() == (meta.get("size") or copy.tell()) and digest.hexdigest() in digests:
                copy.seek(0)
                unless_whole.pop_all()
                return copy
            digests.add(digest.hexdigest())
    raise RuntimeError("no download was whole")


async def upload_as(
    request: ChatRequest, owner: Any, name: str, content: BinaryIO, metadata: Json
) -> Any:
    """The host does not index the file, because that could cost money."""
    from fastapi import HTTPException, UploadFile
    from starlette.datastructures import Headers

    kind = mimetypes.guess_type(name)[0] or "application/octet-stream"
    opening = await in_thread(content.read, PREVIEW_BYTES)
    content.seek(0)
    upload = UploadFile(content, filename=name, headers=Headers({"content-type": kind}))
    try:
        stored = await webui.upload_file_handler(
            request.http, file=upload, metadata=metadata, process=False, user=owner
        )
    except HTTPException as refusal:
        raise ToolError(refusal.detail) from None
    # The page shows this when the chip is clicked. The last line may end within a letter.
    preview = Text(Say.click_to_download).render(request.language)
    if b"\0" not in opening and kind != "application/pdf":
        whole = opening if len(opening) < PREVIEW_BYTES else opening.rpartition(b"\n")[0] or opening
        preview = await in_thread(decode_text, whole, request.language)
    await webui.Files.update_file_data_by_id(stored.id, {"content": preview})
    return stored


class HostFiles:
    can_store = False

    async def upload(
        self, request: ChatRequest, file_id: str, lock: Path, *, is_granted: bool = False
    ) -> OpenUpload | None:
        """Open an upload under the lock, if this user may read it or a folder grants it."""
        return None

    async def store(self, request: ChatRequest, name: str, content: BinaryIO) -> str:
        """Keep a file for the user to download, and give its id."""
        raise ToolError("Files can be handed over only in Open WebUI.")

    async def remove_orphans(self) -> None:
        """Delete what was stored for deleted users, unless a chat or a knowledge base has it."""

    async def tool_result(
        self, request: ChatRequest, name: str, arguments: Json, result: object
    ) -> HostToolResult:
        return HostToolResult(
            result if isinstance(result, str) else json.dumps(result, default=str)
        )


class WebUIFiles(WebUIPart, HostFiles):
    can_store = True

    @host_query
    async def _readable_upload(self, request: ChatRequest, file_id: str, is_granted: bool) -> Any:
        file = await webui.Files.get_file_by_id(file_id)
        if not file or not file.path:
            return None
        is_theirs = is_granted or file.user_id == request.user_id or request.is_admin
        return (
            file
            if is_theirs or await webui.has_access_to_file(file_id, "read", host_user(request))
            else None
        )

    async def upload(
        self, request: ChatRequest, file_id: str, lock: Path, *, is_granted: bool = False
    ) -> OpenUpload | None:
        if not (file := await self._readable_upload(request, file_id, is_granted)):
            return None
        meta = file.meta or {}
        try:
            async with file_lock(lock):
                content = await in_thread(whole_content, file.path, meta)
        except (RuntimeError, FileNotFoundError) as error:  # The cloud storages raise the first.
            log.warning("The upload %s could not be fetched: %s", file_id, error)
            return None
        size = os.fstat(content.fileno()).st_size
        return OpenUpload(meta.get("name") or file.filename, content, size)

    @uninterrupted
    async def store(self, request: ChatRequest, name: str, content: BinaryIO) -> str:
        stored = await upload_as(request, host_user(request), name, content, {PUBLISHED_MARK: "1"})
        if request.is_saved and request.is_displayed:
            message_id = request.metadata["message_id"]
            await webui.Chats.insert_chat_files(
                request.chat_id, message_id, [stored.id], request.user_id
            )
        return str(stored.id)

    @host_query
    async def remove_orphans(self) -> None:
        from sqlalchemy import select

        query = select(webui.File.id, webui.File.path).where(
            ~select(webui.User.id).where(webui.User.id == webui.File.user_id).exists(),
            webui.File.meta["data"][PUBLISHED_MARK].as_string().is_not(None),
            ~select(webui.ChatFile.id)
            .join(webui.Chat)
            .where(webui.ChatFile.file_id == webui.File.id)
            .exists(),
            ~select(webui.KnowledgeFile.id)
            .where(webui.KnowledgeFile.file_id == webui.File.id)
            .exists(),
        )
        for file_id, path in await run_statement(query):
            # If this fails, the row keeps it findable.
            await in_thread(webui.Storage.delete_file, path)
            await webui.Files.delete_file_by_id(file_id)

    @uninterrupted
    async def tool_result(
        self, request: ChatRequest, name: str, arguments: Json, result: object
    ) -> HostToolResult:
        tool, events, sources = request.tools[name], list[Json](), list[Json]()
        kind, in_browser = tool.get("type", ""), bool(tool.get("direct"))
        text, files, embeds = await webui.middleware.process_tool_result(
            request.http, name, result, kind, in_browser, request.metadata, host_user(request)
        )
        capabilities = as_object(request.model_metadata.get("capabilities"))
        if (
            text
            and name in webui.middleware.CITATION_TOOL_NAMES
            and capabilities.get("citations", True)
        ):
            cite = webui.middleware.get_citation_source_from_tool_result
            sources = cite(name, arguments, text, tool.get("tool_id", ""))

        async def collect(event: Json) -> None:
            events.append(event)

        if is_terminal_tool(tool):
            await webui.middleware.terminal_event_handler(name, arguments, text or "", collect)
        return HostToolResult(text or "", files, embeds, events, sources)

"""The host's uploads, and what it makes of a tool's result."""

from __future__ import annotations

import mimetypes
from pathlib import Path
from typing import Any, BinaryIO

from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.json_values import Json, as_object
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.text import Text
from copilot_pipe.openwebui.host import host_query, host_user, uninterrupted
from copilot_pipe.openwebui.request import ChatRequest

# For a host that keeps this list inside a function.
CITED_TOOLS = (
    "search_web",
    "fetch_url",
    "view_file",
    "view_knowledge_file",
    "query_knowledge_files",
    "query_chat_files",
)
PREVIEW_BYTES = 100_000


@host_query
async def readable_upload(request: ChatRequest, file_id: str) -> Any:
    from open_webui.models.files import Files
    from open_webui.utils.access_control.files import has_access_to_file

    file = await Files.get_file_by_id(file_id)
    if not file or not file.path:
        return None
    is_theirs = file.user_id == request.user_id or request.is_admin
    return (
        file if is_theirs or await has_access_to_file(file_id, "read", host_user(request)) else None
    )


async def host_upload(request: ChatRequest, file_id: str) -> tuple[str, Path] | None:
    """The name and local path of an upload, if this user may read it."""
    from open_webui.storage.provider import Storage

    if not (file := await readable_upload(request, file_id)):
        return None
    path = await in_thread(Storage.get_file, file.path)
    return (file.meta or {}).get("name") or file.filename, Path(path)


@uninterrupted
async def host_store_file(request: ChatRequest, name: str, content: BinaryIO) -> str:
    from fastapi import UploadFile
    from open_webui.models.chats import Chats
    from open_webui.models.files import Files
    from open_webui.routers.files import upload_file_handler
    from starlette.datastructures import Headers

    kind = mimetypes.guess_type(name)[0] or "application/octet-stream"
    opening = await in_thread(content.read, PREVIEW_BYTES)
    content.seek(0)
    upload = UploadFile(content, filename=name, headers=Headers({"content-type": kind}))
    stored = await upload_file_handler(
        request.http, file=upload, metadata={}, process=False, user=host_user(request)
    )
    # What the page shows when the file's chip is clicked.
    is_text = b"\0" not in opening and kind != "application/pdf"
    preview = (
        opening.decode("utf-8-sig", "replace")
        if is_text
        else Text(Say.click_to_download).render(request.language)
    )
    await Files.update_file_data_by_id(stored.id, {"content": preview})
    if request.is_saved and request.is_displayed:
        message_id = request.metadata["message_id"]
        await Chats.insert_chat_files(request.chat_id, message_id, [stored.id], request.user_id)
    return str(stored.id)


@uninterrupted
async def host_tool_result(
    request: ChatRequest, name: str, tool: Json, result: object
) -> tuple[str, list[Json], list[str]]:
    """A tool's result as text, files and embeds."""
    from open_webui.utils.middleware import process_tool_result

    kind, in_browser = tool.get("type", ""), bool(tool.get("direct"))
    text, files, embeds = await process_tool_result(
        request.http, name, result, kind, in_browser, request.metadata, host_user(request)
    )
    return text or "", files, embeds


def host_sources(
    request: ChatRequest, name: str, tool: Json, arguments: Json, result: str
) -> list[Json]:
    """What the host would cite for the result of one of its knowledge and web tools."""
    from open_webui.utils import middleware

    info = as_object(as_object(request.metadata.get("model")).get("info"))
    if not as_object(as_object(info.get("meta")).get("capabilities")).get("citations", True):
        return []
    if name not in getattr(middleware, "CITATION_TOOL_NAMES", CITED_TOOLS) or not result:
        return []
    cite = middleware.get_citation_source_from_tool_result
    return list(cite(name, arguments, result, tool.get("tool_id", "")))

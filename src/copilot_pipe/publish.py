"""Publish: handing a workspace file to the user through the host's storage."""

from __future__ import annotations

import asyncio
import json
from functools import partial
from pathlib import PurePosixPath

from .agent_tool import STRING, AgentTool, ToolOutput, choice_schema, object_schema
from .chat import Chat
from .dialogs import call_browser
from .errors import ToolError
from .host import host_store_file
from .reply import fenced
from .request import Json
from .richui import rich_page
from .session_config import ToolSpec
from .uploads import MAX_FILE_BYTES
from .workspace import read_inside

MAX_EMBED_BYTES = 5_000_000
THEME_SECONDS = 2
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".svg")
PUBLISH = ToolSpec(
    "publish_file_from_workspace",
    "Give the user a file. Images and HTML show in the chat; HTML must be self-contained, and "
    'an element with data-openwebui-prompt="..." sends that prompt when clicked.',
    object_schema("filename", filename=STRING, embed_type=choice_schema("richui", "artifacts")),
)


async def publish(chat: Chat, arguments: Json) -> ToolOutput:
    path = str(arguments["filename"]).strip()
    name, suffix = PurePosixPath(path).name, PurePosixPath(path).suffix.lower()
    is_page = suffix in (".html", ".htm")
    with await asyncio.to_thread(read_inside, chat.store.workspace, path) as file:
        size = file.seek(0, 2)
        if not 0 < size <= MAX_FILE_BYTES:
            raise ToolError(f"{name} has {size} bytes; 1 to {MAX_FILE_BYTES} can be published.")
        file.seek(0)
        page = await asyncio.to_thread(file.read) if is_page and size <= MAX_EMBED_BYTES else b""
        file.seek(0)
        file_id = await host_store_file(chat.request, name, file)

    url = f"/api/v1/files/{file_id}/content"
    shown = {"type": "file", "id": file_id, "url": file_id, "name": name, "size": size}
    key = str(chat.store.workspace / path)  # publishing again replaces the earlier entry
    chat.reply.files[key] = shown | (
        {"type": "image", "url": url} if suffix in IMAGE_SUFFIXES else {}
    )
    if page:
        await show_page(chat, key, page.decode("utf-8-sig", "replace"), arguments.get("embed_type"))
    result = {
        "file_id": file_id,
        "filename": name,
        "download_url": url,
        "message": "Published.",
        "hint": "It is attached to your reply. To link it, use download_url unchanged.",
        "url_type": "internal_relative_path",
        "path_specification": "Starts with /api; add no host.",
        "rich_ui_supported": bool(page),
    }
    if is_page or suffix == ".pdf":
        result["view_url"] = f"{url}/html" if is_page else url
    return ToolOutput(json.dumps(result, ensure_ascii=False))


async def show_page(chat: Chat, key: str, html: str, embed_type: object) -> None:
    if embed_type == "artifacts":
        chat.reply.closing_texts[key] = fenced(html, "html")
        return
    # A sandboxed frame cannot see the page around it, so it is told the theme now.
    query = {"code": "return localStorage.theme"}
    theme = await call_browser(chat.reply, "execute", query, THEME_SECONDS)
    chat.reply.embeds[key] = rich_page(html, theme)


def publish_tool(chat: Chat) -> AgentTool:
    return AgentTool(PUBLISH, partial(publish, chat))

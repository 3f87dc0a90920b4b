"""Handing a workspace file to the user through the host's storage."""

from __future__ import annotations

import json
from functools import partial
from pathlib import PurePosixPath
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator

from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.markup import fenced
from copilot_pipe.core.messages import ToolOutput
from copilot_pipe.openwebui.dialogs import call_browser
from copilot_pipe.openwebui.files import host_store_file
from copilot_pipe.storage.workspace import read_inside
from copilot_pipe.tools.richui import rich_page
from copilot_pipe.tools.tool import AgentTool, ToolContext, folded, typed_tool
from copilot_pipe.tools.uploads import MAX_FILE_BYTES

MAX_EMBED_BYTES = 5_000_000
THEME_SECONDS = 2
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".svg")
PUBLISH_DESCRIPTION = (
    "Give the user a file. Images and HTML show in the chat; HTML must be self-contained, and "
    'an element with data-openwebui-prompt="..." sends that prompt when clicked.'
)


class Publish(BaseModel):
    filename: str
    embed_type: Annotated[
        Literal["richui", "artifacts"], BeforeValidator(lambda v: folded(v) or "richui")
    ] = "richui"


async def publish(context: ToolContext, given: Publish) -> ToolOutput:
    path = given.filename.strip()
    name, suffix = PurePosixPath(path).name, PurePosixPath(path).suffix.lower()
    is_page = suffix in (".html", ".htm")
    with await in_thread(read_inside, context.workspace, path) as file:
        size = file.seek(0, 2)
        if not 0 < size <= MAX_FILE_BYTES:
            raise ToolError(f"{name} has {size} bytes; 1 to {MAX_FILE_BYTES} can be published.")
        file.seek(0)
        page = await in_thread(file.read) if is_page and size <= MAX_EMBED_BYTES else b""
        file.seek(0)
        file_id = await host_store_file(context.request, name, file)

    url = f"/api/v1/files/{file_id}/content"
    shown = {"type": "file", "id": file_id, "url": file_id, "name": name, "size": size}
    key = str(context.workspace / path)  # publishing again replaces the earlier entry
    context.reply.files[key] = shown | (
        {"type": "image", "url": url} if suffix in IMAGE_SUFFIXES else {}
    )
    if page:
        await show_page(context, key, page.decode("utf-8-sig", "replace"), given.embed_type)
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


async def show_page(context: ToolContext, key: str, html: str, embed_type: object) -> None:
    if embed_type == "artifacts":
        context.reply.closing_texts[key] = fenced(html, "html")
        return
    # A sandboxed frame cannot see the page around it, so it is told the theme now.
    query = {"code": "return localStorage.theme"}
    theme = await call_browser(context.reply, "execute", query, THEME_SECONDS)
    context.reply.embeds[key] = rich_page(html, theme)


def publish_tool(context: ToolContext) -> AgentTool:
    return typed_tool(
        "publish_file_from_workspace", PUBLISH_DESCRIPTION, Publish, partial(publish, context)
    )

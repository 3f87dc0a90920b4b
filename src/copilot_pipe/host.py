"""Host: Open WebUI's data folder, models, chats and files. Imported only when it is there."""

from __future__ import annotations

import asyncio
import mimetypes
import os
import re
import ssl
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from .errors import PipeError
from .request import ChatRequest, Json

OLDEST_HOST = (0, 10, 2)


def host_env() -> Any:
    """The host's settings module; None when the pipe runs as a plain library."""
    return sys.modules.get("open_webui.env")


def host_is_at_least(*version: int) -> bool:
    numbers = re.findall(r"\d+", host_env().VERSION) if host_env() else []
    return tuple(map(int, numbers)) >= version


def require_recent_host() -> None:
    if host_env() and not host_is_at_least(*OLDEST_HOST):
        needed = ".".join(map(str, OLDEST_HOST))
        raise PipeError("old_host", found=host_env().VERSION, needed=needed)


def host_unloaded(pipe: object) -> bool:
    """The host has no unload hook, but saving or deleting a function drops it from its cache."""
    main = sys.modules.get("open_webui.main")
    return main is not None and pipe not in main.app.state.FUNCTIONS.values()


def host_data_dir() -> Path:
    if host_env():
        return Path(host_env().DATA_DIR)
    return Path(os.environ.get("DATA_DIR") or Path.home() / ".copilot-sdk-pipe").absolute()


def host_private_paths() -> list[Path]:
    """Where the host keeps secrets and user data, besides its environment."""
    paths = [host_data_dir(), Path.cwd() / ".webui_secret_key", Path.cwd() / ".env"]
    return [*paths, Path(host_env().BASE_DIR) / ".env"] if host_env() else paths


def host_tls() -> ssl.SSLContext | bool:
    return host_env().AIOHTTP_CLIENT_SESSION_SSL if host_env() else True


async def host_user(request: ChatRequest) -> Any:
    from open_webui.models.users import Users

    return await Users.get_user_by_id(request.user_id)


@dataclass(frozen=True)
class WorkspaceModel:
    parameters: Json
    by_admin: bool


async def host_workspace_model(request: ChatRequest) -> WorkspaceModel | None:
    """The stored row. The request's own parameters are no evidence: any user can set them."""
    from open_webui.models.models import Models
    from open_webui.models.users import Users

    chosen = request.metadata.get("model_id") or (request.metadata.get("model") or {}).get("id")
    for model_id in filter(None, (chosen, request.body["model"])):
        row = await Models.get_model_by_id(model_id)
        if row and request.body["model"] in (row.id, row.base_model_id):
            owner = await Users.get_user_by_id(row.user_id)
            parameters = row.params.model_dump()
            parameters.update(parameters.pop("custom_params", None) or {})
            return WorkspaceModel(parameters, bool(owner and owner.role == "admin"))
    return None


async def host_base_model_ids() -> set[str]:
    """Our model ids that workspace models are built on."""
    if not host_env():
        return set()
    from open_webui.models.models import Models

    ours = re.sub(r"^function_|_[0-9a-f]{32}$", "", __name__) + "."
    bases = (row.base_model_id or "" for row in await Models.get_all_models())
    return {base.removeprefix(ours) for base in bases if base.startswith(ours)}


async def host_lost_chat(chat_id: str) -> bool:
    if not host_env():
        return False
    from open_webui.models.chats import Chats

    # Unlike get_chat_by_id, this raises when the database fails instead of answering None.
    return await Chats.get_chat_title_by_id(chat_id) is None


async def host_save_tasks(request: ChatRequest, tasks: list[Json]) -> None:
    if host_env() and request.is_saved:
        from open_webui.models.chats import Chats

        await Chats.update_chat_tasks_by_id(request.chat_id, tasks)


async def host_save_usage(request: ChatRequest, usage: Json) -> None:
    """For a stopped reply, whose last chunk the host no longer reads."""
    if host_env() and request.is_saved and request.is_displayed:
        from open_webui.models.chats import Chats

        place = (request.chat_id, request.metadata["message_id"])
        await Chats.upsert_message_to_chat_by_id_and_message_id(*place, {"usage": usage})


async def host_upload(request: ChatRequest, file_id: str) -> tuple[str, Path] | None:
    """The name and local path of an upload, if this user may read it."""
    from open_webui.models.files import Files
    from open_webui.storage.provider import Storage
    from open_webui.utils.access_control.files import has_access_to_file

    file = await Files.get_file_by_id(file_id)
    if not file or not file.path:
        return None
    if not (
        file.user_id == request.user_id
        or request.is_admin
        or await has_access_to_file(file_id, "read", await host_user(request))
    ):
        return None
    path = await asyncio.to_thread(Storage.get_file, file.path)
    return (file.meta or {}).get("name") or file.filename, Path(path)


async def host_store_file(request: ChatRequest, name: str, content: BinaryIO) -> str:
    from fastapi import UploadFile
    from open_webui.models.chats import Chats
    from open_webui.routers.files import upload_file_handler
    from starlette.datastructures import Headers

    kind = mimetypes.guess_type(name)[0] or "application/octet-stream"
    upload = UploadFile(content, filename=name, headers=Headers({"content-type": kind}))
    stored = await upload_file_handler(
        request.http, file=upload, metadata={}, process=False, user=await host_user(request)
    )
    if request.is_saved and request.is_displayed:
        message_id = request.metadata["message_id"]
        await Chats.insert_chat_files(request.chat_id, message_id, [stored.id], request.user_id)
    return str(stored.id)


async def host_tool_result(
    request: ChatRequest, name: str, tool: Json, result: object
) -> tuple[str, list[Json], list[str]]:
    """A tool's result as text, files and embeds."""
    from open_webui.utils.middleware import process_tool_result

    kind, in_browser, user = tool.get("type", ""), tool.get("direct"), await host_user(request)
    text, files, embeds = await process_tool_result(
        request.http, name, result, kind, bool(in_browser), request.metadata, user
    )
    return text or "", files, embeds

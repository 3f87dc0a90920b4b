"""The files that a chat can borrow: those of its folder, and those of its knowledge bases."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, BinaryIO

from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.json_values import Json, as_object, as_objects
from copilot_pipe.openwebui.files import upload_as
from copilot_pipe.openwebui.names import webui
from copilot_pipe.openwebui.queries import WebUIPart, host_query, host_user, uninterrupted
from copilot_pipe.openwebui.request import ChatRequest


@dataclass(frozen=True)
class ListedFile:
    id: str
    name: str
    size: int


@dataclass(frozen=True)
class Project:
    """A folder of the host that the user may read."""

    id: str
    owner_id: str
    is_writable: bool
    files: list[ListedFile]
    entries: list[Json]  # The entries also name its knowledge bases.


def ids_of(entries: list[Json], kind: str) -> list[str]:
    return list(dict.fromkeys(str(e["id"]) for e in entries if e.get("type") == kind and "id" in e))


def automation_of(request: ChatRequest) -> str:
    """Give the id of the automation that sent the message, if one did."""
    kind, _, automation_id = str(request.metadata.get("session_id")).partition(":")
    return automation_id if kind == "automation" else ""


def listed_files(rows: list[Any]) -> list[ListedFile]:
    """List the newest file first, so that it keeps a name that several files share."""
    rows = sorted(rows, key=lambda row: (-row.created_at, row.id))
    metas = ((row.id, dict(row.meta or {})) for row in rows)
    return [ListedFile(key, meta.get("name") or key, meta.get("size") or 0) for key, meta in metas]


class HostProjects:
    async def find(self, request: ChatRequest) -> Project | None:
        return None

    async def knowledge(
        self, request: ChatRequest, project: Project | None
    ) -> list[tuple[str, list[ListedFile]]]:
        """Give the name and files of each knowledge base of the chat, its model and its folder."""
        return []

    async def put(
        self, request: ChatRequest, project: Project, name: str, content: BinaryIO, old_id: str
    ) -> str:
        """Add a file in the place of the old one, if there is one, and give its id."""
        raise NotImplementedError


class WebUIProjects(WebUIPart, HostProjects):
    @host_query
    async def find(self, request: ChatRequest) -> Project | None:
        """The host finds the folder in the same way, but does not tell a function."""

        async def may(action: str) -> bool:
            return request.is_admin or await webui.has_folder_access(user_id, folder, action, None)

        user_id = request.user_id
        stored_id = request.is_saved and await webui.Chats.get_chat_folder_id(
            request.chat_id, user_id
        )
        folder_id = stored_id or request.metadata.get("folder_id")
        folder = folder_id and await webui.Folders.get_folder_by_id(folder_id)
        if not (folder and await may("read")):
            return None
        entries = await webui.get_owner_accessible_folder_files(folder)
        files = listed_files(await webui.Files.get_file_metadatas_by_ids(ids_of(entries, "file")))
        return Project(folder.id, folder.user_id, await may("write"), files, entries)

    @uninterrupted
    async def knowledge(
        self, request: ChatRequest, project: Project | None
    ) -> list[tuple[str, list[ListedFile]]]:
        named = [*request.files, *as_objects(request.model_metadata.get("knowledge"))]
        asked = [entry for entry in named if entry.get("type") == "collection"]
        entries = asked and await webui.get_accessible_folder_files(asked, host_user(request))
        granted = project.entries if project else []
        return [
            (base.name, listed_files(await webui.Knowledges.get_file_metadatas_by_id(base_id)))
            for base_id in ids_of([*entries, *granted], "collection")
            if (base := await webui.Knowledges.get_knowledge_by_id(base_id))
        ]

    @uninterrupted
    async def put(
        self, request: ChatRequest, project: Project, name: str, content: BinaryIO, old_id: str
    ) -> str:
        await webui.check_folders_permission(request.http, host_user(request))
        owner_id = project.owner_id
        limit = int(await webui.Config.get("folders.max_file_count") or 0)
        if not old_id and 0 < limit <= len(project.entries):
            raise ToolError(f"A folder may hold {limit} files, and this one is full.")
        # A folder holds only files that its owner can read.
        file = await upload_as(
            request, await webui.Users.get_user_by_id(owner_id), name, content, {}
        )
        entry = {"type": "file", "id": file.id, "url": file.id, "name": name, "status": "uploaded"}
        entry |= {"size": file.meta["size"], "file": {"id": file.id, "meta": file.meta}}
        entries = (
            as_object((await webui.Folders.get_folder_by_id(project.id)).data).get("files") or []
        )
        form = webui.FolderUpdateForm(
            data={"files": [*(e for e in entries if e["id"] != old_id), entry]}
        )
        if not await webui.Folders.update_folder_by_id_and_user_id(project.id, owner_id, form):
            raise ToolError("Open WebUI could not change the folder.")
        return str(file.id)

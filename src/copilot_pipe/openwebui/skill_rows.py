"""The host's skills. Changes go through its routes, so its rules apply."""

from __future__ import annotations

import base64
import re
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.json_values import Json
from copilot_pipe.openwebui.names import webui
from copilot_pipe.openwebui.queries import WebUIPart, host_query, host_user, run_statement
from copilot_pipe.openwebui.request import ChatRequest


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    content: str
    files: list[Json] = field(default_factory=list)  # Each has a path, content and encoding.
    row: Any = None
    folder: Path | None = None


def pack_skill_file(path: str, data: bytes) -> Json:
    try:
        return {"path": path, "content": data.decode()}
    except UnicodeDecodeError:
        return {"path": path, "content": base64.b64encode(data).decode(), "encoding": "base64"}


def unpack_skill_file(file: Json) -> bytes:
    content: str = file["content"]
    return base64.b64decode(content) if file.get("encoding") else content.encode()


def has_no_host_skills(request: ChatRequest) -> bool:
    """When the host adds its built-in tools, `view_skill` is among them if any skill exists."""
    has_looked = any(tool.get("type") == "builtin" for tool in request.tools.values())
    return has_looked and "view_skill" not in request.tools


class HostSkills:
    are_supported = False

    async def readable(self, request: ChatRequest, *, switched_off: bool = False) -> list[Skill]:
        return []

    async def save(self, request: ChatRequest, skill: Skill) -> None:
        raise ToolError("Skills can be saved only in Open WebUI.")

    async def delete(self, request: ChatRequest, skill: Skill) -> None:
        raise ToolError("Skills can be deleted only in Open WebUI.")


class WebUISkills(WebUIPart, HostSkills):
    are_supported = True

    @host_query
    async def readable(self, request: ChatRequest, *, switched_off: bool = False) -> list[Skill]:
        from sqlalchemy import select

        if not (await run_statement(select(webui.Skill.id).limit(1))).first():
            return []  # The host's own search takes several queries.
        skills = []
        for row in await webui.Skills.get_skills(user_id=request.user_id):
            files = [file for file in row.data.get("files", []) if file["path"] != "SKILL.md"]
            if row.is_active != switched_off:
                skills.append(Skill(row.name, row.description or "", row.content, files, row))
        return skills

    @host_query
    async def save(self, request: ChatRequest, skill: Skill) -> None:
        form: Json = {"name": skill.name, "description": skill.description}
        form["files"] = [{"path": "SKILL.md", "content": skill.content}, *skill.files]
        user, row = host_user(request), skill.row
        if row:
            update = webui.SkillForm(
                id=row.id, meta=row.meta, expected_version_id=row.version_id, **form
            )
            await webui.skills.update_skill_by_id(request.http, row.id, update, user, None)
        else:
            slug = re.sub(r"[^a-z0-9]+", "-", skill.name.lower()).strip("-")
            new = webui.SkillForm(id=f"{slug or 'skill'}-{uuid.uuid4().hex[:6]}", **form)
            await webui.skills.create_new_skill(request.http, new, user, None)

    @host_query
    async def delete(self, request: ChatRequest, skill: Skill) -> None:
        await webui.skills.delete_skill_by_id(request.http, skill.row.id, host_user(request), None)

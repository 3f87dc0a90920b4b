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
from copilot_pipe.openwebui.host import host_abilities, host_query, host_user
from copilot_pipe.openwebui.request import ChatRequest


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    content: str
    files: list[Json] = field(default_factory=list)  # in the host's form: path, content, encoding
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


def host_offers_no_skills(request: ChatRequest) -> bool:
    """When it adds its built-in tools, it has just looked: `view_skill` is there if a skill is."""
    looked = any(tool.get("type") == "builtin" for tool in request.tools.values())
    return looked and host_abilities().bundles_skill_files and "view_skill" not in request.tools


@host_query
async def host_list_skills(request: ChatRequest, *, switched_off: bool = False) -> list[Skill]:
    from open_webui.internal.db import get_async_db
    from open_webui.models.skills import Skill as SkillRow
    from open_webui.models.skills import Skills
    from sqlalchemy import select

    async with get_async_db() as database:  # the host's own search takes several queries
        if await database.scalar(select(SkillRow.id).limit(1)) is None:
            return []
    if host_abilities().bundles_skill_files:
        rows = await Skills.get_skills(user_id=request.user_id)
    else:
        rows = await Skills.get_skills_by_user_id(request.user_id, "read")
    skills = []
    for row in rows:
        files = [f for f in getattr(row, "data", {}).get("files", []) if f["path"] != "SKILL.md"]
        if row.is_active != switched_off:
            skills.append(Skill(row.name, row.description or "", row.content, files, row))
    return skills


@host_query
async def host_save_skill(request: ChatRequest, skill: Skill) -> None:
    from open_webui.models.skills import SkillForm
    from open_webui.routers import skills as routes

    form: Json = {"name": skill.name, "description": skill.description}
    if host_abilities().bundles_skill_files:
        form["files"] = [{"path": "SKILL.md", "content": skill.content}, *skill.files]
        form["expected_version_id"] = skill.row and skill.row.version_id
    elif skill.files:
        raise ToolError("This Open WebUI stores no files with a skill; version 0.12 does.")
    else:
        form["content"] = skill.content
    user = host_user(request)
    if skill.row:
        update = SkillForm(id=skill.row.id, meta=skill.row.meta, **form)
        await routes.update_skill_by_id(request.http, skill.row.id, update, user, None)
    else:
        slug = re.sub(r"[^a-z0-9]+", "-", skill.name.lower()).strip("-")
        new = SkillForm(id=f"{slug or 'skill'}-{uuid.uuid4().hex[:6]}", **form)
        await routes.create_new_skill(request.http, new, user, None)


@host_query
async def host_delete_skill(request: ChatRequest, skill: Skill) -> None:
    from open_webui.routers import skills as routes

    await routes.delete_skill_by_id(request.http, skill.row.id, host_user(request), None)

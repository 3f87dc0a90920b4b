"""manage_skills: upstream's actions, on Open WebUI's skills and under its permissions."""

from __future__ import annotations

import asyncio
import json
from dataclasses import replace
from functools import partial

from .agent_tool import BOOLEAN, STRING, AgentTool, ToolOutput, choice_schema, object_schema
from .chat import Chat
from .errors import ToolError
from .host_skills import Skill, host_delete_skill, host_save_skill
from .request import Json
from .session_config import ToolSpec
from .skill_archive import download_skills
from .skills import find_skill, readable_skills, require_skill, skill_files

SKILL_ACTIONS = ("list", "install", "create", "edit", "delete", "show")
MANAGE_SKILLS = ToolSpec(
    "manage_skills",
    "Manage the user's skills. url: GitHub folder, zip or tar.gz. files: path to text. "
    "force overwrites.",
    object_schema(
        "action",
        action=choice_schema(*SKILL_ACTIONS),
        skill_name=STRING,
        url={"anyOf": [STRING, {"type": "array", "items": STRING}]},
        description=STRING,
        content=STRING,
        files={"type": "object"},
        force=BOOLEAN,
        dry_run=BOOLEAN,
        output_format=choice_schema("text", "json"),
    ),
)


def edited(skill: Skill, arguments: Json) -> Skill:
    given = dict(arguments.get("files") or {})
    content = given.pop("SKILL.md", None) or arguments.get("content") or skill.content
    if not content:
        raise ToolError("A skill needs content.")
    kept = [file for file in skill.files if file["path"] not in given]
    files = kept + [{"path": path, "content": text} for path, text in given.items()]
    description = arguments.get("description") or skill.description
    return replace(skill, description=description, content=content, files=files)


async def changeable_skill(chat: Chat, name: object) -> Skill:
    skill = await require_skill(chat, name)
    if not skill.row:
        raise ToolError(
            f"{skill.name} is in the server's shared folder; only its admin can change it."
        )
    return skill


async def new_skills(chat: Chat, action: str, arguments: Json) -> list[Skill]:
    if action == "create":
        skills = [edited(Skill(str(arguments["skill_name"]).strip(), "", ""), arguments)]
    elif not chat.request.is_admin:
        raise ToolError("Only an admin can install skills from an address.")
    else:
        urls = [arguments["url"]] if isinstance(arguments["url"], str) else arguments["url"]
        http = chat.pool.runtime.gateway.http
        skills = [skill for url in urls for skill in await download_skills(http, url)]
    known = await readable_skills(chat)
    for index, skill in enumerate(skills):
        if existing := find_skill(known, skill.name):
            if not arguments.get("force"):
                raise ToolError(f"{skill.name} exists already; pass force to replace it.")
            skills[index] = replace(skill, row=existing.row)
    return skills


async def perform(chat: Chat, action: str, arguments: Json) -> Json:
    if action == "list":
        return {"skills": {skill.name: skill.description for skill in await readable_skills(chat)}}
    if action == "show":
        skill = await require_skill(chat, arguments["skill_name"])
        files = [file["path"] for file in await asyncio.to_thread(skill_files, skill)]
        shown = {"name": skill.name, "description": skill.description}
        return {**shown, "files": files, "content": skill.content}
    if action in ("create", "install"):
        skills = await new_skills(chat, action, arguments)
    else:
        skill = await changeable_skill(chat, arguments["skill_name"])
        skills = [edited(skill, arguments) if action == "edit" else skill]
    dry_run = bool(arguments.get("dry_run"))
    for skill in () if dry_run else skills:
        await (host_delete_skill if action == "delete" else host_save_skill)(chat.request, skill)
    return {"action": action, "skills": [skill.name for skill in skills], "dry_run": dry_run}


async def manage_skills(chat: Chat, arguments: Json) -> ToolOutput:
    action = str(arguments["action"]).strip().lower()
    if action not in SKILL_ACTIONS:
        raise ToolError(f"The action is one of: {', '.join(SKILL_ACTIONS)}.")
    needed = {"list": None, "install": "url"}.get(action, "skill_name")
    if needed and not arguments.get(needed):
        raise ToolError(f"{action} needs {needed}.")
    result = await perform(chat, action, arguments)
    if arguments.get("output_format") == "json":
        return ToolOutput(json.dumps(result, ensure_ascii=False))
    return ToolOutput("\n".join(f"{key}: {value}" for key, value in result.items()))


def manage_skills_tool(chat: Chat) -> AgentTool:
    return AgentTool(MANAGE_SKILLS, partial(manage_skills, chat))

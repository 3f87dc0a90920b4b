"""manage_skills: upstream's actions, on Open WebUI's skills and under its permissions."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, model_validator

from copilot_pipe.agent.tool import ANY_CASE, AgentTool, folded, typed_tool
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.json_values import Json
from copilot_pipe.core.messages import ToolOutput
from copilot_pipe.features.skills.archive import download_skills
from copilot_pipe.features.skills.loading import (
    SWITCHED_OFF,
    SkillContext,
    find_skill,
    parse_skill,
    readable_skills,
    require_skill,
    skill_files,
)
from copilot_pipe.openwebui.skill_rows import Skill

NO_PERMISSION = (
    "The user may not do this. Creating skills needs the Skills permission, which an admin grants "
    "in Open WebUI's group settings, and changing one needs write access to it."
)


class ManageSkills(BaseModel):
    action: Annotated[Literal["list", "install", "create", "edit", "delete", "show"], ANY_CASE]
    skill_name: str = ""
    url: str | list[str] = ""
    description: str = ""
    content: str = ""
    files: dict[str, str] = {}
    force: bool = False
    dry_run: bool = False
    output_format: Annotated[
        Literal["text", "json"], BeforeValidator(lambda v: folded(v) or "text")
    ] = "text"

    @model_validator(mode="after")
    def _has_its_subject(self) -> Self:
        needed = {"list": "action", "install": "url"}.get(self.action, "skill_name")
        if not getattr(self, needed):
            raise ValueError(f"{self.action} needs {needed}.")
        return self


def edited(skill: Skill, given: ManageSkills) -> Skill:
    changed = dict(given.files)
    if not (content := changed.pop("SKILL.md", None) or given.content or skill.content):
        raise ToolError("A skill needs content.")
    kept = [file for file in skill.files if file["path"] not in changed]
    files = kept + [{"path": path, "content": text} for path, text in changed.items()]
    # A name at the head of the text renames it, as in the host's editor.
    named = parse_skill(content, skill.name) if content != skill.content else skill
    name = named.name if skill.row else skill.name
    description = given.description or named.description or skill.description
    return replace(skill, name=name, description=description, content=content, files=files)


async def new_skills(context: SkillContext, given: ManageSkills) -> list[Skill]:
    if given.action == "create":
        skills = [edited(Skill(given.skill_name.strip(), "", ""), given)]
    elif not context.request.is_admin:
        raise ToolError("Only an admin can install skills from an address.")
    else:
        urls = [given.url] if isinstance(given.url, str) else given.url
        skills = [skill for url in urls for skill in await download_skills(context.http, url)]
    known = await readable_skills(context)
    off = await context.skills.readable(context.request, switched_off=True)
    for index, skill in enumerate(skills):
        if find_skill(off, skill.name):
            raise ToolError(SWITCHED_OFF.format(skill.name))
        if existing := find_skill(known, skill.name):
            if not given.force:
                raise ToolError(f"{skill.name} exists already; pass force to replace it.")
            skills[index] = replace(skill, row=existing.row)
    return skills


async def perform_skill_action(context: SkillContext, given: ManageSkills) -> Json:
    if given.action == "list":
        return {
            "skills": {skill.name: skill.description for skill in await readable_skills(context)}
        }
    if given.action == "show":
        skill = await require_skill(context, given.skill_name)
        files = [file["path"] for file in await in_thread(skill_files, skill)]
        return {
            "name": skill.name,
            "description": skill.description,
            "files": files,
            "content": skill.content,
        }
    if given.action in ("create", "install"):
        skills = await new_skills(context, given)
    else:
        if not (skill := await require_skill(context, given.skill_name)).row:
            raise ToolError(
                f"{skill.name} is in the server's shared folder; only its admin can change it."
            )
        skills = [edited(skill, given) if given.action == "edit" else skill]
    store = context.skills.delete if given.action == "delete" else context.skills.save
    for skill in () if given.dry_run else skills:
        await store(context.request, skill)
    return {
        "action": given.action,
        "skills": [skill.name for skill in skills],
        "dry_run": given.dry_run,
    }


def manage_skills_tool(context: SkillContext) -> AgentTool:
    async def manage(given: ManageSkills) -> ToolOutput:
        try:
            result = await perform_skill_action(context, given)
        except Exception as error:
            if getattr(error, "status_code", None) in (401, 403):  # Open WebUI names no cause.
                raise ToolError(NO_PERMISSION) from error
            raise
        if given.output_format == "json":
            return ToolOutput(json.dumps(result, ensure_ascii=False))
        return ToolOutput("\n".join(f"{key}: {value}" for key, value in result.items()))

    description = (
        "Manage the user's skills. url: GitHub folder, zip or tar.gz. files: path to text. "
        "force overwrites."
    )
    return typed_tool("manage_skills", description, ManageSkills, manage)

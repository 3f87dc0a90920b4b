"""Skills: those that this user may read, loaded when the model asks for one."""

from __future__ import annotations

import asyncio
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from .agent_tool import STRING, AgentTool, ToolOutput, object_schema
from .chat import Chat
from .errors import ToolError
from .host import host_env
from .host_skills import (
    Skill,
    host_list_skills,
    host_offers_no_skills,
    pack_skill_file,
    unpack_skill_file,
)
from .request import Json
from .session_config import ToolSpec
from .settings import Settings
from .store import path_name
from .workspace import write_inside

LINK_FILE = ".owui_id"
HOST_SKILL_LIST = re.compile(r"\s*<available_skills>.*?</available_skills>", re.S)
HOST_SKILL_BLOCK = re.compile(r'\s*<skill (?:id="([^"]*)" )?name="([^"]*)">.*?</skill>', re.S)


def parse_skill(text: str, fallback_name: str) -> Skill:
    import yaml

    head = re.match(r"---\s*\n(.*?)\n---", text, re.S)
    try:
        fields = yaml.safe_load(head[1]) if head else {}
    except yaml.YAMLError:  # most often an unquoted colon in the description
        fields = dict(re.findall(r"^(name|description):\s*(.*?)\s*$", text, re.M)[::-1])
    fields = fields if isinstance(fields, dict) else {}
    return Skill(
        str(fields.get("name") or fallback_name), str(fields.get("description") or ""), text
    )


def add_folder_skills(skills: list[Skill], root: Path) -> list[Skill]:
    """A folder that upstream linked to a row is only ever that row's files: it may be private."""
    by_row = {skill.row.id: skill for skill in skills}
    shared = []
    for path in sorted(root.glob("*/SKILL.md")):
        link = path.with_name(LINK_FILE)
        if not link.exists():
            skill = parse_skill(path.read_text("utf-8-sig", "replace"), path.parent.name)
            shared.append(replace(skill, folder=path.parent))
        elif (row_id := link.read_text().strip()) in by_row:
            by_row[row_id] = replace(by_row[row_id], folder=path.parent)
    return [*by_row.values(), *shared]


async def readable_skills(chat: Chat, *, ask_host: bool = True) -> list[Skill]:
    if not host_env():
        return []
    settings = chat.settings
    ask_host = ask_host and settings.allows("ENABLE_OPENWEBUI_SKILLS")
    rows = await host_list_skills(chat.request) if ask_host else []
    skills = await asyncio.to_thread(add_folder_skills, rows, settings.skills_dir)
    disabled = set(settings.disabled_skills)
    allowed = (s for s in skills if not disabled & {s.name.lower(), s.row and s.row.id})
    return sorted(allowed, key=lambda skill: skill.name)


def without_host_skills(system: str, settings: Settings) -> str:
    """The host lists skills for tools that we withhold, and knows nothing of DISABLED_SKILLS."""

    def unless_disabled(block: re.Match[str]) -> str:
        disabled = {block[1], block[2].lower()} & set(settings.disabled_skills)
        return "" if disabled or not settings.allows("ENABLE_OPENWEBUI_SKILLS") else block[0]

    if settings.allows("ENABLE_AGENT_TOOLS"):
        system = HOST_SKILL_LIST.sub("", system)
    return HOST_SKILL_BLOCK.sub(unless_disabled, system)


def find_skill(skills: list[Skill], name: object) -> Skill | None:
    wanted = str(name).strip().lower()
    return next((s for s in skills if wanted in (s.name.lower(), s.row and s.row.id)), None)


async def require_skill(chat: Chat, name: object) -> Skill:
    if not (skill := find_skill(await readable_skills(chat), name)):
        raise ToolError(f"There is no skill named {name}.")
    return skill


def skill_files(skill: Skill) -> list[Json]:
    files = {}
    for path in skill.folder.rglob("*") if skill.folder else ():
        name = str(path.relative_to(skill.folder or ""))
        if path.is_file() and not path.is_symlink() and name not in ("SKILL.md", LINK_FILE):
            files[name] = pack_skill_file(name, path.read_bytes())
    return list((files | {file["path"]: file for file in skill.files}).values())


def unpack_skill(skill: Skill, workspace: Path) -> str:
    folder, files = f".skills/{path_name(skill.name.replace(' ', '-'))}", skill_files(skill)
    for file in files:
        with write_inside(workspace, f"{folder}/{file['path']}", replace=True) as copy:
            copy.write(unpack_skill_file(file))
    names = ", ".join(file["path"] for file in files)
    return skill.content + (f"\n\nIts files are in {workspace / folder}: {names}" if files else "")


async def load_skill(chat: Chat, arguments: Json) -> ToolOutput:
    skill = await require_skill(chat, arguments["skill"])
    return ToolOutput(await asyncio.to_thread(unpack_skill, skill, chat.store.workspace))


async def skill_tools(chat: Chat) -> list[AgentTool]:
    skills = await readable_skills(chat, ask_host=not host_offers_no_skills(chat.request))
    if not skills:
        return []
    menu = "".join(f"\n- {skill.name}: {skill.description[:300]}" for skill in skills)
    description = f"Load a skill's instructions and files before doing what it covers:{menu}"
    spec = ToolSpec("skill", description, object_schema("skill", skill=STRING))
    return [AgentTool(spec, partial(load_skill, chat), needs_approval=False)]

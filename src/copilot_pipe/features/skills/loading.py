"""The skills that this user may read, loaded when the model asks for one."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import aiohttp
from pydantic import BaseModel

from copilot_pipe.agent.context import ToolContext
from copilot_pipe.agent.tool import AgentTool, typed_tool
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.disk import path_name
from copilot_pipe.core.encodings import decode_text
from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.json_values import Json, as_object
from copilot_pipe.core.markup import split_blocks, without_blocks
from copilot_pipe.core.messages import ToolOutput, last_question
from copilot_pipe.openwebui.skill_rows import (
    HostSkills,
    Skill,
    has_no_host_skills,
    pack_skill_file,
    unpack_skill_file,
)
from copilot_pipe.workspace.paths import save_inside

SWITCHED_OFF = "The skill {} is switched off. The user can switch it on under Workspace > Skills."
LINK_FILE = ".owui_id"
HOST_SKILL_HEAD = re.compile(r'<skill (?:id="([^"]*)" )?name="([^"]*)">')
LONGEST_FRONT_MATTER = 20_000


@dataclass(frozen=True, repr=False)
class SkillContext(ToolContext):
    skills: HostSkills
    http: aiohttp.ClientSession
    shipped: Sequence[Skill] = ()  # The function brings these itself.


def parse_skill(text: str, fallback_name: str) -> Skill:
    import yaml

    opening = text[:LONGEST_FRONT_MATTER]
    head = re.match(r"---[ \t\r]*\n(.*?)\n---", opening, re.S)
    try:
        fields = yaml.safe_load(head[1]) if head else {}
    except (yaml.YAMLError, ValueError, RecursionError):  # An unquoted colon is the usual cause.
        fields = dict(re.findall(r"^(name|description):(.*)", opening, re.M)[::-1])
    # Only scalars are kept, because a list of aliases can be endless when written out.
    plain = {k: str(v).strip() for k, v in as_object(fields).items() if isinstance(v, str | int)}
    return Skill(plain.get("name") or fallback_name, plain.get("description", ""), text)


def add_folder_skills(skills: list[Skill], root: Path) -> list[Skill]:
    """Add the shared folder's skills. One that is linked to a row stays as private as that row."""
    by_row = {skill.row.id: skill for skill in skills}
    shared = []
    for path in sorted(root.glob("*/SKILL.md")):
        link = path.with_name(LINK_FILE)
        if not link.exists():
            skill = parse_skill(decode_text(path.read_bytes()), path.parent.name)
            shared.append(replace(skill, folder=path.parent))
        elif (row_id := link.read_text().strip()) in by_row:
            by_row[row_id] = replace(by_row[row_id], folder=path.parent)
    return [*by_row.values(), *shared]


async def readable_skills(context: SkillContext, *, ask_host: bool = True) -> list[Skill]:
    if not context.skills.are_supported:
        return []
    settings = context.settings
    ask_host = ask_host and settings.allows("ENABLE_OPENWEBUI_SKILLS")
    rows = await context.skills.readable(context.request) if ask_host else []
    skills = await in_thread(add_folder_skills, rows, settings.skills_dir)
    disabled = set(settings.disabled_skills)
    allowed = (s for s in skills if not disabled & {s.name.lower(), s.row and s.row.id})
    return sorted(allowed, key=lambda skill: skill.name)


def without_host_skills(system: str, context: SkillContext) -> str:
    """The host lists skills for tools that we withhold, and knows nothing of DISABLED_SKILLS."""
    settings = context.settings
    is_off, disabled = not settings.allows("ENABLE_OPENWEBUI_SKILLS"), set(settings.disabled_skills)

    def is_withheld(block: str) -> bool:
        head = HOST_SKILL_HEAD.match(block)
        return bool(head and (is_off or {head[1], head[2].lower()} & disabled))

    if settings.allows("ENABLE_AGENT_TOOLS") and not context.is_on_terminal:
        system = without_blocks(system, "<available_skills>", "</available_skills>")
    pieces = enumerate(split_blocks(system, "<skill ", "</skill>"))
    return "".join(piece for n, piece in pieces if not (n % 2 and is_withheld(piece))).strip()


def find_skill(skills: list[Skill], name: object) -> Skill | None:
    wanted = str(name).strip().lower()
    return next((s for s in skills if wanted in (s.name.lower(), s.row and s.row.id)), None)


async def require_skill(context: SkillContext, name: object) -> Skill:
    if not (skill := find_skill(await readable_skills(context), name)):
        off = await context.skills.readable(context.request, switched_off=True)
        raise ToolError(
            SWITCHED_OFF.format(name)
            if find_skill(off, name)
            else f"There is no skill named {name}."
        )
    return skill


def skill_files(skill: Skill) -> list[Json]:
    files = {}
    for path in skill.folder.rglob("*") if skill.folder else ():
        name = str(path.relative_to(skill.folder or ""))
        if path.is_file() and not path.is_symlink() and name not in ("SKILL.md", LINK_FILE):
            files[name] = pack_skill_file(name, path.read_bytes())
    return list((files | {file["path"]: file for file in skill.files}).values())


def write_skill_files(workspace: Path, folder: str, files: list[Json]) -> None:
    for file in files:
        save_inside(workspace, f"{folder}/{file['path']}", unpack_skill_file(file), replace=True)


async def unpack_skill(context: SkillContext, skill: Skill) -> str:
    """Put the skill's files into the workspace, and tell the model of them."""
    if not (files := await in_thread(skill_files, skill)):
        return ""
    if not await context.workspace.has_space(sum(len(file["content"]) for file in files)):
        return "Its files do not fit into the workspace."
    folder = f".skills/{path_name(skill.name.replace(' ', '-'))}"
    async with context.workspace.exclusive() as workspace:
        await in_thread(write_skill_files, workspace, folder, files)
    return f"Its files are in {folder}: {', '.join(file['path'] for file in files)}"


class LoadSkill(BaseModel):
    skill: str


def shipped_beside(context: SkillContext, skills: list[Skill]) -> list[Skill]:
    """A skill of the same name takes a shipped one's place."""
    taken = {*context.settings.disabled_skills, *(skill.name.lower() for skill in skills)}
    return [skill for skill in context.shipped if skill.name not in taken]


async def load_skill(context: SkillContext, given: LoadSkill) -> ToolOutput:
    shipped = find_skill(shipped_beside(context, await readable_skills(context)), given.skill)
    skill = shipped or await require_skill(context, given.skill)
    note = await unpack_skill(context, skill)
    return ToolOutput(f"{skill.content}\n\n{note}" if note else skill.content)


async def skill_tools(context: SkillContext) -> list[AgentTool]:
    """On a terminal the host's own tools load skills, since they know the terminal's too."""
    if context.is_on_terminal:
        return []
    skills = await readable_skills(context, ask_host=not has_no_host_skills(context.request))
    skills = [*shipped_beside(context, skills), *skills]
    menu = "".join(f"\n- {skill.name}: {skill.description[:300]}" for skill in skills)
    description = f"Load a skill's instructions and files before doing what it covers:{menu}"
    tool = typed_tool("skill", description, LoadSkill, partial(load_skill, context), effect="none")

    def is_offered() -> bool:
        """Offer the tool if there are skills, or if this reply may have created one."""
        turn = context.messages[last_question(context.messages) :]
        return bool(skills) or any(call.name == "manage_skills" for m in turn for call in m.calls)

    return [replace(tool, is_offered=is_offered)]


async def chosen_skill_notes(context: SkillContext, system: str) -> list[str]:
    """The host puts a skill that was chosen with `$` into the prompt, but not its files."""
    if context.is_on_terminal or "<skill " not in system:
        return []
    heads = map(HOST_SKILL_HEAD.match, split_blocks(system, "<skill ", "</skill>")[1::2])
    skills, notes = await readable_skills(context), []
    for head in filter(None, heads):
        skill = find_skill(skills, head[1] or head[2])
        if skill and (skill.files or skill.folder):
            notes.append(f"The skill {skill.name}: {await unpack_skill(context, skill)}")
    return notes

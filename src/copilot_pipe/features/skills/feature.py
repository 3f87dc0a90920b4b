"""What skills add to a reply, and take out of the host's prompt."""

from __future__ import annotations

from copilot_pipe.agent.toolset import Contribution
from copilot_pipe.core.concurrency import in_thread_if_large
from copilot_pipe.features.skills.loading import (
    SkillContext,
    chosen_skill_notes,
    skill_tools,
    without_host_skills,
)
from copilot_pipe.features.skills.managing import manage_skills_tool


async def skills_feature(context: SkillContext, *, has_tools: bool) -> Contribution:
    async def edit(system: str) -> str:
        return await in_thread_if_large(len(system), lambda: without_host_skills(system, context))

    if not has_tools:
        return Contribution(edit_hosts_prompt=edit)
    can_manage = context.skills.are_supported and context.settings.allows("ENABLE_OPENWEBUI_SKILLS")
    tools = [*([manage_skills_tool(context)] if can_manage else ()), *await skill_tools(context)]
    notes = await chosen_skill_notes(context, context.request.system)
    return Contribution(tools, notes=notes, edit_hosts_prompt=edit)

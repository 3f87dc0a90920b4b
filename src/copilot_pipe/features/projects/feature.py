"""What a chat's folder, referenced chats and knowledge bases add to a reply."""

from __future__ import annotations

from copilot_pipe.agent.toolset import Contribution
from copilot_pipe.features.projects.borrowing import BorrowedFiles, ProjectContext
from copilot_pipe.features.projects.offers import offer_files
from copilot_pipe.features.projects.saving import project_note, save_tool
from copilot_pipe.workspace.jobs import SavedChats


async def projects_feature(
    context: ProjectContext, chats: SavedChats, *, has_tools: bool
) -> Contribution:
    project = await context.projects.find(context.request)
    instructions = await project_note(context, project)
    if not has_tools or (context.is_on_terminal and not context.terminal):
        return Contribution(instructions=instructions)
    await offer_files(borrowed := BorrowedFiles(context), project, chats)
    tools = [save_tool(borrowed, project)] if project and project.is_writable else []
    return Contribution(
        tools,
        notes=[borrowed.prompt()],
        instructions=instructions,
        clean_up=borrowed.give_back,
        file_hook=borrowed,
    )

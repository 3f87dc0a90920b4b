"""What planning adds to a reply, and the command that ends plan mode."""

from __future__ import annotations

from copilot_pipe.agent.context import ToolContext
from copilot_pipe.agent.toolset import Contribution
from copilot_pipe.chat.command import Command, Invocation
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.text import Text
from copilot_pipe.features.planning.asking import PLANNING_PROMPT, ask_user_tool, plan_tool
from copilot_pipe.features.planning.todos import clear_earlier_todos, todo_tool
from copilot_pipe.openwebui.chat_rows import HostChats


async def planning_feature(context: ToolContext, chats: HostChats) -> Contribution:
    await clear_earlier_todos(context, chats)
    asking = [ask_user_tool(context)] if context.request.has_browser else []
    return Contribution([*asking, todo_tool(context, chats)])


def plan_mode(context: ToolContext, *, is_asked_for: bool) -> Contribution:
    if not (is_asked_for or "plan" in context.settings.session_modes):
        return Contribution()
    context.approvals.is_planning = True
    return Contribution([plan_tool(context)], notes=[PLANNING_PROMPT])


async def plan_off_command(invocation: Invocation) -> None:
    """Later messages find this command in the chat, so it holds on this branch only."""
    is_forced = "plan" in invocation.context.settings.session_modes
    invocation.context.reply.say(Text(Say.plan_stays if is_forced else Say.plan_off))


PLANNING_COMMANDS = {"plan": Command("off[.!。！]?", plan_off_command)}

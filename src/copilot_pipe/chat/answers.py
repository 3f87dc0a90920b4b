"""Answering a message with the agent, and the host's tasks without it."""

from __future__ import annotations

import contextlib

from copilot_pipe.chat.agent_session import AgentSession
from copilot_pipe.chat.open_chat import OpenChat
from copilot_pipe.chat.turn import Turn
from copilot_pipe.core.errors import PipeError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import Prompt
from copilot_pipe.openwebui.history import match_command
from copilot_pipe.tools.outfit import agent_outfit, plain_outfit
from copilot_pipe.tools.recall import recall_tool
from copilot_pipe.tools.tool import ToolContext
from copilot_pipe.tools.uploads import import_uploads

SKIPPED_AFTER_COMMAND = (
    "title_generation",
    "tags_generation",
    "follow_up_generation",
    "query_generation",
)


async def answer_message(chat: OpenChat) -> None:
    request, settings, system = chat.request, chat.settings, chat.history.system
    context = ToolContext(
        request, chat.reply, settings, chat.store.workspace, chat.client.http, chat.history.messages
    )
    if request.caller_tools or not settings.allows("ENABLE_AGENT_TOOLS"):
        return await Turn(chat, plain_outfit(context, system)).run()
    async with chat.router.worker.runtimes.lease(settings, chat.reply.downloading) as runtime:
        uploads = await import_uploads(context, chat.store)
        recall = recall_tool(context, lambda: chat.summary.covers if chat.summary else 0)
        outfit = await agent_outfit(context, system, runtime, uploads, recall)
        async with contextlib.aclosing(AgentSession(chat, runtime, outfit)) as session:
            await Turn(chat, outfit, session).run()


async def answer_task(chat: OpenChat) -> None:
    """Titles, tags and the like: one request, with nothing added."""
    if chat.request.is_unasked_summary and not chat.policy.enabled:
        raise PipeError(Say.host_summary_declined, valve=chat.policy.valve)
    if chat.request.task in SKIPPED_AFTER_COMMAND and match_command(chat.request.typed):
        return chat.reply.text("{}")  # commands are free
    if not chat.history.messages:
        raise PipeError(Say.empty_message)
    prompt = Prompt(chat.history.system, chat.history.messages, parameters=chat.parameters)
    chat.reply.finish_reason = (await chat.client.ask(prompt, "tasks", is_shown=True)).finish

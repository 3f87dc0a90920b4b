"""Answering a message with the agent, and the host's tasks without it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import AsyncIterator, Callable
from dataclasses import replace

from copilot_pipe.agent.context import ToolContext, tool_context
from copilot_pipe.agent.prompt import SMALLEST_ROOMY_WINDOW
from copilot_pipe.agent.runner import ToolRunner
from copilot_pipe.agent.toolset import Contribution
from copilot_pipe.chat.branch_files import branch_workspace
from copilot_pipe.chat.chat_turn import ChatTurn
from copilot_pipe.chat.open_chat import OpenChat
from copilot_pipe.chat.worker import Worker
from copilot_pipe.core.concurrency import finish_despite_stop
from copilot_pipe.core.errors import RequestError, SummaryError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import Prompt
from copilot_pipe.core.text import Text
from copilot_pipe.providers.attempt import ModelRequest
from copilot_pipe.providers.copilot_models import official_price
from copilot_pipe.sdk.byok import ByokTransport
from copilot_pipe.sdk.official import OfficialTransport
from copilot_pipe.sdk.transport import Transport

GITHUB_TOKENS = re.compile(r"\b(gh[a-z]|github_pat)_\w{20,}")


Features = Callable[[OpenChat, Worker, ToolRunner, Transport | None], AsyncIterator[Contribution]]


async def answer_message(chat: OpenChat, worker: Worker, features: Features) -> None:
    if not chat.messages:
        raise RequestError(Say.empty_message)
    for text in chat.context.host.parts_off:
        await chat.say_once(text, str(text.values))
    await show_model_notices(chat)
    branch = chat.conversation.history
    async with branch_workspace(chat.context, worker.chats, chat.store, branch) as workspace:
        context = tool_context(chat.context, workspace)
        async with equipped_agent(chat, worker, context, features) as (turn, transport):
            await (turn.run(transport) if transport else turn.run_for_caller())


async def show_model_notices(chat: OpenChat) -> None:
    for words in (model := chat.route.model).notices:
        await chat.say_once(Text(Say.model_notice, model=model.id, words=words), words)
    if model.tier == "long_context":
        sizes = {"window": model.long_window, "price": official_price(model)}
        await chat.say_once(Text(Say.long_context, model=model.id, **sizes))


@contextlib.asynccontextmanager
async def equipped_agent(
    chat: OpenChat, worker: Worker, context: ToolContext, features: Features
) -> AsyncIterator[tuple[ChatTurn, Transport | None]]:
    """The turn with its tools and prompt. A caller that runs the loop itself needs no session."""
    runner, resources = ToolRunner(context), contextlib.AsyncExitStack()
    toolset, transport = runner.toolset, None
    toolset.is_brief = (
        chat.route.window < SMALLEST_ROOMY_WINDOW or not chat.route.profile.calls_tools
    )
    try:
        if not context.request.caller_tools:
            lease = worker.runtimes.lease(context.settings, context.reply.downloading)
            runtime, pool = await resources.enter_async_context(lease), worker.runtimes.sessions
            kind = ByokTransport if chat.route.is_byok_model else OfficialTransport
            transport = kind(pool, runtime, chat.config, lambda: chat.route, chat.session_id)
            transport.has_answered = bool(context.request.waking_job)
        async for part in features(chat, worker, runner, transport):
            toolset.add(part)
            if part.clean_up:
                resources.push_async_callback(part.clean_up)
        if transport:
            transport.config = replace(chat.config, subagents=tuple(toolset.subagents.values()))
        yield ChatTurn(chat, await toolset.system_prompt(context.request.system), runner), transport
    finally:
        await finish_despite_stop(resources.aclose())


async def answer_task(chat: OpenChat) -> None:
    """Titles, tags and the like are one request, with nothing added."""
    request, reply = chat.context.request, chat.context.reply
    if request.is_unasked_summary and not chat.config.infinite_sessions["enabled"]:
        raise SummaryError(Say.host_summary_declined, valve=chat.decision.valve)
    if not chat.messages:
        raise RequestError(Say.empty_message)
    # The host adds a workspace model's prompt to a task without saying whose it is.
    system = "" if chat.route.is_at_users_address else request.system
    # The host's prompt quotes the chat, in which a token may have been pasted after /login.
    messages = [replace(m, text=GITHUB_TOKENS.sub("***", m.text)) for m in chat.messages]
    prompt = Prompt(system, messages, parameters=chat.parameters)
    completion = await chat.client.ask(ModelRequest(prompt, "tasks", reply, by_user=True))
    reply.finish_reason = completion.answer.finish

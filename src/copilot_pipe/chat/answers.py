"""Answering a message with the agent, and the host's tasks without it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import AsyncIterator
from dataclasses import replace

from copilot_pipe.chat.borrowed_files import offer_files
from copilot_pipe.chat.branch_files import branch_workspace, tool_context
from copilot_pipe.chat.chat_turn import ChatTurn
from copilot_pipe.chat.inlets import with_filtered_result
from copilot_pipe.chat.open_chat import OpenChat
from copilot_pipe.chat.subagents import HELPER, task_tool, with_instructions
from copilot_pipe.chat.team import load_team
from copilot_pipe.chat.worker import Worker
from copilot_pipe.core.concurrency import finish_despite_stop, in_thread, in_thread_if_large
from copilot_pipe.core.errors import PipeError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import Prompt, last_question
from copilot_pipe.github.tools import add_github_tools
from copilot_pipe.openwebui.projects import Project
from copilot_pipe.providers.attempt import ModelRequest
from copilot_pipe.sdk.driver import Driver
from copilot_pipe.tools.excerpts import without_excerpts
from copilot_pipe.tools.host_tools import uses_terminal
from copilot_pipe.tools.project import project_note, save_tool
from copilot_pipe.tools.recall import recall_tool
from copilot_pipe.tools.runner import ToolRunner
from copilot_pipe.tools.skills import chosen_skill_notes, skill_tools, without_host_skills
from copilot_pipe.tools.tool import ToolContext
from copilot_pipe.tools.toolset import Toolset, workspace_notes
from copilot_pipe.tools.uploads import import_uploads

GITHUB_TOKENS = re.compile(r"\b(gh[a-z]|github_pat)_\w{20,}")


async def answer_message(chat: OpenChat, worker: Worker) -> None:
    if not chat.messages:
        raise PipeError(Say.empty_message)
    async with branch_workspace(chat.context, worker.chats, chat.store, chat.messages) as workspace:
        context = tool_context(chat.context, workspace)
        async with equipped_agent(chat, worker, context) as (turn, driver):
            await (turn.run(driver) if driver else turn.run_for_caller())


@contextlib.asynccontextmanager
async def equipped_agent(
    chat: OpenChat, worker: Worker, context: ToolContext
) -> AsyncIterator[tuple[ChatTurn, Driver | None]]:
    """The turn with its tools and prompt. A caller that runs the loop itself needs no driver."""
    project = await context.host.projects.find(context.request)
    context = replace(context, project_note=await project_note(context, project))
    toolset = Toolset(ToolRunner(context), contextlib.AsyncExitStack())
    try:
        yield await equip_agent(chat, worker, toolset, project)
    finally:
        await finish_despite_stop(toolset.resources.aclose())


async def equip_agent(
    chat: OpenChat, worker: Worker, toolset: Toolset, project: Project | None
) -> tuple[ChatTurn, Driver | None]:
    runner, context = toolset.runner, toolset.runner.context
    conversation, config, system = chat.conversation, chat.config, context.request.system
    runner.is_planning = chat.is_planning
    recall = recall_tool(
        context, lambda: conversation.summary.covers if conversation.summary else 0
    )
    recall = with_filtered_result(recall, chat.context, chat.route)
    if context.request.caller_tools:
        toolset.add_host_tools([recall])
        return ChatTurn(chat, await system_prompt(toolset, system), runner), None

    lease = worker.runtimes.lease(context.settings, context.reply.downloading)
    runtime = await toolset.resources.enter_async_context(lease)
    if context.settings.allows("ENABLE_AGENT_TOOLS"):
        toolset.resources.push_async_callback(runner.borrowed.give_back)
        await toolset.add_computer(runtime, config, worker.sandboxes, worker.running_commands)
        await toolset.add_own_tools()
        if context.terminal or not uses_terminal(context):
            await offer_files(runner.borrowed, project, worker.chats)
            runner.add([save_tool(runner, project)] if project and project.is_writable else ())
        team = await load_team(chat)
        members = (HELPER, *team.members)
        runner.add([task_tool(chat, runner, lambda: driver, members), *await skill_tools(context)])
        add_github_tools(toolset, runtime)
        toolset.add_host_tools([recall])
        toolset.notes += await chosen_skill_notes(context, context.request.system)
        uploads = await import_uploads(context, chat.store)
        if chat.route.profile.calls_tools and context.request.metadata.get("sources"):
            system = await drop_excerpts(chat, uploads)
        toolset.notes += [
            team.leaders_prompt,
            runner.borrowed.prompt(),
            *workspace_notes(context, uploads),
        ]
        config = replace(config, subagents=tuple(with_instructions(m, context) for m in members))
    else:
        toolset.add_host_tools([recall])
        toolset.notes.append(context.project_note)
    driver = Driver(worker.runtimes.sessions, runtime, config, lambda: chat.route, chat.session_id)
    return ChatTurn(chat, await system_prompt(toolset, system), runner), driver


async def drop_excerpts(chat: OpenChat, uploads: list[str]) -> str:
    """Remove the uploads' excerpts from the question. Return the system prompt without them."""
    request, index = chat.context.request, last_question(chat.messages)
    text = await in_thread(without_excerpts, chat.messages[index].text, request, uploads)
    chat.messages[index] = replace(chat.messages[index], text=text)
    return await in_thread(without_excerpts, request.system, request, uploads)


async def system_prompt(toolset: Toolset, given: str) -> str:
    context = toolset.runner.context
    custom = await in_thread_if_large(len(given), lambda: without_host_skills(given, context))
    return "\n\n".join(filter(None, [*toolset.notes, custom]))


async def answer_task(chat: OpenChat) -> None:
    """Titles, tags and the like are one request, with nothing added."""
    request, reply = chat.context.request, chat.context.reply
    if request.is_unasked_summary and not chat.config.infinite_sessions["enabled"]:
        raise PipeError(Say.host_summary_declined, valve=chat.decision.valve)
    if not chat.messages:
        raise PipeError(Say.empty_message)
    # The host adds a workspace model's prompt to a task without saying whose it is.
    system = "" if chat.route.is_at_users_address else request.system
    # The host's prompt quotes the chat, in which a token may have been pasted after /login.
    messages = [replace(m, text=GITHUB_TOKENS.sub("***", m.text)) for m in chat.messages]
    prompt = Prompt(system, messages, parameters=chat.parameters)
    completion = await chat.client.ask(ModelRequest(prompt, "tasks", reply, by_user=True))
    reply.finish_reason = completion.answer.finish

"""The tools that Open WebUI chose and access-checked for this chat."""

from __future__ import annotations

import json
import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from copilot_pipe.agent.arguments import conformed_arguments
from copilot_pipe.agent.context import ToolContext
from copilot_pipe.agent.on_demand import OTHER_TOOL, on_demand_tool
from copilot_pipe.agent.runner import ToolRunner
from copilot_pipe.agent.tool import AgentTool, Effect, free_name
from copilot_pipe.agent.toolset import Contribution
from copilot_pipe.config.settings import ToolSwitch
from copilot_pipe.core.errors import RequestError, ToolError
from copilot_pipe.core.json_values import Json, as_objects, as_text
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import IMAGE_URL, Call, ToolOutput, ToolSpec
from copilot_pipe.core.schemas import tool_schema
from copilot_pipe.features.host_tools.citations import citation_note
from copilot_pipe.openwebui.chat_rows import HostChats
from copilot_pipe.openwebui.dialogs import call_browser
from copilot_pipe.openwebui.files import HostFiles
from copilot_pipe.openwebui.request import ChatRequest
from copilot_pipe.openwebui.terminal import is_terminal_tool
from copilot_pipe.sdk.file_tools import FILE_TOOLS

MAX_HOST_TOOLS = 1_000
MAX_TOOLS = 128  # OpenAI and Copilot take this many in one request.
# The agent has tools of its own in the place of these built-in tools of Open WebUI.
TWIN_TOOLS = (
    *("ask_user", "create_tasks", "update_task", "delegate_task"),
    *("view_skill", "read_skill_file", "grep_skill_files", "create_skill", "update_skill_files"),
)
# The built-in tools of these kinds are offered to every chat, and are defined only on demand.
RARELY_NEEDED = re.compile(
    r"timestamp|timer|calendar|automation|notif|channel|_notes?(_|$)|^(search_chats|view_chat)$"
)
READING_PREFIXES = (
    *("get_", "list_", "search_", "query_", "view_", "read_"),
    *("grep_", "glob_", "match_", "fetch_", "calculate_", "display_"),
)


@dataclass(frozen=True, repr=False)
class HostToolContext(ToolContext):
    files: HostFiles
    chats: HostChats


def host_tool_effect(name: str, tool: Json) -> Effect:
    """Only the host's own tools are known well enough to be taken for harmless by their name."""
    is_known = tool.get("type") == "builtin" or is_terminal_tool(tool)
    return "reads" if is_known and name.startswith(READING_PREFIXES) else "changes"


def tool_switch(tool: Json) -> ToolSwitch:
    if tool.get("type") == "mcp":
        return "ENABLE_MCP_SERVER"
    on_server = tool.get("type") in ("external", "terminal") or tool.get("direct")
    return "ENABLE_OPENAPI_SERVER" if on_server else "ENABLE_OPENWEBUI_TOOLS"


def offered_tools(context: ToolContext) -> dict[str, Json]:
    if context.request.params.get("function_calling") == "legacy":
        return {}  # Open WebUI has already run them.
    twins: tuple[str, ...] = TWIN_TOOLS if context.settings.allows("ENABLE_AGENT_TOOLS") else ()
    if twins and context.is_on_terminal:
        # Only Open WebUI's tools can read a terminal's skills.
        twins = tuple(name for name in twins if name not in ("view_skill", "read_skill_file"))
    return {
        name: tool
        for name, tool in context.request.tools.items()
        if context.settings.allows(tool_switch(tool))
        and not name.startswith("_")
        and not (tool.get("type") == "builtin" and name in twins)
    }


def host_tools_feature(context: HostToolContext, runner: ToolRunner, to_come: int) -> Contribution:
    """`to_come` is the number of tools that later features add."""
    offered, toolset = offered_tools(context), runner.toolset
    if len(offered) > MAX_HOST_TOOLS:
        raise RequestError(Say.too_many_tools, count=len(offered), limit=MAX_HOST_TOOLS)
    deferred = set(context.request.metadata.get("deferred_tools") or ())
    deferred = deferred if "call_tool" in offered else set()
    direct, others = list[AgentTool](), list[AgentTool]()
    taken = {OTHER_TOOL, *toolset.tools, *(FILE_TOOLS if toolset.has_file_tools else ())}
    for name, tool in offered.items():
        if name not in deferred:
            spec = ToolSpec(
                free_name(name, taken),
                as_text(tool["spec"].get("description")),
                tool_schema(tool["spec"].get("parameters")),
            )
            taken.add(spec.name)
            run = partial(run_host_tool, context, offered, name)
            effect = host_tool_effect(name, tool)
            chosen = others if is_rarely_needed(name, tool, context.request) else direct
            chosen.append(AgentTool(spec, run, effect, uses_computer=is_terminal_tool(tool)))
    room = MAX_TOOLS - len(toolset.specs) - to_come
    if others or len(direct) > room:
        others = [*direct[room - 1 :], *others]
        direct[room - 1 :] = [other_tool(others, runner)]
    return Contribution([*direct, *(tool.unlisted() for tool in others)])


def is_rarely_needed(name: str, tool: Json, request: ChatRequest) -> bool:
    """A chat that refers to a note or a chat has a special use for the tools of that kind.

    So has one whose system prompt names the tool, as that of a note's own chat does.
    """
    is_rare = (
        tool.get("type") == "builtin" and RARELY_NEEDED.search(name) and name not in request.system
    )
    entries = (*request.files, *as_objects(request.model_metadata.get("knowledge")))
    kinds = {as_text(entry.get("type")) for entry in entries}
    return bool(is_rare) and not any(kind in name for kind in kinds & {"note", "chat"})


def other_tool(tools: Sequence[AgentTool], runner: ToolRunner) -> AgentTool:
    """The runner approves each call as that of the tool behind it."""
    specs = {tool.spec.name: tool.spec for tool in tools}

    async def load() -> Mapping[str, ToolSpec]:
        return specs

    async def run(name: str, arguments: Json) -> ToolOutput:
        return await runner.invoke(Call("", name, arguments))

    return on_demand_tool(OTHER_TOOL, f"Call one of these: {', '.join(specs)}.", load, run, "none")


async def run_host_tool(
    context: HostToolContext, offered: dict[str, Json], name: str, given: Json
) -> ToolOutput:
    if name == "call_tool" and offered[name].get("type") == "builtin":  # Tool search wraps a call.
        name, given = given["tool_name"], json.loads(given.get("params") or "{}")
    if not (tool := offered.get(name)):
        raise ToolError(f"There is no tool {name}.")
    # Reserved arguments such as __user__ are bound already, but a caller could override them.
    declared = (tool["spec"].get("parameters") or {}).get("properties") or {}
    arguments = {
        key: value
        for key, value in conformed_arguments(given, tool["spec"].get("parameters") or {}).items()
        if tool.get("type") == "mcp" or (key in declared and not re.fullmatch(r"__\w+__", key))
    }
    if tool.get("direct"):
        socket_id = context.request.metadata.get("session_id")
        call = {"id": str(uuid.uuid4()), "name": name, "params": arguments, "session_id": socket_id}
        event = {**call, "server": tool["server"]}
        result = await call_browser(context.request, "execute:tool", event, None)
        if result is None:
            raise ToolError("The browser that runs this tool did not answer.")
    else:
        result = await tool["callable"](**arguments)
    read = await context.files.tool_result(context.request, name, arguments, result)
    for event in read.events:
        context.reply.event(event["type"], event["data"])
    files = [file for file in read.files if file.get("url")]
    urls = [file["url"] for file in files]
    for part in as_objects(result):  # Of an MCP result's images Open WebUI gives only addresses.
        if part.get("type") == "image":
            urls.append(f"data:{part.get('mimeType')};base64,{part.get('data')}")
    images = tuple(dict.fromkeys(url for url in urls if IMAGE_URL.match(url)))
    text = read.text + await citation_note(context, context.chats, read.sources)
    is_waiting = name == "get_process_status" and '"running"' in text  # A terminal has this tool.
    return ToolOutput(text, images, files=files, embeds=read.embeds, is_waiting=is_waiting)

"""Bridge: the tools that Open WebUI chose and access-checked for this chat."""

from __future__ import annotations

import json
import re
import uuid
from functools import partial

from .agent_tool import AgentTool, ToolOutput
from .chat import Chat
from .dialogs import call_browser
from .errors import PipeError, ToolError
from .history import IMAGE_URL
from .host import host_env, host_tool_result
from .request import Json
from .session_config import ToolSpec

MAX_HOST_TOOLS = 1_000
# Built-in tools of the host for which the agent has one of its own.
TWIN_TOOLS = (
    *("ask_user", "create_tasks", "update_task", "delegate_task"),
    *("view_skill", "read_skill_file", "grep_skill_files", "create_skill", "update_skill_files"),
)


def tool_switch(tool: Json) -> str:
    if tool.get("type") == "mcp":
        return "ENABLE_MCP_SERVER"
    on_server = tool.get("type") in ("external", "terminal") or tool.get("direct")
    return "ENABLE_OPENAPI_SERVER" if on_server else "ENABLE_OPENWEBUI_TOOLS"


def offered_tools(chat: Chat) -> dict[str, Json]:
    if chat.request.params.get("function_calling") == "legacy":
        return {}  # the host has already run them
    twins = TWIN_TOOLS if chat.settings.allows("ENABLE_AGENT_TOOLS") else ()
    return {
        name: tool
        for name, tool in chat.request.tools.items()
        if chat.settings.allows(tool_switch(tool))
        and not name.startswith("_")
        and not (tool.get("type") == "builtin" and name in twins)
    }


def free_name(name: str, taken: set[str]) -> str:
    """A name that every provider accepts and no other tool has."""
    base = candidate = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]
    number = 1
    while candidate in taken:
        number += 1
        candidate = f"{base[:58]}_{number}"
    return candidate


def bridged_tools(chat: Chat, taken: set[str]) -> list[AgentTool]:
    offered = offered_tools(chat)
    if len(offered) > MAX_HOST_TOOLS:
        raise PipeError("too_many_tools", count=len(offered), limit=MAX_HOST_TOOLS)
    deferred = set(chat.request.metadata.get("deferred_tools") or ())
    deferred = deferred if "call_tool" in offered else set()
    tools, taken = [], set(taken)
    for name, tool in offered.items():
        if name not in deferred:
            schema = {"type": "object", "properties": {}, **(tool["spec"].get("parameters") or {})}
            spec = ToolSpec(free_name(name, taken), tool["spec"].get("description") or "", schema)
            taken.add(spec.name)
            tools.append(AgentTool(spec, partial(run_host_tool, chat, offered, name)))
    return tools


async def run_host_tool(chat: Chat, offered: dict[str, Json], name: str, given: Json) -> ToolOutput:
    if name == "call_tool" and offered[name].get("type") == "builtin":  # the host's tool search
        name, given = given["tool_name"], json.loads(given.get("params") or "{}")
    if not (tool := offered.get(name)):
        raise ToolError(f"There is no tool {name}.")
    # Reserved arguments such as __user__ are bound already, but a caller could override them.
    declared = (tool["spec"].get("parameters") or {}).get("properties") or {}
    arguments = {
        key: value
        for key, value in given.items()
        if tool.get("type") == "mcp" or (key in declared and not re.fullmatch(r"__\w+__", key))
    }
    if tool.get("direct"):
        socket = chat.request.metadata.get("session_id")
        call = {"id": str(uuid.uuid4()), "name": name, "params": arguments, "session_id": socket}
        result = await call_browser(chat.reply, "execute:tool", {**call, "server": tool["server"]})
        if result is None:
            raise ToolError("The browser that runs this tool did not answer.")
    else:
        result = await tool["callable"](**arguments)
    if not host_env():
        return ToolOutput(result if isinstance(result, str) else json.dumps(result))
    text, files, embeds = await host_tool_result(chat.request, name, tool, result)
    chat.reply.embeds.update({embed: embed for embed in embeds})
    chat.reply.files.update({file["url"]: file for file in files if file.get("url")})
    urls = (file.get("url") or "" for file in files)
    return ToolOutput(text, tuple(url for url in urls if IMAGE_URL.match(url)))

"""Which tools this user gets in this chat, and what the model is told about them."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from copilot_pipe.core.concurrency import in_thread, in_thread_if_large
from copilot_pipe.openwebui.host import host_env
from copilot_pipe.runtime.process import Runtime
from copilot_pipe.runtime.session_config import Equipment
from copilot_pipe.storage.disk import path_name
from copilot_pipe.tools.host_tools import free_name, host_tools, within_tool_limit
from copilot_pipe.tools.manage_skills import manage_skills_tool
from copilot_pipe.tools.publish import publish_tool
from copilot_pipe.tools.runner import FILE_TOOLS, ToolRunner
from copilot_pipe.tools.sandbox import (
    Shell,
    checked_sandbox,
    decide_shell,
    shell_setup,
    wants_sandbox,
)
from copilot_pipe.tools.skills import skill_tools, without_host_skills
from copilot_pipe.tools.todos import todo_tools
from copilot_pipe.tools.tool import AgentTool, ToolContext

SHELL_TOOLS = ("bash", "read_bash", "stop_bash")
MAX_TOOLS = 128  # in one request, at OpenAI and Copilot


@dataclass(frozen=True)
class Outfit:
    system: str
    equipment: Equipment
    runner: ToolRunner


def agent_prompt(workspace: Path, shell: Shell, uploads: list[str], *, network: bool) -> str:
    lines = [
        f"You are GitHub Copilot, an agent in an Open WebUI chat. Today is {date.today()}.",
        "Use tools only when they help, and answer in Markdown in the user's language.",
        f"This chat's workspace is {workspace}. The user sees a file only once you publish it.",
    ]
    if shell != "none":
        lines.append("The shell has Python with many libraries. Commands end when your reply ends.")
    if shell == "sandboxed" and not network:
        lines.append("It has no network.")
    if uploads:
        names = json.dumps(uploads, ensure_ascii=False)
        lines.append(f"The user's attachments are in the workspace: {names}")
    return "\n".join(lines)


def by_name(tools: list[AgentTool]) -> dict[str, AgentTool]:
    return {tool.spec.name: tool for tool in tools}


async def own_tools(context: ToolContext) -> list[AgentTool]:
    tools = todo_tools(context)
    if host_env():
        tools += [publish_tool(context), *await skill_tools(context)]
    if host_env() and context.settings.allows("ENABLE_OPENWEBUI_SKILLS"):
        tools.append(manage_skills_tool(context))
    return tools


def plain_outfit(context: ToolContext, system: str) -> Outfit:
    """With the agent's tools off: the host's tools and no more."""
    tools = within_tool_limit(host_tools(context, set()), MAX_TOOLS)
    runner = ToolRunner(context, "none", by_name(tools))
    return Outfit(without_host_skills(system, context.settings), Equipment(), runner)


async def agent_outfit(
    context: ToolContext, system: str, runtime: Runtime, uploads: list[str], recall: AgentTool
) -> Outfit:
    request, admin, workspace = context.request, context.settings.admin, context.workspace
    wanted = wants_sandbox(admin.SHELL_ACCESS, is_admin=request.is_admin)
    sandbox = await checked_sandbox(runtime) if wanted else None
    shell = decide_shell(admin.SHELL_ACCESS, request, sandbox)
    packages = None
    if shell != "none" and (admin.SANDBOX_NETWORK or shell != "sandboxed"):
        packages = context.settings.state_dir / "packages" / path_name(request.user_id)
        await in_thread(packages.mkdir, parents=True, exist_ok=True)

    builtin = (*FILE_TOOLS, "task", *(SHELL_TOOLS if shell != "none" else ()))
    builtin += ("ask_user",) if request.has_browser else ()
    tools = await own_tools(context)
    hosts = host_tools(context, {*builtin, *by_name(tools)})
    tools += within_tool_limit(hosts, MAX_TOOLS - len(builtin) - len(tools) - 1)
    tools.append(
        replace(recall, spec=replace(recall.spec, name=free_name("recall", {*by_name(tools)})))
    )
    prompt = agent_prompt(workspace, shell, uploads, network=admin.SANDBOX_NETWORK)
    system = await in_thread_if_large(
        len(system), lambda: without_host_skills(system, context.settings)
    )
    system_path = runtime.spec.environment["PATH"]
    equipment = Equipment(
        workspace,
        instructions=prompt,
        builtin_tools=builtin,
        tools=tuple(tool.spec for tool in tools),
        sandbox=sandbox.config([packages] if packages else [])
        if sandbox and shell == "sandboxed"
        else None,
        shell_setup=shell_setup(workspace, packages, system_path) if shell != "none" else "",
    )
    return Outfit(
        f"{prompt}\n\n{system}".strip(), equipment, ToolRunner(context, shell, by_name(tools))
    )

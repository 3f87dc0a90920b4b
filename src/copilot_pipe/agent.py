"""Agent: which tools this user gets in this chat, and what the model is told about them."""

from __future__ import annotations

import asyncio
import json
from datetime import date
from pathlib import Path

from .agent_tool import AgentTool
from .bridge import bridged_tools
from .chat import Chat
from .host import host_env
from .manage_skills import manage_skills_tool
from .publish import publish_tool
from .sandbox import Shell, checked_sandbox, decide_shell, shell_setup, wants_sandbox
from .session_config import Equipment, SessionConfig
from .skills import skill_tools, without_host_skills
from .store import path_name
from .todos import todo_tools
from .toolbox import Toolbox
from .uploads import import_uploads
from .workspace import FILE_TOOLS

SHELL_TOOLS = ("bash", "read_bash", "stop_bash")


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


async def own_tools(chat: Chat) -> list[AgentTool]:
    tools = todo_tools(chat)
    if host_env():
        tools += [publish_tool(chat), *await skill_tools(chat)]
    if host_env() and chat.settings.allows("ENABLE_OPENWEBUI_SKILLS"):
        tools.append(manage_skills_tool(chat))
    return tools


async def prepare_agent(chat: Chat) -> tuple[SessionConfig, Toolbox]:
    request, admin, workspace = chat.request, chat.settings.admin, chat.store.workspace
    system = without_host_skills(chat.history.system, chat.settings)
    if not chat.settings.allows("ENABLE_AGENT_TOOLS"):
        tools = bridged_tools(chat, set())
        equipment = Equipment(workspace, tools=tuple(tool.spec for tool in tools))
        return chat.config(system, equipment), Toolbox(chat, "none", by_name(tools))

    wanted = wants_sandbox(admin.SHELL_ACCESS, is_admin=request.is_admin)
    sandbox = await checked_sandbox(chat.pool) if wanted else None
    shell = decide_shell(admin.SHELL_ACCESS, request, sandbox)
    packages = None
    if shell != "none" and (admin.SANDBOX_NETWORK or shell != "sandboxed"):
        packages = chat.settings.state_dir / "packages" / path_name(request.user_id)
        await asyncio.to_thread(packages.mkdir, parents=True, exist_ok=True)

    builtin = (*FILE_TOOLS, "task", *(SHELL_TOOLS if shell != "none" else ()))
    builtin += ("ask_user",) if request.has_browser else ()
    tools = await own_tools(chat)
    tools += bridged_tools(chat, {*builtin, *by_name(tools)})
    writable = [packages] if packages else []
    system_path = chat.pool.runtime.spec.environment["PATH"]
    equipment = Equipment(
        workspace,
        builtin_tools=builtin,
        tools=tuple(tool.spec for tool in tools),
        sandbox=sandbox.config(writable) if sandbox and shell == "sandboxed" else None,
        shell_setup=shell_setup(workspace, packages, system_path) if shell != "none" else "",
    )
    uploads = await import_uploads(chat)
    prompt = agent_prompt(workspace, shell, uploads, network=admin.SANDBOX_NETWORK)
    config = chat.config(f"{prompt}\n\n{system}".strip(), equipment)
    return config, Toolbox(chat, shell, by_name(tools))


def by_name(tools: list[AgentTool]) -> dict[str, AgentTool]:
    return {tool.spec.name: tool for tool in tools}

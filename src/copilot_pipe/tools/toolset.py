"""Which tools this user gets in this chat, and what the model is told about them."""

from __future__ import annotations

import contextlib
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import partial

from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.disk import path_name
from copilot_pipe.core.messages import Message
from copilot_pipe.sdk.file_tools import FILE_TOOLS, FileToolSession, file_tool_specs
from copilot_pipe.sdk.process import Runtime
from copilot_pipe.sdk.session_config import SessionConfig
from copilot_pipe.tools.asking import PLANNING_PROMPT, ask_user_tool, plan_tool
from copilot_pipe.tools.files import CHANGING_TOOLS, FileTools
from copilot_pipe.tools.host_tools import host_tools, uses_terminal, within_tool_limit
from copilot_pipe.tools.libraries import useful_libraries
from copilot_pipe.tools.manage_skills import manage_skills_tool
from copilot_pipe.tools.packages import install_packages_tool, installable_names
from copilot_pipe.tools.publish import publish_tool
from copilot_pipe.tools.runner import ToolRunner
from copilot_pipe.tools.runtime_files import RuntimeFiles
from copilot_pipe.tools.shell.access import (
    Sandbox,
    SandboxFinder,
    Shell,
    decide_shell,
    wants_sandbox,
)
from copilot_pipe.tools.shell.bash_tools import bash_tools
from copilot_pipe.tools.shell.explanations import SANDBOX_LIMITS, refusal_note
from copilot_pipe.tools.shell.reply_shell import ReplyShell
from copilot_pipe.tools.todos import clear_earlier_todos, todo_tool
from copilot_pipe.tools.tool import AgentTool, ToolContext
from copilot_pipe.workspace.agents_file import INSTRUCTIONS_FILE
from copilot_pipe.workspace.versions import ORIGIN, UNANSWERED_MARK

MAX_TOOLS = 128  # OpenAI and Copilot take this many in one request.
WORKSPACE_CALLS = {*CHANGING_TOOLS, "bash", "move", "clone_repository"}


def base_prompt(shell: Shell, sandbox: Sandbox, libraries: list[str], *, on_terminal: bool) -> str:
    """Give the part of the prompt that is the same in every chat, so that providers cache it."""
    lines = [
        "You are GitHub Copilot, an agent in an Open WebUI chat.",
        "Use tools only when they help, and answer in Markdown in the user's language.",
        "Your computer is the terminal."
        if on_terminal
        else "You have a workspace; give paths relative to it.",
        "The user sees a file only once you publish it, or link or embed its path.",
    ]
    if shell != "none":
        lines.append(f"The shell has Python{' with ' * bool(libraries)}{', '.join(libraries)}.")
    if shell == "sandboxed":
        lines.append(
            "Temporary files go in $TMPDIR." + ("" if sandbox.network else " It has no network.")
        )
        lines += [SANDBOX_LIMITS[sandbox.kind]] if sandbox.kind in SANDBOX_LIMITS else []
    return "\n".join([*lines, f"Today is {date.today()}."])


def has_made_files(messages: Sequence[Message]) -> bool:
    run = {m.call_id for m in messages if m.role == "tool" and not m.failed}
    return any(c.name in WORKSPACE_CALLS and c.id in run for m in messages for c in m.calls)


def instructions_note(context: ToolContext) -> str:
    instructions = "" if context.terminal else context.workspace.version.instructions
    note = instructions and f"The workspace's {INSTRUCTIONS_FILE} says:\n{instructions}"
    return f"{context.project_note}\n\n{note}".strip()


def workspace_notes(context: ToolContext, uploads: list[str]) -> list[str]:
    workspace, notes = context.workspace, []
    if uploads:
        notes.append(
            "The user's attachments are on your computer: "
            f"{json.dumps(uploads, ensure_ascii=False)}"
        )
    if context.terminal:
        return [*notes, instructions_note(context)]
    if workspace.is_outdated:
        notes.append(
            "The latest files of this branch were removed to make room. Check what is left."
        )
    elif workspace.key.startswith(UNANSWERED_MARK) and (changes := workspace.version.outline):
        notes.append(
            f"An interrupted reply left these changes: {json.dumps(changes, ensure_ascii=False)}"
        )
    elif (
        workspace.key == ORIGIN and not workspace.version.tree and has_made_files(context.messages)
    ):
        notes.append(
            "This chat was copied without its files: what earlier messages "
            "made is not in the workspace."
        )
    return [*notes, instructions_note(context)]


@dataclass(repr=False)
class Toolset:
    """Assembles a reply's tools. `resources` ends what they start."""

    runner: ToolRunner
    resources: contextlib.AsyncExitStack
    notes: list[str] = field(default_factory=list)  # They are the system prompt's parts.
    shell: ReplyShell | None = None

    async def add_computer(
        self,
        runtime: Runtime,
        config: SessionConfig,
        sandboxes: SandboxFinder,
        running: Counter[str],
    ) -> None:
        """Add the shell and the file tools, unless the chat has a terminal selected."""
        context = self.runner.context
        settings, request = context.settings, context.request
        if uses_terminal(context):
            self.notes.append(base_prompt("none", Sandbox("none"), [], on_terminal=True))
            return
        is_wanted = wants_sandbox(settings.admin.SHELL_ACCESS, is_admin=request.is_admin)
        sandbox = await sandboxes.find(settings) if is_wanted else Sandbox("none")
        access = decide_shell(settings.admin.SHELL_ACCESS, request, sandbox)
        packages = settings.state_dir / "packages" / path_name(request.user_id)
        storage = context.workspace.storage
        shell = ReplyShell(sandbox.confine, settings, request, storage, packages, running)
        self.shell = shell
        is_chowned = sandbox.kind == "landlock" and access == "sandboxed"
        context.workspace.touched = shell.touched if is_chowned else None
        runtime_files = RuntimeFiles(
            partial(FileToolSession, runtime, config), settings.state_dir, request.language
        )
        files = FileTools(context, runtime_files, shell, access == "sandboxed", sandboxes)
        self.resources.callback(runtime_files.close)
        self.resources.push_async_callback(shell.aclose)
        can_install = access == "sandboxed" and bool(installable_names(context))
        explain = partial(refusal_note, sandbox=sandbox, can_install=can_install)
        self.runner.add(bash_tools(context, shell, access, explain) if access != "none" else ())
        self.runner.add([install_packages_tool(context, sandbox, packages)] if can_install else ())
        self.runner.add(
            files.tools(await file_tool_specs(runtime, config), has_shell=access != "none")
        )
        self.runner.has_file_tools = True
        libraries = await in_thread(useful_libraries)
        self.notes.append(base_prompt(access, sandbox, libraries, on_terminal=False))

    async def add_own_tools(self) -> None:
        context = self.runner.context
        self.runner.add([ask_user_tool(context)] if context.request.has_browser else ())
        self.runner.add([todo_tool(context)])
        await clear_earlier_todos(context)
        if context.host.files.can_store:
            self.runner.add([publish_tool(context)])
        if context.host.skills.are_supported and context.settings.allows("ENABLE_OPENWEBUI_SKILLS"):
            self.runner.add([manage_skills_tool(context)])

    def add_host_tools(self, later: Sequence[AgentTool] = ()) -> None:
        """Call this last, because these tools differ between chats and so end a cached prefix."""
        runner, context = self.runner, self.runner.context
        if runner.is_planning or "plan" in context.settings.session_modes:
            runner.is_planning, later = True, [*later, plan_tool(runner)]
            self.notes.append(PLANNING_PROMPT)
        tools = host_tools(context, {*runner.tools, *(FILE_TOOLS if runner.has_file_tools else ())})
        runner.add([*within_tool_limit(tools, MAX_TOOLS - len(runner.tools) - len(later)), *later])

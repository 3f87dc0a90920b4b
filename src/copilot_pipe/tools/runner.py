"""Running a reply's tools, and deciding what the runtime's own tools may do."""

from __future__ import annotations

import json
import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace

from copilot_pipe.core.concurrency import in_thread, in_thread_if_large
from copilot_pipe.core.errors import ToolError, log
from copilot_pipe.core.json_values import well_formed
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import redact, shorten
from copilot_pipe.core.messages import Call, ToolOutput, ToolSpec, call_arguments
from copilot_pipe.core.text import Text
from copilot_pipe.openwebui.dialogs import ask_question, confirm
from copilot_pipe.openwebui.request import MAX_MESSAGE_CHARACTERS
from copilot_pipe.runtime.session import Permission
from copilot_pipe.storage.workspace import is_inside, write_inside
from copilot_pipe.tools.sandbox import Shell
from copilot_pipe.tools.tool import AgentTool, ToolContext

DECLINED = "The user did not approve this."
LONGEST_RESULT = 20_000  # bytes; the runtime's limit for its own tools
RESULT_PREVIEW = 2_000
# The runtime offers each model those of its family: rg and apply_patch replace others for some.
FILE_TOOLS = ("view", "create", "edit", "apply_patch", "grep", "rg", "glob")
PATCH_PATH = re.compile(r"\*\*\*\s*(?:(?:Add|Update|Delete) File|Move to):(.*)", re.I)


def named_paths(arguments: object) -> list[str]:
    """Every path in a file tool's arguments. A patch comes as bare text, or under some key."""
    paths: list[str] = []
    for key, value in call_arguments(arguments).items():
        if key in ("path", "paths") and value:
            paths += map(str, value if isinstance(value, list) else [value])
        elif key in ("input", "patch"):
            paths += (path.strip() for path in PATCH_PATH.findall(str(value)))
    return paths


@dataclass(frozen=True, repr=False)
class ToolRunner:
    context: ToolContext
    shell: Shell
    tools: dict[str, AgentTool]

    @property
    def specs(self) -> list[ToolSpec]:
        return [tool.spec for tool in self.tools.values() if tool.is_offered()]

    @property
    def _asks_first(self) -> bool:
        return self.context.request.params.get("tool_approval_mode") == "ask"

    async def run(self, call: Call) -> ToolOutput:
        try:
            output = await self._run(call)
            return replace(output, text=await self._bounded(output.text))
        except Exception as error:  # whatever a tool raises is the model's to read and mend
            log.debug("The tool %s failed: %s", call.name, type(error).__name__)
            words = (
                str(error) if isinstance(error, ToolError) else f"{type(error).__name__}: {error}"
            )
            words = shorten(redact(words, self.context.reply.secrets), RESULT_PREVIEW)
            return ToolOutput(
                well_formed(json.dumps({"error": words}, ensure_ascii=False)), failed=True
            )

    async def _run(self, call: Call) -> ToolOutput:
        if not (tool := self.tools.get(call.name)):
            raise ToolError(f"There is no tool {call.name}.")
        if tool.needs_approval and self._asks_first:
            shown = json.dumps(call.arguments, ensure_ascii=False, indent=2)
            if not await confirm(self.context.reply, Text(Say.confirm_tool, tool=call.name), shown):
                raise ToolError(DECLINED)
        return await tool.run(call.arguments)

    async def _bounded(self, text: str) -> str:
        """A long result goes to the workspace, if the agent has the tools to read it there."""
        content = await in_thread_if_large(len(text), lambda: text.encode(errors="replace"))
        if len(content) <= LONGEST_RESULT or not self.context.settings.allows("ENABLE_AGENT_TOOLS"):
            return shorten(content.decode(), MAX_MESSAGE_CHARACTERS // 2)
        name = f"tool-output-{uuid.uuid4().hex[:8]}.txt"

        def save() -> None:
            with write_inside(self.context.workspace, name, replace=False) as file:
                file.write(content)

        await in_thread(save)
        advice = f"The result has {len(content):,} bytes and is saved as {name}; use view or grep."
        return f"{advice} It begins:\n{well_formed(text[:RESULT_PREVIEW])}"

    async def vet(self, name: str, arguments: object) -> str | None:
        """Editing tools read a file before they ask permission, and their errors describe it."""
        if name not in FILE_TOOLS or name in self.tools:
            return None
        return await self._outside(await in_thread(named_paths, arguments))

    async def _outside(self, paths: Sequence[str]) -> str | None:
        workspace = self.context.workspace
        inside = await in_thread(lambda: all(is_inside(workspace, path) for path in paths))
        return None if inside else f"File tools work only inside {workspace}."

    async def permit(self, permission: Permission) -> str | None:
        if permission.kind == "shell":
            if self.shell == "none":
                return "There is no shell here."
            asks = self._asks_first or self.shell == "confirmed"
            title = Say.confirm_sandboxed if self.shell == "sandboxed" else Say.confirm_command
        elif reason := await self._outside(permission.paths):
            return reason
        else:
            asks, title = self._asks_first and permission.kind == "write", Say.confirm_write
        is_declined = asks and not await confirm(self.context.reply, Text(title), permission.detail)
        return DECLINED if is_declined else None

    async def ask(self, question: str, choices: list[str]) -> str:
        answer = await ask_question(self.context.reply, question, choices)
        return answer or "The user did not answer. Go on with your best judgement, or stop and ask."

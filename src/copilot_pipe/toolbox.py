"""Toolbox: running this turn's tools, and deciding on what the runtime's own tools may do."""

from __future__ import annotations

import asyncio
import json
from dataclasses import dataclass
from typing import Any

from .agent_tool import AgentTool, ToolOutput
from .chat import Chat
from .dialogs import ask_question, confirm
from .errors import ToolError, log
from .history import Message, well_formed
from .reply import redact
from .request import Json
from .sandbox import Shell
from .session_log import image_attachments
from .texts import Text
from .workspace import FILE_TOOLS, is_inside, named_paths

DECLINED = "The user did not approve this."


@dataclass(frozen=True, repr=False)
class Toolbox:
    chat: Chat
    shell: Shell
    tools: dict[str, AgentTool]

    @property
    def _asks_first(self) -> bool:
        return self.chat.request.params.get("tool_approval_mode") == "ask"

    async def run(self, invocation: Any) -> Any:
        from copilot.tools import ToolBinaryResult, ToolResult

        try:
            output = await self._run(self.tools[invocation.tool_name], invocation.arguments or {})
        except Exception as error:  # whatever a tool raises is the model's to read and mend
            log.debug("The tool %s failed: %s", invocation.tool_name, type(error).__name__)
            words = (
                str(error) if isinstance(error, ToolError) else f"{type(error).__name__}: {error}"
            )
            text = json.dumps({"error": redact(words, self.chat.reply.secrets)}, ensure_ascii=False)
            return ToolResult(text, "failure", error=text)
        images = image_attachments(Message("tool", images=output.images))
        binaries = [ToolBinaryResult(image["data"], image["mimeType"]) for image in images]
        return ToolResult(well_formed(output.text), binary_results_for_llm=binaries or None)

    async def _run(self, tool: AgentTool, arguments: Json) -> ToolOutput:
        if tool.needs_approval and self._asks_first:
            shown = json.dumps(arguments, ensure_ascii=False, indent=2)
            if not await confirm(self.chat.reply, Text("confirm_tool", tool=tool.spec.name), shown):
                raise ToolError(DECLINED)
        return await tool.run(arguments)

    async def vet(self, call: Any) -> Any:
        """Editing tools read a file before they ask permission, and their errors describe it."""
        name = call["toolName"]
        paths = (
            named_paths(call["toolArgs"]) if name in FILE_TOOLS and name not in self.tools else []
        )
        reason = await self._outside(paths)
        return (
            {"permissionDecision": "deny", "permissionDecisionReason": reason} if reason else None
        )

    async def _outside(self, paths: list[str]) -> str | None:
        workspace = self.chat.store.workspace
        inside = await asyncio.to_thread(lambda: all(is_inside(workspace, path) for path in paths))
        return None if inside else f"File tools work only inside {workspace}."

    async def permit(self, request: Any) -> Any:
        from copilot.generated.rpc import PermissionDecisionApproveOnce, PermissionDecisionReject

        reason = await self._objection(request.to_dict())
        return PermissionDecisionReject(reason) if reason else PermissionDecisionApproveOnce()

    async def _objection(self, request: Json) -> str | None:
        kind, reply = request["kind"], self.chat.reply
        if request.get("requestSandboxBypass") or kind not in ("read", "write", "shell"):
            return "That is not allowed here."
        if kind == "shell":
            if self.shell == "none":
                return "There is no shell here."
            asks = self._asks_first or self.shell == "confirmed"
            title = Text("confirm_sandboxed" if self.shell == "sandboxed" else "confirm_command")
            detail = request["fullCommandText"]
        else:
            path = request.get("path") or request["fileName"]
            sources = [e["before"]["path"] for e in request.get("fileEdits", ()) if "before" in e]
            if reason := await self._outside([path, *sources]):
                return reason
            asks = self._asks_first and kind == "write"
            title, detail = Text("confirm_write"), request.get("diff") or path
        return DECLINED if asks and not await confirm(reply, title, detail) else None

    async def ask(self, question: Any) -> Any:
        choices = question.get("choices") or []
        answer = await ask_question(self.chat.reply, question["question"], choices)
        text = answer or "The user did not answer. Go on with your best judgement, or stop and ask."
        return {"answer": text, "wasFreeform": text not in choices}

"""Which calls need the user's approval, and asking for it."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from copilot_pipe.agent.audit import AUDIT_ENDING
from copilot_pipe.agent.questions import call_question
from copilot_pipe.agent.tool import AgentTool
from copilot_pipe.config.settings import Settings
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.json_values import Json
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import Call
from copilot_pipe.core.text import Text
from copilot_pipe.openwebui.dialogs import HostDialogs, NoAnswer
from copilot_pipe.openwebui.reply import Reply

DECLINED = "The user did not approve this."
ONLY_PLANNING = "Nothing may be changed until the user approves your plan. Call propose_plan."


@dataclass(repr=False)
class Approvals:
    reply: Reply
    settings: Settings
    dialogs: HostDialogs
    is_planning: bool = False
    awaits_user: bool = False  # A dialog got no answer.
    _allows_rest: bool = False  # The user has approved whatever else this reply does.
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def require(self, tool: AgentTool, call: Call) -> None:
        if self.awaits_user:
            raise NoAnswer
        if tool.effect == "changes":
            self.refuse_while_planning()
        asks = (
            tool.effect != "none" and self.reply.request.params.get("tool_approval_mode") == "ask"
        ) or (tool.effect == "changes" and "interactive" in self.settings.session_modes)
        if tool.always_asks or asks:
            async with self._lock:  # One answer may settle the calls that wait behind it.
                await self._ask(tool, call)

    def refuse_while_planning(self) -> None:
        if self.is_planning:
            AUDIT_ENDING.get().update(outcome="refused")
            raise ToolError(ONLY_PLANNING)

    async def confirm(self, title: Text, markdown: str, choices: Sequence[Say] = ()) -> bool | Say:
        """Every approval is asked for here, so that the audit log has it."""
        if self.awaits_user:
            raise NoAnswer
        answer = await self.dialogs.confirm(self.reply, title, markdown, choices)
        AUDIT_ENDING.get().update(self._approval() if answer else {"outcome": "declined"})
        return answer

    def _approval(self, *, was_shown: bool = True) -> Json:
        request = self.reply.request
        return {"approved_by": request.user.get("email") or request.user_id, "shown": was_shown}

    async def _ask(self, tool: AgentTool, call: Call) -> None:
        if self.awaits_user:
            raise NoAnswer
        if self._allows_rest and not tool.always_asks:
            return AUDIT_ENDING.get().update(self._approval(was_shown=False))
        question = (
            await in_thread(tool.question, call.arguments) if tool.question else call_question(call)
        )
        choices = () if tool.always_asks else (Say.allow_once, Say.allow_rest)
        if not (answer := await self.confirm(*question, choices)):
            raise ToolError(DECLINED)
        self._allows_rest |= answer is Say.allow_rest

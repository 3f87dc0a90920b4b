"""Running a call: its approval, its time limit, and the size of its result."""

from __future__ import annotations

import asyncio
import itertools
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from copilot_pipe.core.chat_format import failure_result
from copilot_pipe.core.concurrency import in_thread, in_thread_if_large
from copilot_pipe.core.errors import PipeError, ToolError, log
from copilot_pipe.core.json_values import Json, well_formed
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import shorten
from copilot_pipe.core.messages import UNANSWERED, Call, ToolOutput, ToolSpec
from copilot_pipe.core.text import Text
from copilot_pipe.openwebui.dialogs import NoAnswer
from copilot_pipe.openwebui.request import MAX_MESSAGE_CHARACTERS
from copilot_pipe.tools.approvals import call_question
from copilot_pipe.tools.arguments import conformed_arguments, with_own_names
from copilot_pipe.tools.audit import AUDIT_ENDING, audited_call
from copilot_pipe.tools.borrowing import BorrowedFiles, uses_computer
from copilot_pipe.tools.host_tools import free_name
from copilot_pipe.tools.live_output import RUNNING_CARD
from copilot_pipe.tools.tool import AgentTool, ToolContext
from copilot_pipe.workspace.paths import save_inside

DECLINED = "The user did not approve this."
ONLY_PLANNING = "Nothing may be changed until the user approves your plan. Call propose_plan."
LONGEST_RESULT = 20_000  # This is in bytes.
RESULT_PREVIEW = 2_000
PROGRESS_SECONDS = 10


@dataclass(repr=False)
class ToolRunner:
    context: ToolContext
    tools: dict[str, AgentTool] = field(default_factory=dict)
    has_file_tools: bool = False
    is_planning: bool = False
    awaits_user: bool = False  # A dialog got no answer.
    _allows_rest: bool = False  # The user has approved whatever else this reply does.
    _approvals: asyncio.Lock = field(default_factory=asyncio.Lock)

    @cached_property
    def borrowed(self) -> BorrowedFiles:
        return BorrowedFiles(self.context)

    @property
    def specs(self) -> list[ToolSpec]:
        return [tool.spec for tool in self.tools.values() if tool.is_offered()]

    def add(self, tools: Iterable[AgentTool]) -> None:
        for tool in tools:
            name = free_name(tool.spec.name, self.tools.keys())
            self.tools[name] = replace(tool, spec=replace(tool.spec, name=name))

    async def run(self, call: Call) -> ToolOutput:
        with audited_call(self.context, call) as ending:
            output = await self._answer(call)
            ending.setdefault("outcome", "failed" if output.failed else "done")
            return output

    async def confirm(self, title: Text, markdown: str, choices: Sequence[Say] = ()) -> bool | Say:
        """Every approval is asked for here, so that the audit log has it."""
        if self.awaits_user:
            raise NoAnswer
        context = self.context
        answer = await context.host.dialogs.confirm(context.reply, title, markdown, choices)
        AUDIT_ENDING.get().update(self._approval() if answer else {"outcome": "declined"})
        return answer

    def _approval(self, *, was_shown: bool = True) -> Json:
        request = self.context.request
        return {"approved_by": request.user.get("email") or request.user_id, "shown": was_shown}

    async def _answer(self, call: Call) -> ToolOutput:
        if call.id in self.context.reply.open_cards:
            RUNNING_CARD.set(call.id)
        try:
            output = await self._run(call)
            if uses_computer(self.context, call.name):
                await self.borrowed.note_removals()
            text = await self._bounded(output.text, call.name)
            return replace(output, text=text + self.borrowed.take_notes())
        except NoAnswer:
            self.awaits_user = True
            AUDIT_ENDING.get().update(outcome="unanswered")
            return ToolOutput(UNANSWERED, failed=True)
        except PipeError:
            raise
        except Exception as error:  # The model reads whatever a tool raises, and mends it.
            log.debug("The tool %s failed: %s", call.name, type(error).__name__)
            kind = "" if isinstance(error, ToolError) else f"{type(error).__name__}: "
            message = shorten(self.context.secrets.redact(f"{kind}{error}"), RESULT_PREVIEW)
            return ToolOutput(failure_result(message + self.borrowed.take_notes()), failed=True)

    async def _run(self, call: Call) -> ToolOutput:
        if not (tool := self.tools.get(call.name)):
            raise ToolError(f"There is no tool {call.name}.")
        arguments = with_own_names(call.arguments, schema := tool.spec.parameters)
        call = replace(call, arguments=conformed_arguments(arguments, schema))
        await self._approve(tool, call)
        if uses_computer(self.context, call.name):
            await self.borrowed.fetch("\n".join(map(str, call.arguments.values())))
        seconds = None if tool.has_own_clock else self.context.settings.tool_timeout
        showing = asyncio.create_task(self._show_progress(call.name))
        try:
            async with asyncio.timeout(seconds) as deadline:
                return await tool.run(call.arguments)
        except TimeoutError:
            if not deadline.expired():
                raise
            raise ToolError(
                f"{call.name} was ended after {seconds} seconds (TOOL_TIMEOUT)."
            ) from None
        finally:
            showing.cancel()

    async def _approve(self, tool: AgentTool, call: Call) -> None:
        context = self.context
        if self.awaits_user:
            raise NoAnswer
        if self.is_planning and tool.effect == "changes":
            AUDIT_ENDING.get().update(outcome="refused")
            raise ToolError(ONLY_PLANNING)
        asks = (
            tool.effect != "none" and context.request.params.get("tool_approval_mode") == "ask"
        ) or (tool.effect == "changes" and "interactive" in context.settings.session_modes)
        if tool.always_asks or asks:
            async with self._approvals:  # One answer may settle the calls that wait behind it.
                await self._ask(tool, call)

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

    async def _show_progress(self, name: str) -> None:
        for seconds in itertools.count(PROGRESS_SECONDS, PROGRESS_SECONDS):
            await asyncio.sleep(PROGRESS_SECONDS)
            if not self.context.reply.open_dialogs:
                elapsed = f"{seconds // 60}:{seconds % 60:02}"
                self.context.reply.progress(Text(Say.tool_running, tool=name, time=elapsed))

    async def _bounded(self, text: str, tool: str) -> str:
        """A long result goes to the workspace, if the agent has the tools to read it there."""
        content = await in_thread_if_large(len(text), lambda: text.encode(errors="replace"))
        if len(content) <= LONGEST_RESULT or tool in ("view", "skill"):
            return shorten(content.decode(), MAX_MESSAGE_CHARACTERS // 2)
        if not (self.has_file_tools and await self.context.workspace.has_space(len(content))):
            kept = shorten(content.decode(), len(text) * LONGEST_RESULT // len(content))
            return f"The result has {len(content):,} bytes, so its middle is left out.\n{kept}"
        name = f"tool-output-{uuid.uuid4().hex[:8]}.txt"
        await in_thread(save_inside, await self.context.workspace.path(), name, content)
        advice = f"The result has {len(content):,} bytes and is saved as {name}; use view or grep."
        return f"{advice}\n{well_formed(shorten(text, RESULT_PREVIEW))}"

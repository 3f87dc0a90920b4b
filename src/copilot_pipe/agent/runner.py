"""Running a call: its approval, its time limit, and the size of its result."""

from __future__ import annotations

import asyncio
import itertools
import uuid
from dataclasses import dataclass, field, replace

from copilot_pipe.agent.arguments import conformed_arguments, refuse_if_broken, with_own_names
from copilot_pipe.agent.audit import AUDIT_ENDING, audited_call
from copilot_pipe.agent.context import ToolContext
from copilot_pipe.agent.live_output import RUNNING_CARD
from copilot_pipe.agent.toolset import Toolset
from copilot_pipe.core.chat_format import failure_result
from copilot_pipe.core.concurrency import in_thread, in_thread_if_large
from copilot_pipe.core.errors import PipeError, ToolError, log
from copilot_pipe.core.json_values import well_formed
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import shorten
from copilot_pipe.core.messages import UNANSWERED, Call, ToolOutput
from copilot_pipe.core.text import Text
from copilot_pipe.openwebui.dialogs import NoAnswer
from copilot_pipe.openwebui.request import MAX_MESSAGE_CHARACTERS
from copilot_pipe.workspace.paths import save_inside

LONGEST_RESULT = 20_000  # The unit is bytes.
RESULT_PREVIEW = 2_000
PROGRESS_SECONDS = 10


@dataclass(repr=False)
class ToolRunner:
    context: ToolContext
    toolset: Toolset = field(default_factory=Toolset)

    async def run(self, call: Call) -> ToolOutput:
        with audited_call(self.context.settings, self.context.reply, call) as ending:
            output = await self._answer(call)
            ending.setdefault("outcome", "failed" if output.failed else "done")
            return output

    async def _answer(self, call: Call) -> ToolOutput:
        if call.id in self.context.reply.open_cards:
            RUNNING_CARD.set(call.id)
        try:
            output = await self.invoke(call)
            output = replace(output, text=await self._bounded(output.text, call.name))
        except NoAnswer:
            self.context.approvals.awaits_user = True
            AUDIT_ENDING.get().update(outcome="unanswered")
            return ToolOutput(UNANSWERED, failed=True)
        except PipeError:
            raise
        except Exception as error:  # The model reads whatever a tool raises, and mends it.
            log.debug("The tool %s failed: %s", call.name, type(error).__name__)
            kind = "" if isinstance(error, ToolError) else f"{type(error).__name__}: "
            message = shorten(self.context.reply.secrets.redact(f"{kind}{error}"), RESULT_PREVIEW)
            return ToolOutput(failure_result(message + await self._file_notes(call)), failed=True)
        return replace(output, text=output.text + await self._file_notes(call))

    async def _file_notes(self, call: Call) -> str:
        hooks = self.toolset.file_hooks if self.toolset.uses_computer(call) else ()
        return "".join([await hook.notes() for hook in hooks])

    async def invoke(self, call: Call) -> ToolOutput:
        """Check, approve and run a call. Its failure is raised."""
        if not (tool := self.toolset.tools.get(call.name)):
            raise ToolError(f"There is no tool {call.name}. Use one of those that you were given.")
        refuse_if_broken(call.arguments, tool.spec.parameters)
        arguments = with_own_names(call.arguments, schema := tool.spec.parameters)
        call = replace(call, arguments=conformed_arguments(arguments, schema))
        await self.context.approvals.require(tool, call)
        if tool.uses_computer:
            await self.toolset.fetch("\n".join(map(str, call.arguments.values())))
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

    async def _show_progress(self, name: str) -> None:
        for seconds in itertools.count(PROGRESS_SECONDS, PROGRESS_SECONDS):
            await asyncio.sleep(PROGRESS_SECONDS)
            if not self.context.reply.open_dialogs:
                elapsed = f"{seconds // 60}:{seconds % 60:02}"
                self.context.reply.progress(Text(Say.tool_running, tool=name, time=elapsed))

    async def _bounded(self, text: str, tool: str) -> str:
        """A long result goes to the workspace, if the agent has the tools to read it there."""
        content = await in_thread_if_large(len(text), lambda: text.encode(errors="replace"))
        if len(content) <= LONGEST_RESULT or tool in ("view", "skill", "recall"):
            return shorten(content.decode(), MAX_MESSAGE_CHARACTERS // 2)
        if not (
            self.toolset.has_file_tools and await self.context.workspace.has_space(len(content))
        ):
            kept = shorten(content.decode(), len(text) * LONGEST_RESULT // len(content))
            return f"The result has {len(content):,} bytes, so its middle is left out.\n{kept}"
        name = f"tool-output-{uuid.uuid4().hex[:8]}.txt"
        await in_thread(save_inside, await self.context.workspace.path(), name, content)
        advice = f"The result has {len(content):,} bytes and is saved as {name}; use view or grep."
        return f"{advice}\n{well_formed(shorten(text, RESULT_PREVIEW))}"

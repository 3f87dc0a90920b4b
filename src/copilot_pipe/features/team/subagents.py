"""Sub-agents. Each runs in the chat's session, on a conversation of its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

from pydantic import BaseModel, Field

from copilot_pipe.agent.live_output import RUNNING_CARD
from copilot_pipe.agent.runner import LONGEST_RESULT, ToolRunner
from copilot_pipe.agent.tool import AgentTool, typed_tool
from copilot_pipe.chat.open_chat import OpenChat
from copilot_pipe.chat.turn import Turn
from copilot_pipe.compaction.compactor import Shrinkage
from copilot_pipe.compaction.conversation import Conversation
from copilot_pipe.compaction.search import RECALL
from copilot_pipe.core.branch import Branch
from copilot_pipe.core.chat_format import failure_result
from copilot_pipe.core.errors import BudgetError, LoopError, PipeError, RequestLimitError, ToolError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import shorten
from copilot_pipe.core.messages import UNANSWERED, Call, Message, Prompt, ToolOutput
from copilot_pipe.core.text import Text
from copilot_pipe.providers.attempt import ModelRequest
from copilot_pipe.providers.client import Completion
from copilot_pipe.providers.shaping import told_in_words
from copilot_pipe.sdk.agent_session import DELEGATION_TOOL
from copilot_pipe.sdk.loop import run_loop
from copilot_pipe.sdk.session_config import Subagent
from copilot_pipe.sdk.transport import Transport

SUBAGENT_FULL = "I ran out of room before I finished. Give me a smaller task."
SUBAGENT_UNPAID = "I had to stop, because no more can be spent."
SUBAGENT_AT_LIMIT = "I had to stop, because this reply has made as many requests as it may."
SUBAGENT_LOOPED = "I was stopped, because I kept repeating the same calls."
SUBAGENT_SILENT = "The sub-agent gave no answer."
HELPER = Subagent(
    "helper",
    "Does one self-contained task with your tools.",
    "You are a sub-agent, and the user does not read you. Do the task that you are given, then "
    "report the result briefly.",
    "helper",
)


class Delegation(BaseModel):
    agent_type: str
    prompt: str = Field(description="The task, with all its context")


class OutOfRoom(Exception):
    """A sub-agent's conversation is too long, and no summary will be made."""


def task_tool(
    chat: OpenChat, runner: ToolRunner, transport: Transport, team: Sequence[Subagent]
) -> AgentTool:
    async def delegate(given: Delegation) -> ToolOutput:
        members = runner.toolset.subagents
        if not (member := members.get(given.agent_type)):
            raise ToolError(f"agent_type is one of: {', '.join(members)}.")
        return await SubagentTurn(chat, runner, member, given.prompt).run(transport)

    menu = "".join(f"\n- {member.name}: {member.description}" for member in team)
    description = f"Hand a task to a sub-agent. agent_type:{menu}"
    tool = typed_tool(
        DELEGATION_TOOL,
        description,
        Delegation,
        delegate,
        effect="none",
        details="\nIt sees nothing of this chat, and you get only its report.",
    )
    return replace(tool, has_own_clock=True)


class SubagentTurn(Turn):
    def __init__(self, chat: OpenChat, runner: ToolRunner, member: Subagent, task: str) -> None:
        conversation = Conversation(Branch(), measure=chat.conversation.measure.model_copy())
        conversation.history.extend([Message("user", task)])
        conversation.can_recall = chat.compactor.gate["enabled"] and RECALL in runner.toolset.tools
        super().__init__(chat, conversation, member.prompt, runner)
        self._member = member
        self._specs = [
            tool.spec
            for name, tool in runner.toolset.tools.items()
            if name != DELEGATION_TOOL
            and (conversation.can_recall if name == RECALL else tool.is_offered())
        ]

    async def run(self, parent: Transport) -> ToolOutput:
        self._reply.progress(Text(Say.subagent_thinking, name=self._member.display_name))
        try:
            async with parent.for_subagent(self._member.name) as transport:
                await run_loop(self, transport)
        except OutOfRoom:
            return ToolOutput(self._with_work(SUBAGENT_FULL))
        except BudgetError:  # The chat's next request then pauses, as it does at the limit.
            return ToolOutput(self._with_work(SUBAGENT_UNPAID))
        except RequestLimitError:
            return ToolOutput(self._with_work(SUBAGENT_AT_LIMIT))
        except LoopError:
            return ToolOutput(self._with_work(SUBAGENT_LOOPED), failed=True)
        if self.awaits_user:
            return ToolOutput(self._with_work(UNANSWERED), failed=True)
        answer = self._conversation.history.messages[-1].text.strip()
        return ToolOutput(answer or self._with_work(SUBAGENT_SILENT))

    async def run_calls(self, calls: Sequence[Call]) -> dict[str, Message]:
        printed, card = self._reply.printed, RUNNING_CARD.get()
        printed.pop(card, None)  # A command that is cut short leaves its output here.
        try:
            return await super().run_calls(calls)
        finally:
            self._keep_work(printed.get(card, ""))

    def _work(self) -> str:
        steps = (told_in_words(message).text for message in self._conversation.history.messages[1:])
        return "\n\n".join(filter(None, steps))

    def _with_work(self, reason: str) -> str:
        """The work was paid for, so it goes into the chat."""
        work = self._work()
        return f"{reason} This is what I had done:\n\n{work}" if work else reason

    def _keep_work(self, printed: str = "") -> None:
        """If a failure or Stop ends the whole reply, the card's result holds the work so far."""
        if card := RUNNING_CARD.get():
            self._reply.printed[card] = shorten(
                f"{self._work()}\n\n{printed}".strip(), LONGEST_RESULT
            )

    def _frame(self) -> Prompt:
        # The form that a caller wants the answer in is not a sub-agent's concern.
        given = self._chat.parameters.items()
        parameters = {k: v for k, v in given if k not in ("response_format", "tool_choice")}
        return Prompt(self._system, (), self._specs, parameters)

    def _request(self, prompt: Prompt) -> ModelRequest:
        return ModelRequest(prompt, "subagents", subagent=self._member.display_name)

    async def _record(self, prompt: Prompt, completion: Completion) -> Message:
        self._conversation.history.extend([completion.answer.message])
        self._keep_work()
        return completion.answer.message

    async def _run_call(self, call: Call) -> ToolOutput:
        if call.name == DELEGATION_TOOL:
            return ToolOutput(failure_result("A sub-agent cannot start another."), failed=True)
        name = self._member.display_name
        self._reply.progress(Text(Say.subagent_working, name=name, tool=call.name))
        output = await self._run_tool(call)
        self._reply.attach(output)
        return output

    async def _announce(self, shrinkage: Shrinkage) -> None:
        if not shrinkage.is_free:
            self._reply.notice(Text(Say.subagent_compacted))

    def _give_up(self, advice: PipeError) -> NoReturn:
        raise OutOfRoom from advice

"""A turn: one agent's conversation and tools, as the loop in `sdk/loop.py` uses them."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Literal, NoReturn

from copilot_pipe.agent.instructions import repository_instructions
from copilot_pipe.agent.loops import LoopBrake
from copilot_pipe.agent.runner import ToolRunner
from copilot_pipe.chat.hidden_parts import forget_traces
from copilot_pipe.chat.open_chat import OpenChat
from copilot_pipe.compaction.clearing import INSTRUCTIONS_FOLLOW
from copilot_pipe.compaction.compactor import Shrinkage
from copilot_pipe.compaction.conversation import Conversation
from copilot_pipe.compaction.plan import Occasion, overflow_advice
from copilot_pipe.core.concurrency import cancel_all, in_thread
from copilot_pipe.core.errors import PipeError, StaleReasoningError, TooLongError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import CONTINUE, Call, Message, Prompt, ToolOutput
from copilot_pipe.core.text import Text
from copilot_pipe.core.tokens import overhead_tokens
from copilot_pipe.providers.attempt import ModelRequest, PreparedRequest
from copilot_pipe.providers.client import Completion
from copilot_pipe.providers.shaping import trace_origin
from copilot_pipe.sdk.loop import Outcome

RUNNING_CONVERSATION = ContextVar[Conversation]("conversation")  # A tool finds its caller's here.


class Turn(ABC):
    """A turn adds answers and tool results to a conversation, and keeps it within the window."""

    def __init__(
        self, chat: OpenChat, conversation: Conversation, system: str, runner: ToolRunner
    ) -> None:
        self._chat, self._conversation, self._reply = chat, conversation, chat.context.reply
        self._system, self._runner = system, runner
        self._finishing, self._brake = asyncio.Lock(), LoopBrake()

    @abstractmethod
    def _frame(self) -> Prompt:
        """The prompt without its messages."""

    @abstractmethod
    def _request(self, prompt: Prompt) -> ModelRequest: ...

    @abstractmethod
    async def _record(self, prompt: Prompt, completion: Completion) -> Message:
        """Add the answer to the history, and give it as it stands there."""

    @abstractmethod
    async def _run_call(self, call: Call) -> ToolOutput: ...

    @abstractmethod
    async def _announce(self, shrinkage: Shrinkage) -> None: ...

    @abstractmethod
    def _give_up(self, advice: PipeError) -> NoReturn:
        """The conversation is too long, and no summary will be made."""

    @property
    def awaits_user(self) -> bool:
        return self._runner.context.approvals.awaits_user

    def overhead(self) -> int:
        """The tokens of the system prompt and of the tools that the model is sent."""
        frame = self._frame()
        sent = frame if self._chat.route.profile.calls_tools else replace(frame, tools=())
        return overhead_tokens(sent)

    async def next_prompt(self) -> Prompt:
        self._brake.require_progress()
        self._conversation.measure.overhead = self.overhead()
        await self.make_room(Occasion.BEFORE_REQUEST)
        return self.prompt()

    def prompt(self) -> Prompt:
        conversation = self._conversation
        messages = conversation.budget(self._chat.route).read_by_model(conversation.summary)
        last = conversation.history.messages[-1]
        if last.role == "assistant" and not last.calls:
            messages.append(CONTINUE)
        return replace(self._frame(), messages=messages)

    async def ask(
        self, prompt: Prompt, prepared: PreparedRequest | None
    ) -> Completion | Literal[Outcome.PROMPT_REFUSED]:
        request = replace(self._request(prompt), scale=self._conversation.scale, prepared=prepared)
        try:
            completion = await self._chat.client.ask(request)
        except TooLongError as error:
            await self._recover(error, prompt)
            return Outcome.PROMPT_REFUSED
        except StaleReasoningError:
            await self._forget_reasoning()
            return Outcome.PROMPT_REFUSED
        if completion.scale:
            self._conversation.note_size(completion.scale)
        self._conversation.note_cache(was_hit=completion.was_cached)
        if completion.dropped_reasoning:
            await self._forget_reasoning()
        message = await self._record(prompt, completion)
        return replace(completion, answer=replace(completion.answer, message=message))

    async def run_calls(self, calls: Sequence[Call]) -> dict[str, Message]:
        """Calls that only read run together. One that may change something runs alone, in order."""
        results, may_change = {}, self._runner.toolset.may_change

        async def run(call: Call, earlier: list[asyncio.Task[None]]) -> None:
            for task in earlier:
                await task
            RUNNING_CONVERSATION.set(self._conversation)
            output = await self._run_call(call)
            results[call.id] = Message(
                "tool", output.text, output.images, call_id=call.id, failed=output.failed
            )
            self._conversation.history.extend([results[call.id]])

        tasks, last_change = list[asyncio.Task[None]](), list[asyncio.Task[None]]()
        for call in calls:
            tasks.append(
                asyncio.create_task(run(call, tasks[:] if may_change(call) else last_change))
            )
            last_change = tasks[-1:] if may_change(call) else last_change
        try:
            for task in (await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION))[0]:
                task.result()
        finally:
            await cancel_all(tasks)
        self._brake.end_step()
        return results

    async def make_room(self, occasion: Occasion) -> None:
        """Summarise if that is due. A failure gives a notice, and the answer goes on."""
        compactor = self._chat.compactor
        try:
            if shrinkage := await compactor.compact(self._conversation, occasion):
                await self._announce(shrinkage)
        except PipeError as failure:
            compactor.has_failed = True
            self._reply.notice(Text(Say.summary_failed, detail=failure.text))

    async def _run_tool(self, call: Call) -> ToolOutput:
        """A repository's instructions come with the result, unless the model has them in view."""
        context, summary = self._runner.context, self._conversation.summary
        output = self._brake.checked(call, await self._runner.run(call))
        async with self._finishing:  # The results keep the order in which the calls ended.
            is_relevant = self._runner.toolset.uses_computer(call) and not output.failed
            found = await repository_instructions(context, call) if is_relevant else {}
        for path, text in found.items():
            in_view = self._conversation.history.messages[summary.covers if summary else 0 :]
            if not any(text in one for one in (self._system, *(m.text for m in in_view))):
                note = f"\n\n{path}{INSTRUCTIONS_FOLLOW}{text}"
                output = replace(output, text=output.text + note)
        return output

    async def _recover(self, error: TooLongError, prompt: Prompt) -> None:
        """Summarise if that is allowed and helps; otherwise give advice that works."""
        conversation, compactor, route = self._conversation, self._chat.compactor, self._chat.route
        occasion = conversation.note_overflow(error, prompt, route)
        budget, decision = conversation.budget(route), self._chat.decision
        if advice := overflow_advice(error, budget, compactor.gate, occasion):
            self._give_up(advice)
        if not compactor.gate["enabled"]:
            cause = {"valve": decision.valve, "decided_by": decision.decided_by}
            self._give_up(error.with_advice(Say.too_long_off, size=budget.size, **cause))
        if compactor.has_failed:
            self._give_up(error.with_advice(Say.too_long_unsummarised, size=budget.size))
        if not (shrinkage := await compactor.compact(conversation, occasion)):
            self._give_up(error)
        await self._announce(shrinkage)

    async def _forget_reasoning(self) -> None:
        """Drop the reasoning that the provider has refused, so that it is not sent again."""
        messages = self._conversation.history.messages
        messages[:] = [replace(message, trace=None) for message in messages]
        if store := self._conversation.store:
            await in_thread(forget_traces, store, trace_origin(self._chat.route))

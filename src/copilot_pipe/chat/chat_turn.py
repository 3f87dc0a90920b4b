"""The turn of the chat's own agent, which the user watches."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NoReturn

from copilot_pipe.agent.runner import ToolRunner
from copilot_pipe.agent.toolset import AnswerRewriter
from copilot_pipe.chat.open_chat import OpenChat
from copilot_pipe.chat.turn import Turn
from copilot_pipe.compaction.compactor import Shrinkage
from copilot_pipe.compaction.plan import Occasion, frees
from copilot_pipe.core.chat_format import read_tool
from copilot_pipe.core.concurrency import finish_despite_stop
from copilot_pipe.core.errors import PipeError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import Call, Message, Prompt, ToolOutput, last_question, new_call_id
from copilot_pipe.core.text import Text
from copilot_pipe.providers.attempt import ModelRequest, PreparedRequest
from copilot_pipe.providers.client import Completion
from copilot_pipe.providers.routes import ASSUMED_WINDOW
from copilot_pipe.sdk.loop import Outcome, run_loop
from copilot_pipe.sdk.transport import Transport


class ChatTurn(Turn):
    """This turn adds to the chat's history exactly what the screen shows."""

    def __init__(self, chat: OpenChat, system: str, runner: ToolRunner) -> None:
        super().__init__(chat, chat.conversation, system, runner)
        self._caller_tools = list(map(read_tool, chat.context.request.caller_tools))
        self._has_answered = bool(chat.context.request.waking_job)  # GitHub bills a user's first.
        self._rewriter: AnswerRewriter | None = None

    async def run(self, transport: Transport) -> None:
        await self._warn_of_assumed_window()
        try:
            outcome = await run_loop(self, transport)
        finally:
            await finish_despite_stop(self._chat.keep_session_id(transport.session_id))
        if self._runner.context.approvals.is_planning and self._chat.is_planning:
            self._reply.notice(Text(Say.still_planning))
        if outcome is Outcome.AWAITS_USER:
            await self._chat.warn_of_budget()
            return self._reply.notice(Text(Say.awaiting_user))
        await self._finish()
        await transport.prepare_next(self.prompt())

    async def run_for_caller(self) -> None:
        """An API caller that brings tools runs the loop itself, so this is one request."""
        await self._warn_of_assumed_window()
        completion = await self.ask(await self.next_prompt(), None)
        while completion is Outcome.PROMPT_REFUSED:
            completion = await self.ask(await self.next_prompt(), None)
        # A caller would run a call that was cut short.
        if completion.answer.finish == "stop" and (calls := completion.answer.message.calls):
            return self._reply.hand_calls_to_caller(calls)
        await self._finish()

    async def ask(
        self, prompt: Prompt, prepared: PreparedRequest | None
    ) -> Completion | Literal[Outcome.PROMPT_REFUSED]:
        self._rewriter = self._runner.toolset.new_rewriter()
        if not self._rewriter:
            return await super().ask(prompt, prepared)
        async with contextlib.aclosing(self._rewriter):
            return await super().ask(prompt, prepared)

    async def run_calls(self, calls: Sequence[Call]) -> dict[str, Message]:
        for call in calls:
            self._reply.open_card(call)
        if self._reply.write_journal and any(map(self._runner.toolset.may_change, calls)):
            await self._reply.write_journal()  # A call that a crash hid would be made again.
        results = await super().run_calls(calls)
        self._reply.settle()
        return results

    def _frame(self) -> Prompt:
        tools = self._caller_tools or self._runner.toolset.specs
        return Prompt(self._system, (), tools, self._chat.parameters, bool(self._caller_tools))

    def _request(self, prompt: Prompt) -> ModelRequest:
        return ModelRequest(
            prompt,
            "agent",
            self._rewriter or self._reply,
            by_user=not self._has_answered,
            hosts_system=self._chat.context.request.system,
        )

    async def _record(self, prompt: Prompt, completion: Completion) -> Message:
        self._has_answered, message = True, completion.answer.message
        # A version of the files is named after its calls, so another branch's must not recur.
        is_taken = self._runner.context.workspace.has_version
        calls = [replace(c, id=new_call_id()) if is_taken(c) else c for c in message.calls]
        text = await self._rewriter.finish(message.text) if self._rewriter else message.text
        message = replace(message, calls=tuple(calls), shown_as=await self._reply.as_shown(text))
        if text.strip() or calls:
            self._conversation.history.extend([message])
        await self._report_losses(prompt, completion)
        return message

    async def _run_call(self, call: Call) -> ToolOutput:
        output = await self._run_tool(call)
        self._reply.close_card(call.id, output)
        return output

    async def _announce(self, shrinkage: Shrinkage) -> None:
        notice = self._chat.compaction_notice(shrinkage)
        if shrinkage.is_free:
            return await self._chat.say_once(notice)
        self._reply.notice(notice)

    def _give_up(self, advice: PipeError) -> NoReturn:
        raise advice

    async def _warn_of_assumed_window(self) -> None:
        profile = self._chat.route.profile
        if self._chat.compactor.gate["enabled"] and not (profile.window or profile.cuts_prompts):
            await self._chat.say_once(Text(Say.assumed_window, window=ASSUMED_WINDOW))

    async def _report_losses(self, prompt: Prompt, completion: Completion) -> None:
        chat, profile, answer = self._chat, self._chat.route.profile, completion.answer
        if answer.finish != "stop" and (self._caller_tools or not answer.message.calls):
            self._reply.finish_reason = answer.finish
            self._reply.notice(
                Text(Say.cut_at_limit if answer.finish == "length" else Say.filtered)
            )
        elif not (answer.message.text.strip() or answer.message.calls):
            self._reply.notice(Text(Say.empty_answer))
        if not profile.sees_images and any(message.images for message in prompt.messages):
            if any(message.images for message in prompt.messages[last_question(prompt.messages) :]):
                self._reply.notice(Text(Say.no_vision))
            await chat.say_once(Text(Say.no_vision))
        if not profile.calls_tools and prompt.tools and not prompt.needs_tools:
            await chat.say_once(Text(Say.no_tools))
        if names := ", ".join(tool.name for tool in prompt.tools if profile.refuses(tool)):
            await chat.say_once(Text(Say.tools_left_out, names=names), names)
        if profile.thinks_despite(prompt.parameters):
            await chat.say_once(Text(Say.always_thinks))
        if names := ", ".join(completion.left_out):
            await chat.say_once(Text(Say.parameters_left_out, names=names), names)

    async def _finish(self) -> None:
        await self.make_room(Occasion.AFTER_REPLY)
        await self._chat.warn_of_budget()
        await self._warn_of_window()
        usage = self._chat.context.usage
        if usage.premium and usage.premium.left is not None:
            self._reply.notice(Text(Say.premium, **vars(usage.premium)))

    async def _warn_of_window(self) -> None:
        chat, budget, gate = self._chat, self._chat.budget, self._chat.compactor.gate
        threshold, size = budget.limit * gate["background_compaction_threshold"], budget.size
        if budget.is_window_known and not gate["enabled"] and size >= threshold:
            can_shrink, decision = frees(budget, len(chat.messages)), chat.decision
            key = Say.near_window if can_shrink else Say.near_window_by_tools
            warning = Text(key, size=size, window=chat.route.window)
            if can_shrink and (self._reply.is_payer or self._reply.request.is_admin):
                key = Say.turn_on_summaries if decision.user_can_enable else Say.summaries_are_off
                advice = Text(key, valve=decision.valve, decided_by=decision.decided_by)
                warning = Text(Say.two_sentences, first=warning, second=advice)
            self._reply.notice(warning)
        if gate["enabled"] and budget.size_of(()) > budget.limit / 2:
            await chat.say_once(Text(Say.tools_crowd_window, size=budget.size_of(())))

"""A turn's use of the runtime: its own tools' definitions, running them, and serving sub-agents."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace

from copilot_pipe.chat.model_lists import MAX_CACHED_LISTS
from copilot_pipe.chat.open_chat import OpenChat
from copilot_pipe.chat.summaries import summary_client
from copilot_pipe.core.concurrency import TaskSet
from copilot_pipe.core.errors import PipeError, TooLongError
from copilot_pipe.core.json_values import digest_of
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import (
    INTERRUPTED,
    Call,
    Message,
    Prompt,
    ToolOutput,
    ToolSpec,
    Trace,
)
from copilot_pipe.core.text import Text
from copilot_pipe.providers.shaping import told_in_words
from copilot_pipe.runtime.events import ModelWanted, Remark, SessionFailed, ToolFinished
from copilot_pipe.runtime.process import Runtime
from copilot_pipe.runtime.session import Session
from copilot_pipe.runtime.session_config import build_session_config
from copilot_pipe.tools.outfit import Outfit

SUBAGENT_FULL = "I ran out of room before I finished. Give me a smaller task."


class AgentSession:
    """The session is opened only when a tool of the runtime is called or must be described."""

    def __init__(self, chat: OpenChat, runtime: Runtime, outfit: Outfit) -> None:
        self._chat, self._runtime, self._outfit = chat, runtime, outfit
        self._session: Session | None = None
        self._waiting: ModelWanted | None = None  # the runtime's request that awaits our calls
        self._subagents = TaskSet()
        self._traces: dict[str, Trace | None] = {}  # of sub-agents' messages, by their first call

    async def tool_specs(self) -> list[ToolSpec]:
        equipment, known = self._outfit.equipment, self._runtime.builtin_specs
        key = digest_of(self._chat.route.identity, equipment.builtin_tools, equipment.sandbox)
        if key not in known:
            offered = (await self._ready()).prompt.tools
            if len(known) >= MAX_CACHED_LISTS:
                known.clear()
            known[key] = [tool for tool in offered if tool.name in equipment.builtin_tools]
        return known[key]

    async def run(self, calls: Sequence[Call], finish: Callable[[str, ToolOutput], None]) -> None:
        """Run the calls, and report each to `finish` as it ends."""
        (await self._ready()).respond(Message("assistant", calls=tuple(calls)))
        self._waiting, running = None, {call.id for call in calls}
        while running:
            match await self._next_event():
                case ToolFinished(call_id, output) if call_id in running:
                    running.remove(call_id)
                    finish(call_id, output)
                case ModelWanted() as wanted:  # it has gone on, so some calls never started
                    self._waiting = wanted
                    results = {m.call_id: m.text for m in wanted.prompt.messages}
                    for call_id in [call.id for call in calls if call.id in running]:
                        finish(call_id, ToolOutput(results.get(call_id, INTERRUPTED), failed=True))
                    return
                case SessionFailed(failure):
                    raise failure

    async def aclose(self) -> None:
        if self._session:
            self._session.close()
        self._session = self._waiting = None
        await self._subagents.cancel()

    async def _ready(self) -> ModelWanted:
        """The runtime's request for the agent's next step."""
        while not self._waiting:
            if is_new := not self._session:
                config = build_session_config(
                    self._chat.route, self._chat.policy, self._outfit.equipment
                )
                self._session = Session(self._runtime, config, self._outfit.runner)
                self._session.start()
            match await self._next_event():
                case ModelWanted() as wanted:
                    self._waiting = wanted
                case SessionFailed(failure):
                    if is_new or not self._runtime.is_running:
                        raise failure
                    await self.aclose()  # it is full of results, or gave up; a new one is as good
        return self._waiting

    async def _next_event(self) -> ModelWanted | ToolFinished | SessionFailed:
        assert self._session
        reply, timeout = self._chat.reply, self._chat.settings.timeout
        while True:
            try:
                event = await asyncio.wait_for(self._session.events.get(), timeout)
            except TimeoutError:
                if reply.open_dialogs or self._subagents:
                    continue
                raise PipeError(Say.silent, seconds=timeout).with_status(504) from None
            if isinstance(event, Remark):
                (reply.notice if event.stays else reply.progress)(event.text)
            elif isinstance(event, ModelWanted) and event.asker != "agent":
                self._subagents.add(self._serve(event, self._session))
            else:
                return event

    async def _serve(self, wanted: ModelWanted, session: Session) -> None:
        try:
            is_summary = wanted.asker == "subagent_summary"
            wanted.respond(await (self._summarise if is_summary else self._answer)(wanted.prompt))
        except PipeError as failure:
            session.events.put_nowait(SessionFailed(failure))

    async def _answer(self, prompt: Prompt) -> Message:
        """A sub-agent's request: on the chat's model, with the definitions of our tools."""
        ours = self._outfit.runner.tools
        tools = [tool for tool in prompt.tools if tool.name not in ours]
        named = {tool.name for tool in prompt.tools}
        tools += [spec for spec in self._outfit.runner.specs if spec.name in named]
        messages = [
            replace(m, trace=self._traces.get(m.calls[0].id)) if m.calls else m
            for m in prompt.messages
        ]
        parameters = {
            k: v
            for k, v in self._chat.parameters.items()
            if k not in ("response_format", "tool_choice")
        }
        try:
            answer = await self._chat.client.ask(
                Prompt(prompt.system, messages, tools, parameters), "subagents"
            )
        except TooLongError:
            return Message("assistant", SUBAGENT_FULL)
        self._traces |= {call.id: answer.message.trace for call in answer.message.calls[:1]}
        return answer.message

    async def _summarise(self, prompt: Prompt) -> Message | None:
        meter = self._chat.client.meter
        if not meter.may_summarise:
            return None
        try:
            client = await summary_client(self._chat)
            messages = list(map(told_in_words, prompt.messages))
            answer = await client.ask(Prompt(prompt.system, messages), "compaction")
            if answer.message.text.strip():
                return Message("assistant", answer.message.text)
        except PipeError as failure:
            self._chat.reply.notice(Text(Say.summary_failed, detail=failure.text))
        meter.stop_summaries()
        return None

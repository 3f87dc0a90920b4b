"""Turn: one run of the agent, from the runtime's events to the reply."""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from .errors import PipeError, TooLongError
from .gateway import Ticket
from .history import Call, History, Message, call_arguments
from .session_log import image_attachments
from .sessions import Session
from .store import Summary
from .texts import Text

WATCH_SECONDS = 1.0
SUMMARY_PROMPT_TOKENS = 2_000  # what the runtime adds to a chat to have it summarised


class Turn:
    """Adds what the model says and does to `history`, which so stays equal to the session."""

    def __init__(self, session: Session, ticket: Ticket, history: History, timeout: int) -> None:
        self.session = session
        self.ticket = ticket
        self.reply = ticket.reply
        self.history = history
        self.timeout = timeout
        self.summary: Summary | None = None
        self.summarised_tokens = 0
        self.is_reusable = True
        self._summarising: int | None = None
        self._answered = False
        self._streamed: Counter[str] = Counter()  # characters shown of each unfinished message
        self._finished: set[str] = set()
        self._showed_thinking = False
        self._reconnects = 0
        self._used_tools = False
        self._manual = False

    async def answer(self, prompt: Message | None) -> None:
        """With no prompt, the agent carries on from the history that it has."""
        from copilot.generated.rpc import SendMessagesRequest

        handle = self.session.handle
        await self._run(
            lambda: (
                handle.send(prompt.text, attachments=image_attachments(prompt))
                if prompt
                else handle.rpc.send_messages(SendMessagesRequest(messages=[]))
            )
        )
        if self._used_tools and await self.session.running_tasks():
            self.is_reusable = False  # closing the session ends them

    async def summarise(self, focus: str) -> Summary:
        from copilot.generated.rpc import SessionHistoryCompactRequest

        request = SessionHistoryCompactRequest(custom_instructions=focus or None)
        self._manual = self._answered = True
        await self._run(lambda: self.session.handle.rpc.history.compact(request))
        if not self.summary:
            raise self.ticket.summary_failure or PipeError("no_summary")
        return self.summary

    async def _run(self, start: Callable[[], Awaitable[object]]) -> None:
        runtime, ticket = self.session.runtime, self.ticket
        runtime.gateway.tickets[self.session.id] = ticket
        unsubscribe = self.session.handle.on(self._on_event)
        starting = asyncio.ensure_future(start())
        starting.add_done_callback(self._on_started)
        closed = asyncio.create_task(ticket.closed.wait())
        try:
            while not (await asyncio.wait([closed], timeout=WATCH_SECONDS))[0]:
                silence = time.monotonic() - ticket.heard_at
                if silence > WATCH_SECONDS and not await runtime.is_alive():
                    ticket.close(PipeError("runtime_died"))
                elif self.reply.open_dialogs:
                    ticket.heard_at = time.monotonic()
                elif 0 < self.timeout < silence:
                    ticket.close(PipeError("silent", seconds=self.timeout))
        finally:
            ticket.close()
            unsubscribe()
            del runtime.gateway.tickets[self.session.id]
        if ticket.failure:
            raise ticket.failure

    def _on_started(self, starting: asyncio.Future[object]) -> None:
        if not starting.cancelled() and (error := starting.exception()):
            failure = PipeError("no_summary" if self._manual else "runtime_error", detail=error)
            self.ticket.close(self.ticket.summary_failure or failure)

    def _on_event(self, event: Any) -> None:
        if self.ticket.closed.is_set():
            return
        self.ticket.heard_at = max(self.ticket.heard_at, time.monotonic())
        # Handlers are named after events; the rest are of no interest. A sub-agent's work is
        # not part of the chat, only its cost is.
        prefix = "_on_subagent_" if event.agent_id else "_on_"
        if handler := getattr(self, prefix + event.type.value.replace(".", "_"), None):
            handler(event.data)

    def _on_assistant_message_delta(self, data: Any) -> None:
        if data.delta_content and data.message_id not in self._finished:
            self._streamed[data.message_id] += len(data.delta_content)
            self.reply.text(data.delta_content)

    def _on_assistant_reasoning_delta(self, data: Any) -> None:
        self._showed_thinking = self.reply.show_thinking
        self.reply.thinking(data.delta_content)

    def _on_assistant_message(self, data: Any) -> None:
        # Deltas travel apart from other events, and a provider may send none.
        self._finished.add(data.message_id)
        if rest := data.content[self._streamed.pop(data.message_id, 0) :]:
            self.reply.text(rest)
        requests = data.tool_requests or ()
        calls = tuple(
            Call(call.tool_call_id, call.name, call_arguments(call.arguments)) for call in requests
        )
        if calls or data.content.strip():
            self.history.extend([Message("assistant", data.content, calls=calls)])
        for call in calls:
            self._used_tools = True
            self.session.used_shell |= call.name in ("bash", "task")
            self.reply.open_card(call)
        self._showed_thinking = False

    def _on_tool_execution_complete(self, data: Any) -> None:
        result = data.result.content if data.result else data.error.message if data.error else ""
        self.is_reusable &= data.success  # the model is given other words for a failure than we are
        exit_code = data.shell_execution and data.shell_execution.exit_code
        self.history.extend([Message("tool", result, call_id=data.tool_call_id)])
        self.reply.close_card(data.tool_call_id, result, failed=not data.success or bool(exit_code))

    def _on_assistant_usage(self, data: Any) -> None:
        self._count("agent", data)
        if data.finish_reason == "length":  # the runtime would buy a continuation unasked
            self.reply.notice(Text("cut_at_limit"))
            self.reply.finish_reason = "length"
            self.is_reusable, self.ticket.is_spent = False, True

    def _on_subagent_assistant_usage(self, data: Any) -> None:
        self._count("subagents", data)

    def _count(self, kind: str, data: Any) -> None:
        self.reply.usage.add(kind, data)
        if not self.ticket.route.is_byok_model:
            self.reply.usage.add_premium(data.to_dict())

    def _on_subagent_tool_execution_start(self, data: Any) -> None:
        self.reply.progress(Text("subagent_working", tool=data.tool_name))

    def _on_assistant_turn_retry(self, _: Any) -> None:
        """The gateway retries refusals, so this is a stream that broke. It would start over."""
        self._reconnects += 1
        source, retries = self.ticket.route.label, self.ticket.retries
        if self._streamed or self._showed_thinking or self._reconnects > retries:
            self.ticket.close(PipeError("stream_cut", source=source))
        else:
            self.reply.progress(Text("retrying", source=source, n=self._reconnects, of=retries))

    def _on_session_error(self, data: Any) -> None:
        if self.ticket.is_spent:
            self.ticket.close()
        elif "prompt budget" in data.message:
            self.ticket.close(TooLongError(data.message))
        else:
            self.ticket.close(PipeError("runtime_error", detail=data.message))

    def _on_session_warning(self, data: Any) -> None:
        if data.warning_type == "compaction_static_context_blocked":
            self.ticket.close(PipeError("tools_fill_window"))

    def _on_session_truncation(self, data: Any) -> None:
        """The runtime has dropped messages to make room. The model must not answer without them."""
        size, limit = data.pre_truncation_tokens_in_messages, data.token_limit
        self.ticket.close(TooLongError(Text("over_limit", size=size, limit=limit)))

    def _on_subagent_session_truncation(self, data: Any) -> None:
        self.reply.notice(Text("subagent_truncated", count=data.messages_removed_during_truncation))

    def _on_session_compaction_start(self, data: Any) -> None:
        size = (data.conversation_tokens or 0) + (data.system_tokens or 0)
        size = max(size + (data.tool_definitions_tokens or 0), data.current_tokens or 0)
        if not self._manual and size + SUMMARY_PROMPT_TOKENS > (data.token_limit or size):
            # It would summarise only what fits. Once the chat overflows, we do it in stages.
            self.ticket.may_compact = False
        if self.ticket.may_compact:
            self._summarising = len(self.history.messages)
            self.ticket.summaries_due += 1

    def _on_subagent_session_compaction_start(self, _: Any) -> None:
        self.ticket.summaries_due += 1

    def _on_session_usage_info(self, data: Any) -> None:
        if not self._manual:
            self.reply.usage.overhead = (data.system_tokens or 0) + (
                data.tool_definitions_tokens or 0
            )

    def _on_session_compaction_complete(self, data: Any) -> None:
        self._on_subagent_session_compaction_complete(data)
        covers, self._summarising = self._summarising, None
        if data.success and data.summary_content and covers is not None:
            self.summary = Summary(covers, self.history.digests[covers], data.summary_content)
            self.summarised_tokens = data.pre_compaction_tokens or 0
            self.is_reusable = False  # a seeded session repeats fewer old messages beside it
        elif covers is not None and not self._manual:
            failure = self.ticket.summary_failure or PipeError("no_summary")
            self.reply.notice(Text("summary_failed", detail=failure.text))
            self.ticket.may_compact = False
        self._close_when_finished()

    def _on_subagent_session_compaction_complete(self, data: Any) -> None:
        if data.compaction_tokens_used:
            self.reply.usage.add("compaction", data.compaction_tokens_used)
        if data.success and not self._manual:
            before, after = data.pre_compaction_tokens or 0, data.post_compaction_tokens or 0
            self.reply.notice(Text("compacted", before=before, after=after))
            if self._answered:
                self.reply.usage.last_input, self.reply.usage.last_output = after, 0

    def _on_assistant_idle(self, _: Any) -> None:
        self._answered = True
        if self._summarising is not None:
            self.reply.progress(Text("compacting"))
        self._close_when_finished()

    def _close_when_finished(self) -> None:
        """A summary that is under way is waited for: it is paid, so it is kept and counted."""
        if self._answered and self._summarising is None:
            self.ticket.close()

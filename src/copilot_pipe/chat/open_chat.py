"""One message's view of its chat: the conversation, the model to ask, and what is stored."""

from __future__ import annotations

import contextlib
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field, replace
from functools import partial

from pydantic import BaseModel, Field

from copilot_pipe.chat.chat_state import MEASURE_PREFIX, open_store, record_chat_usage
from copilot_pipe.chat.hidden_parts import restore_hidden_parts, save_hidden_parts
from copilot_pipe.chat.worker import Worker
from copilot_pipe.clients.summary_model import summary_client
from copilot_pipe.compaction.clearing import stored_clearing
from copilot_pipe.compaction.compactor import Compactor, Shrinkage
from copilot_pipe.compaction.conversation import ChatMeasure, Conversation
from copilot_pipe.compaction.gate import CompactionDecision, decide_compaction
from copilot_pipe.compaction.plan import ContextBudget
from copilot_pipe.compaction.store import summary_in_use
from copilot_pipe.core.chat_store import ChatStore
from copilot_pipe.core.concurrency import finish_despite_stop, in_thread
from copilot_pipe.core.disk import short_digest
from copilot_pipe.core.errors import log
from copilot_pipe.core.json_values import Json
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import Message
from copilot_pipe.core.text import Text
from copilot_pipe.core.usage import Totals
from copilot_pipe.openwebui.context import RequestContext
from copilot_pipe.openwebui.history import VisibleChat
from copilot_pipe.openwebui.request import ChatRequest
from copilot_pipe.providers.client import ModelClient
from copilot_pipe.providers.parameters import read_parameters
from copilot_pipe.providers.routes import Route
from copilot_pipe.sdk.session_config import SessionConfig
from copilot_pipe.spend.meter import Meter
from copilot_pipe.spend.pricing import cost_text


class SessionRecord(BaseModel):
    """The id that the chat's sessions have at GitHub."""

    id: str = Field(pattern=r"^[0-9a-f-]{36}$")


class ShownUsage(BaseModel):
    """The usage is kept for Continue in a temporary chat, which Open WebUI does not store."""

    usage: Json


@dataclass(repr=False)
class OpenChat:
    context: RequestContext
    config: SessionConfig
    decision: CompactionDecision
    meter: Meter
    client: ModelClient
    compactor: Compactor
    conversation: Conversation
    store: ChatStore
    stored_count: int  # The request brought this many messages.
    session_id: str
    is_planning: bool
    _reported: Totals = field(default_factory=Totals)

    @property
    def route(self) -> Route:
        return self.client.route

    @property
    def messages(self) -> list[Message]:
        return self.conversation.history.messages

    @property
    def budget(self) -> ContextBudget:
        return self.conversation.budget(self.route)

    @property
    def parameters(self) -> Json:
        context = self.context
        return read_parameters(context.request.body, self.route, context.settings.reasoning_effort)

    def compaction_notice(self, shrinkage: Shrinkage) -> Text:
        """The notice names what this reply's summaries have cost since the previous notice."""
        usage = self.context.usage
        usage.last_input, usage.last_output = shrinkage.after, 0
        if shrinkage.is_free:
            return Text(Say.results_cleared, before=shrinkage.before, after=shrinkage.after)
        spent = usage.parts.get("compaction", Totals())
        unreported, self._reported = spent - self._reported, spent
        cost = (
            Text(Say.summary_cost, cost=cost_text(unreported))
            if unreported.requests
            else Text(Say.summary_paid_before)
        )
        sizes = Text(Say.compacted, before=shrinkage.before, after=shrinkage.after)
        return Text(Say.two_sentences, first=sizes, second=cost)

    async def warn_of_budget(self) -> None:
        if status := await self.meter.nearest_budget(self.route):
            self.context.reply.notice(status.text(Say.budget_warning))

    async def say_once(self, text: Text, occasion: str = "") -> None:
        mark = f"{text.key.name} {self.route.model.id}{occasion}{self.store.guest}"
        if await in_thread(self.store.first_time, mark):
            self.context.reply.notice(text)

    async def keep_session_id(self, session_id: str) -> None:
        if session_id and not self.session_id:
            await in_thread(
                self.store.write, f"session{self.store.guest}", SessionRecord(id=session_id)
            )

    def save(self) -> None:
        """Store what the reply has added. It blocks."""
        save_hidden_parts(self.store, self.conversation.history, self.stored_count)
        if self.context.usage.parts:
            record_chat_usage(self.store, self.context.usage)
        if self.conversation.measure != ChatMeasure() and not self.context.request.task:
            self.store.write(measure_name(self.route), self.conversation.measure)
        if self.context.request.is_displayed and not self.context.request.is_saved:
            shown = ShownUsage(usage=self.context.usage.for_host(displayed=True))
            self.store.write(usage_name(self.context.request), shown)


def usage_name(request: ChatRequest) -> str:
    return f"usage-{short_digest(str(request.metadata['message_id']))}"


def measure_name(route: Route) -> str:
    return f"{MEASURE_PREFIX}{route.identity}"


def first_measure(store: ChatStore) -> ChatMeasure:
    """A model that is new to the chat gets much the same tools and prompt as the others."""
    others = (
        store.read(MEASURE_PREFIX + name, ChatMeasure) for name in store.names(MEASURE_PREFIX)
    )
    return ChatMeasure(overhead=max((other.overhead for other in others if other), default=0))


def load_conversation(store: ChatStore, visible: VisibleChat, route: Route) -> Conversation:
    """Add the stored reasoning, summary and size to the visible chat. It blocks."""
    history, marks = visible.history, visible.history.summary_marks()
    restore_hidden_parts(store, history)
    if summary := summary_in_use(store, history, marks.markers):
        summary = replace(summary, notes=marks.notes)
    measure = store.read(measure_name(route), ChatMeasure) or first_measure(store)
    return Conversation(history, store, summary, measure)


@contextlib.asynccontextmanager
async def open_chat(
    context: RequestContext,
    worker: Worker,
    visible: VisibleChat,
    route: Route,
    config: SessionConfig,
    decision: CompactionDecision,
) -> AsyncIterator[OpenChat]:
    """What the reply adds is stored, however it ends."""
    request, history = context.request, visible.history
    clients, router = worker.clients(context), worker.router(context)
    worker.running(context).decide_gate = partial(
        decide_compaction, route=route, valve=decision.valve
    )
    store = await open_store(context, history)

    def load() -> OpenChat:
        client = clients.connect(route)
        conversation = (
            Conversation(history) if request.task else load_conversation(store, visible, route)
        )
        if not (request.task or request.caller_tools) and client.route.profile.calls_tools:
            is_open, conversation.can_recall = config.infinite_sessions["enabled"], True
            conversation.cleared = stored_clearing(store, history, is_gate_open=is_open)
        if request.is_continuation and (shown := store.read(usage_name(request), ShownUsage)):
            context.usage.earlier = shown.usage
        for_summaries = partial(summary_client, router, clients, client)
        compactor = Compactor(config.infinite_sessions, client, for_summaries, context.reply)
        session = (
            store.read(f"session{store.guest}", SessionRecord) if config.github_token else None
        )
        return OpenChat(
            context,
            config,
            decision,
            clients.meter,
            client,
            compactor,
            conversation,
            store,
            stored_count=len(history.messages),
            session_id=session.id if session else "",
            is_planning=visible.is_planning,
        )

    chat = await in_thread(load)
    started = time.monotonic()
    try:
        yield chat
    finally:
        await finish_despite_stop(in_thread(chat.save))
        if context.settings.debug:
            log_message(chat, started)


def log_message(chat: OpenChat, ready: float) -> None:
    route, request, reply = chat.route, chat.context.request, chat.context.reply
    log.info(
        "model=%r via=%r byok=%s payer=%s task=%s compaction=%s (%s) limit=%d "
        "requests=%d ready=%.0fms first_text=%s total=%.0fms",
        *(route.model.id, route.source.label, route.is_byok_model, route.payer.value),
        *(request.task, "on" if chat.compactor.gate["enabled"] else "off"),
        *(chat.decision.decided_by.render(), route.limit),
        *(chat.context.usage.total.requests, (ready - request.received_at) * 1000),
        f"{(reply.first_text_at - request.received_at) * 1000:.0f}ms"
        if reply.first_text_at
        else "none",
        (time.monotonic() - request.received_at) * 1000,
    )

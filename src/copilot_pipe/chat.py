"""Chat: one message's view of its chat, and the messages that a session is seeded with."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, replace

from .compaction import CompactionPolicy
from .gateway import Ticket
from .history import History, Message, read_history
from .reply import Reply
from .request import ChatRequest
from .route import Route
from .session_config import Equipment, SessionConfig, build_session_config
from .sessions import SessionPool
from .settings import Settings
from .store import ChatStore, Summary, open_store
from .texts import Text
from .wire import read_parameters

RETRIES = 2
SUMMARY_HEADING = "The earlier part of this conversation was replaced by this summary:"


@dataclass(repr=False)
class Chat:
    request: ChatRequest
    reply: Reply
    settings: Settings
    route: Route
    policy: CompactionPolicy
    pool: SessionPool
    history: History
    store: ChatStore
    summary: Summary | None
    reused_session: bool = False

    def context(self, end: int | None = None) -> list[Message]:
        """What the model reads: the visible messages, less those that a summary stands for."""
        messages = self.history.messages[:end]
        if summary := self.summary:
            covered, rest = messages[: summary.covers], messages[summary.covers :]
            if not rest or rest[0].role != "user":  # keep the question that is being answered
                rest = [message for message in covered if message.role == "user"][-1:] + rest
            messages = [Message("user", f"{SUMMARY_HEADING}\n\n{summary.text}"), *rest]
        if self.route.model.sees_images:
            return messages
        note = "\n[An image was attached, which this model cannot see.]"
        return [replace(m, text=m.text + note, images=()) if m.images else m for m in messages]

    def holds(self, count: int) -> tuple[str, str]:
        """What names a session that has the first `count` messages."""
        return self.history.digests[count], self.summary.digest if self.summary else ""

    def config(self, system_prompt: str, equipment: Equipment) -> SessionConfig:
        asked = read_parameters(self.request.body).get("reasoning_effort")
        effort = asked or self.settings.reasoning_effort
        return build_session_config(self.route, self.policy, effort, system_prompt, equipment)

    def ticket(self, *, may_compact: bool, retries: int = RETRIES) -> Ticket:
        parameters = read_parameters(self.request.body)
        limit = self.settings.admin.MAX_REQUESTS_PER_TURN
        return Ticket(self.route, self.reply, parameters, may_compact, limit, retries)

    async def adopt(self, summary: Summary) -> None:
        self.summary = summary
        await asyncio.shield(asyncio.to_thread(self.store.save_summary, summary))

    async def say_once(self, text: Text) -> None:
        if await asyncio.to_thread(self.store.first_time, f"{text.key} {self.route.model.id}"):
            self.reply.notice(text)

    async def overhead(self) -> int:
        if self.reply.usage.overhead:
            return self.reply.usage.overhead
        ledger = await asyncio.to_thread(self.store.read_ledger)
        return next((entry["overhead"] for entry in reversed(ledger) if entry.get("overhead")), 0)

    async def record_usage(self) -> None:
        if self.reply.usage.parts:
            digest = self.history.digests[-1]
            await asyncio.to_thread(self.store.record_usage, self.reply.usage, digest)


def read_chat(
    settings: Settings, request: ChatRequest
) -> tuple[History, ChatStore, Summary | None]:
    history = read_history(request)
    store = open_store(settings.state_dir, request, history)
    return history, store, None if request.task else store.find_summary(history)

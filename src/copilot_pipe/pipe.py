"""The pipe: what Open WebUI calls."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncGenerator
from typing import Any

from .agent import prepare_agent
from .catalog import Catalog
from .chat import Chat, read_chat
from .commands import compact, show_context
from .compaction import decide_compaction
from .conversation import answer_task, converse
from .doctor import Doctor
from .errors import PipeError, log
from .history import read_command
from .host import host_unloaded, require_recent_host
from .keeper import Keeper
from .reply import Reply
from .request import ChatRequest, HostCallback, Json
from .settings import Settings, load_settings
from .texts import Text
from .valves import AdminValves, PersonalValves


class Pipe:
    Valves = AdminValves
    UserValves = PersonalValves

    def __init__(self) -> None:
        self.valves = self.Valves()
        self._keeper = Keeper(lambda: host_unloaded(self))
        self._catalog = Catalog(self._keeper)

    async def pipes(self) -> list[Json]:
        try:
            require_recent_host()
            return await self._catalog.menu(Settings(self.valves))
        except PipeError as failure:
            return [{"id": "none", "name": f"⚠ {failure}"}]

    async def pipe(
        self,
        body: Json,
        __user__: Json | None = None,
        __metadata__: Json | None = None,
        __tools__: dict[str, Json] | None = None,
        __files__: list[Json] | None = None,
        __task__: str | None = None,
        __request__: Any = None,
        __event_emitter__: HostCallback | None = None,
        __event_call__: HostCallback | None = None,
    ) -> AsyncGenerator[Json, None] | Json:
        request = ChatRequest(
            body,
            user=__user__ or {},
            metadata=__metadata__ or {},
            tools=__tools__ or {},
            files=__files__ or [],
            task=__task__,
            http=__request__,
            emit=__event_emitter__,
            call=__event_call__,
        )
        reply = Reply(request)
        work = self._respond(self.valves, request, reply)
        return reply.stream(work) if body.get("stream") else await reply.whole(work)

    async def _respond(self, valves: AdminValves, request: ChatRequest, reply: Reply) -> None:
        """request -> settings -> route -> compaction policy -> SessionConfig -> session -> reply"""
        started = time.monotonic()
        require_recent_host()
        settings = await load_settings(valves, request)
        reply.show_thinking = settings.show_thinking and not request.task
        command, argument = read_command(request) or ("", "")
        if command == "help":
            return reply.text(reply.render(Text("help")))
        if command == "doctor":
            return await Doctor(settings, self._keeper, self._catalog, reply).examine()

        route = await self._catalog.resolve(settings, request.model_id, reply.downloading)
        reply.secrets += route.secrets
        policy = decide_compaction(settings, route)
        async with self._keeper.lease(settings, reply.downloading) as pool:
            stored = await asyncio.to_thread(read_chat, settings, request)
            chat = Chat(request, reply, settings, route, policy, pool, *stored)
            ready = time.monotonic()
            try:
                if request.task:
                    await answer_task(chat)
                elif command == "context":
                    await show_context(chat)
                elif command == "compact":
                    await compact(chat, argument)
                else:
                    config, toolbox = await prepare_agent(chat)
                    await converse(chat, config, toolbox)
            finally:
                if settings.debug:
                    log_message(chat, started, ready)

    async def aclose(self) -> None:
        """Stop the runtime. For use as a library; Open WebUI needs no call."""
        await self._keeper.close()


def log_message(chat: Chat, started: float, ready: float) -> None:
    first_text = chat.reply.first_text_at
    log.info(
        "model=%r via=%r byok=%s payer=%s task=%s compaction=%s (%s) limit=%d session=%s "
        "requests=%d ready=%.0fms first_text=%s total=%.0fms",
        *(chat.route.model.id, chat.route.label, chat.route.is_byok_model),
        *("user" if chat.route.is_users_own else "admin", chat.request.task),
        *("on" if chat.policy.enabled else "off", chat.policy.decided_by.render("en")),
        *(chat.policy.limit, "reused" if chat.reused_session else "seeded"),
        *(chat.reply.usage.total["requests"], (ready - started) * 1000),
        f"{(first_text - started) * 1000:.0f}ms" if first_text else "none",
        (time.monotonic() - started) * 1000,
    )

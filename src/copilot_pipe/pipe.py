"""The class that Open WebUI calls."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from copilot_pipe.chat.admission import admitted, refuse_to_continue
from copilot_pipe.chat.answers import answer_message, answer_task
from copilot_pipe.chat.command import Invocation, run_command
from copilot_pipe.chat.host_tasks import is_needless_task, name_chat_begun_by_commands
from copilot_pipe.chat.open_chat import OpenChat, open_chat
from copilot_pipe.chat.worker import Worker
from copilot_pipe.compaction.gate import InfiniteSessionConfig, decide_compaction
from copilot_pipe.config.valves import AdminValves, PersonalValves
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.errors import PipeError
from copilot_pipe.core.json_values import Json
from copilot_pipe.features.choice.model_choice import own_model_choice
from copilot_pipe.features.github.login import with_sign_in
from copilot_pipe.features.join import COMMAND_SYNTAX, COMMANDS, all_features, recover_features
from copilot_pipe.openwebui.context import RequestContext, shared_settings
from copilot_pipe.openwebui.delivery import deliver
from copilot_pipe.openwebui.history import VisibleChat, read_visible_chat
from copilot_pipe.openwebui.host import find_host
from copilot_pipe.openwebui.reply import Reply
from copilot_pipe.openwebui.request import ChatRequest, HostCallback
from copilot_pipe.openwebui.stream import ReplyStream
from copilot_pipe.sdk.session_config import SessionConfig


class Pipe:
    Valves = AdminValves
    UserValves = PersonalValves

    def __init__(self) -> None:
        self.valves = self.Valves()
        self._host = find_host()
        self._worker = Worker(self._host, self, COMMAND_SYNTAX, recover_features)

    async def pipes(self) -> list[Json]:
        try:
            self._host.require_fit()
        except PipeError as failure:
            return [{"id": "none", "name": f"⚠ {failure}"}]
        self._worker.translate_valves_once()
        await self._worker.recover(settings := shared_settings(self.valves, self._host.server))
        return (await self._worker.menus.build(settings)).entries()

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
    ) -> Any:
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
        stream = ReplyStream(Reply(request), self._host.chats, self._worker.background_tasks)
        respond = partial(self._respond, self.valves, stream)
        work = with_sign_in(self._worker, self.valves, stream, respond)
        return await deliver(stream, work, self._host.server)

    async def _respond(self, valves: AdminValves, stream: ReplyStream) -> None:
        """request -> settings -> command or route -> gate -> SessionConfig -> session -> reply"""
        worker, request = self._worker, stream.request
        visible = await in_thread(read_visible_chat, request, COMMAND_SYNTAX)
        if request.is_continuation and visible.last_turn.command:
            return refuse_to_continue(stream.reply)
        async with admitted(worker, valves, stream, visible) as context:
            own_model = await own_model_choice(context, visible, COMMAND_SYNTAX)
            opening = partial(self._open_chat, context, visible, own_model)
            if visible.last_turn.command:
                invocation = Invocation(context, worker, visible, all_features, opening)
                return await run_command(COMMANDS, invocation)
            if is_needless_task(request, COMMAND_SYNTAX):
                return stream.reply.text("{}")
            async with opening() as chat:
                if request.task:
                    return await answer_task(chat)
                name_chat_begun_by_commands(context, worker, visible)
                await answer_message(chat, worker, all_features)

    @contextlib.asynccontextmanager
    async def _open_chat(
        self, context: RequestContext, visible: VisibleChat, own_model: str
    ) -> AsyncIterator[OpenChat]:
        route, context = await self._worker.router(context).choose(
            own_model, visible.history.messages
        )
        is_byok_model = route.endpoint is not None
        valve = "INFINITE_SESSION_BYOK" if is_byok_model else "INFINITE_SESSION"
        decision = decide_compaction(context.settings, route, valve)
        gate = InfiniteSessionConfig(
            enabled=decision.enabled,
            background_compaction_threshold=decision.start_at,
            buffer_exhaustion_threshold=decision.wait_at,
        )
        config = SessionConfig(
            route.model.id,
            route.github_token,
            infinite_sessions=gate,
            context_tier=route.model.tier,
        )
        async with open_chat(context, self._worker, visible, route, config, decision) as chat:
            yield chat

    async def aclose(self) -> None:
        """Stop the runtime. Only a program that uses the pipe as a library calls this."""
        await self._worker.close()

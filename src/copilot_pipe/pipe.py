"""The class that Open WebUI calls."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial
from typing import Any

from copilot_pipe.chat.answers import answer_message, answer_task
from copilot_pipe.chat.context import RequestContext, load_settings, shared_settings
from copilot_pipe.chat.model_choice import own_model_choice
from copilot_pipe.chat.open_chat import OpenChat, open_chat
from copilot_pipe.chat.worker import Worker
from copilot_pipe.commands.host_tasks import is_needless_task, name_chat_begun_by_commands
from copilot_pipe.commands.invocation import Invocation
from copilot_pipe.commands.table import (
    COMMAND_SYNTAX,
    refuse_to_continue,
    report_commands_not_run,
    run_command,
)
from copilot_pipe.compaction.gate import decide_compaction
from copilot_pipe.config.valves import AdminValves, PersonalValves
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.errors import PipeError, RightEndedError
from copilot_pipe.core.json_values import Json
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import Secrets
from copilot_pipe.core.usage import Usage
from copilot_pipe.github.sign_in import SignIns
from copilot_pipe.openwebui.delivery import deliver
from copilot_pipe.openwebui.history import VisibleChat, read_visible_chat
from copilot_pipe.openwebui.host import find_host
from copilot_pipe.openwebui.reply import Reply
from copilot_pipe.openwebui.request import ChatRequest, HostCallback
from copilot_pipe.openwebui.stream import ReplyStream
from copilot_pipe.sdk.session_config import SessionConfig, infinite_session_config


class Pipe:
    Valves = AdminValves
    UserValves = PersonalValves

    def __init__(self) -> None:
        self.valves = self.Valves()
        self._host = find_host()
        self._worker = Worker(self._host, self, COMMAND_SYNTAX)

    async def pipes(self) -> list[Json]:
        try:
            self._host.server.require_recent()
        except PipeError as failure:
            return [{"id": "none", "name": f"⚠ {failure}"}]
        self._worker.translate_valves_once()
        menu = await self._worker.menus.build(shared_settings(self.valves, self._host.server))
        return menu.entries()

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
        usage, secrets = Usage(), Secrets()
        reply = Reply(request, secrets.redact)
        stream = ReplyStream(reply, usage, self._host.chats, self._worker.background_tasks)
        work = self._respond(self.valves, stream, usage, secrets)
        return await deliver(stream, work, self._host.server)

    async def _respond(
        self, valves: AdminValves, stream: ReplyStream, usage: Usage, secrets: Secrets
    ) -> None:
        """Load the settings, and then run a command or answer with the chat's model."""
        host, worker, request, reply = self._host, self._worker, stream.request, stream.reply
        host.server.require_recent()
        settings = await load_settings(valves, request, host)
        reply.show_thinking = settings.show_thinking and not request.task
        visible = await in_thread(read_visible_chat, request, COMMAND_SYNTAX)
        if request.is_continuation and visible.last_turn.command:
            return refuse_to_continue(reply)
        await stream.take_over()
        if await host.server.is_switched_off():
            raise RightEndedError(Say.switched_off)
        sign_ins = SignIns(settings, request.user_id, host.server.secret_key(), worker.http())
        context = RequestContext(request, settings, host, worker.http(), reply, usage, secrets)
        async with (
            sign_ins.in_use() as settings,
            worker.serving(context := replace(context, settings=settings)),
        ):
            own_model = await own_model_choice(context, visible, COMMAND_SYNTAX)
            opening, turn = partial(self._open_chat, context, visible, own_model), visible.last_turn
            report_commands_not_run(reply, visible)
            if turn.command:
                return await run_command(
                    turn.command, Invocation(turn.argument, context, worker, visible, opening)
                )
            if is_needless_task(request):
                return reply.text("{}")
            async with opening() as chat:
                if request.task:
                    await answer_task(chat)
                else:
                    name_chat_begun_by_commands(context, worker, visible)
                    await answer_message(chat, worker)

    @contextlib.asynccontextmanager
    async def _open_chat(
        self, context: RequestContext, visible: VisibleChat, own_model: str
    ) -> AsyncIterator[OpenChat]:
        """The route resolves `is_byok_model`, and that chooses the valve behind the gate."""
        # GitHub's `auto` reads these, and no filter has seen those of a task yet.
        messages = () if context.request.task else visible.history.messages
        route, request = await self._worker.router(context).choose(own_model, messages)
        decision = decide_compaction(context.settings, route)
        config = SessionConfig(
            route.model.id, route.github_token, infinite_session_config(decision)
        )
        context = replace(context, request=request)
        async with open_chat(context, self._worker, visible, route, config, decision) as chat:
            yield chat

    async def aclose(self) -> None:
        """Stop the runtime. Only a program that uses the pipe as a library calls this."""
        await self._worker.close()

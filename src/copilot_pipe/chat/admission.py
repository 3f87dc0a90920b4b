"""What happens to a request before a command or a model answers it."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator

from copilot_pipe.chat.chat_state import user_storage
from copilot_pipe.chat.worker import Worker
from copilot_pipe.config.valves import AdminValves
from copilot_pipe.core.disk import path_name
from copilot_pipe.core.errors import RightEndedError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.text import Text
from copilot_pipe.openwebui.context import RequestContext, load_settings
from copilot_pipe.openwebui.history import VisibleChat
from copilot_pipe.openwebui.reply import Reply
from copilot_pipe.openwebui.stream import ReplyStream
from copilot_pipe.signin.sign_in import SignIns
from copilot_pipe.upkeep.migrations import migrate


@contextlib.asynccontextmanager
async def admitted(
    worker: Worker, valves: AdminValves, stream: ReplyStream, visible: VisibleChat
) -> AsyncIterator[RequestContext]:
    """Give the request's settings and services. The reply ends if it loses a right meanwhile."""
    host, request, reply = worker.host, stream.request, stream.reply
    host.require_fit()
    http = worker.http()
    settings = await load_settings(valves, request, host)
    reply.show_thinking = settings.show_thinking and not request.task
    await stream.take_over()
    if await host.server.is_switched_off():
        raise RightEndedError(Say.switched_off)
    sign_ins = SignIns(settings, request.user_id, host.server.secret_key(), http)
    async with sign_ins.in_use() as settings:
        context = RequestContext(request, settings, host, http, reply, stream.usage)
        async with worker.serving(context), stream.journaled(settings.state_dir, host.later):
            await migrate(user_storage(settings, path_name(request.user_id)), worker.chats)
            if visible.commands_not_run:
                reply.notice(Text(Say.commands_not_run, names=", ".join(visible.commands_not_run)))
            yield context


def refuse_to_continue(reply: Reply) -> None:
    """The answer stays as it is. Text or a notice would be stored with it at each press."""
    words = reply.render(Text(Say.nothing_to_continue))
    reply.event("notification", {"type": "info", "content": words})

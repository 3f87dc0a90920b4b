"""`/login` and `/logout`: a user's own GitHub account."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable

from copilot_pipe.chat.admission import admitted
from copilot_pipe.chat.command import Command, Invocation
from copilot_pipe.chat.worker import Worker
from copilot_pipe.config.parsing import read_value
from copilot_pipe.config.settings import SignIn
from copilot_pipe.config.valves import AdminValves
from copilot_pipe.core.branch import Branch
from copilot_pipe.core.errors import RequestError, SignInNeededError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import code_span
from copilot_pipe.core.text import Text, sentences
from copilot_pipe.openwebui.context import RequestContext
from copilot_pipe.openwebui.history import VisibleChat
from copilot_pipe.openwebui.reply import Reply
from copilot_pipe.openwebui.stream import ReplyStream
from copilot_pipe.signin.sign_in import SignIns

MORE_SCOPES = ("workflow", "read:org")


def sign_ins_of(context: RequestContext) -> SignIns:
    secret = context.host.server.secret_key()
    return SignIns(context.settings, context.request.user_id, secret, context.http)


async def device_sign_in(reply: Reply, sign_ins: SignIns, reason: Say, scope: str = "") -> SignIn:
    """The code stands beside the reply's text, so that the model never reads it."""
    code = await sign_ins.start(scope)
    shown = {"code": code["user_code"], "url": code["verification_uri"]}
    steps = Text(Say.enter_code, minutes=math.ceil(code["expires_in"] / 60), **shown)
    place, outcome = reply.aside(sentences(Text(reason), steps)), Text(Say.code_unused)
    reply.progress(Text(Say.waiting_for_code, **shown))  # A status shows unstreamed too.
    reply.open_dialogs += 1
    try:
        sign_in = await sign_ins.finish(code)
        outcome = Text(Say.signed_in_as, login=code_span(sign_in.login))
    finally:
        reply.open_dialogs -= 1
        reply.aside(outcome, place)
        reply.settle()
    return sign_in


async def with_sign_in(
    worker: Worker, valves: AdminValves, stream: ReplyStream, respond: Callable[[], Awaitable[None]]
) -> None:
    """A message that lacks only a sign-in gets one there and then, and is answered afterwards."""
    try:
        return await respond()
    except SignInNeededError:
        can_sign_in = stream.request.has_browser and read_value(valves.GH_CLIENT_ID)
        if not (can_sign_in and stream.reply.start_over()):
            raise
    async with admitted(worker, valves, stream, VisibleChat(Branch(), False)) as context:
        await device_sign_in(context.reply, sign_ins_of(context), Say.sign_in_first)
    await respond()


async def login_command(invocation: Invocation) -> None:
    context, scope = invocation.context, invocation.argument.lower()
    reply, sign_ins, is_token = context.reply, sign_ins_of(context), scope not in ("", *MORE_SCOPES)
    if not sign_ins.client_id or is_token:
        url = context.settings.github_url / "settings/personal-access-tokens/new"
        return reply.say(Text(Say.token_in_chat if is_token else Say.no_app, url=url))
    if not context.request.is_displayed:  # In a channel, anyone could enter the code.
        raise RequestError(Say.sign_in_needs_chat)
    await device_sign_in(context.reply, sign_ins, Say.sign_in_asked, scope)
    reply.say(Text(Say.signed_in))


async def logout_command(invocation: Invocation) -> None:
    context = invocation.context
    key = Say.signed_out if await sign_ins_of(context).forget() else Say.not_signed_in
    context.reply.say(Text(key, url=context.settings.github_url / "settings/applications"))


GITHUB_COMMANDS = {
    # A token that is pasted after /login must not go to a model as a message.
    "login": Command(r"((\S*|.*[\W_])(gh[a-z]|github_pat)_.*|workflow|read:org)?", login_command),
    "logout": Command("", logout_command),
}

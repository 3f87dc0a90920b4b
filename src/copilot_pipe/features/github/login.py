"""`/login` and `/logout`: a user's own GitHub account."""

from __future__ import annotations

import math

from copilot_pipe.chat.command import Command, Invocation
from copilot_pipe.core.errors import RequestError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import code_span
from copilot_pipe.core.text import Text
from copilot_pipe.openwebui.context import RequestContext
from copilot_pipe.signin.sign_in import SignIns


def sign_ins_of(context: RequestContext) -> SignIns:
    secret = context.host.server.secret_key()
    return SignIns(context.settings, context.request.user_id, secret, context.http)


async def login_command(invocation: Invocation) -> None:
    context = invocation.context
    reply, sign_ins = context.reply, sign_ins_of(context)
    if not sign_ins.client_id or invocation.argument:
        url = context.settings.github_url / "settings/personal-access-tokens/new"
        return reply.say(Text(Say.token_in_chat if invocation.argument else Say.no_app, url=url))
    if not context.request.is_displayed:  # In a channel, anyone could enter the code.
        raise RequestError(Say.sign_in_needs_chat)
    code = await sign_ins.start()
    shown = {"code": code["user_code"], "url": code["verification_uri"]}
    reply.say(Text(Say.enter_code, minutes=math.ceil(code["expires_in"] / 60), **shown))
    reply.progress(Text(Say.waiting_for_code, **shown))  # A status shows unstreamed too.
    reply.say(Text(Say.signed_in, login=code_span((await sign_ins.finish(code)).login)))


async def logout_command(invocation: Invocation) -> None:
    context = invocation.context
    key = Say.signed_out if await sign_ins_of(context).forget() else Say.not_signed_in
    context.reply.say(Text(key, url=context.settings.github_url / "settings/applications"))


GITHUB_COMMANDS = {
    # A token that is pasted after /login must not go to a model as a message.
    "login": Command(r"((\S*|.*[\W_])(gh[a-z]|github_pat)_.*)?", login_command),
    "logout": Command("", logout_command),
}

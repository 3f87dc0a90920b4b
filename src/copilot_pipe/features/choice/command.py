"""`/models`: the models of a user's own Copilot account and endpoint."""

from __future__ import annotations

from copilot_pipe.catalog.last_choice import keep_choice
from copilot_pipe.chat.command import Command, Invocation
from copilot_pipe.config.spelling import is_within_slips
from copilot_pipe.core.errors import NoModelError, RequestError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import code_span
from copilot_pipe.core.text import Text
from copilot_pipe.features.choice.model_choice import chosen_name, record_choice
from copilot_pipe.providers.copilot_models import in_chosen_tier, official_price
from copilot_pipe.providers.credentials import own_account
from copilot_pipe.providers.model_ids import OFFICIAL_PREFIXES, PLACEHOLDER_IDS
from copilot_pipe.providers.sources import CopilotAccount, Endpoint
from copilot_pipe.spend.ceilings import rejection_reason

MOST_LISTED_MODELS = 200


async def models_command(invocation: Invocation) -> None:
    context, name = invocation.context, chosen_name(invocation.argument)
    if invocation.argument and not name:
        if context.request.model_id in PLACEHOLDER_IDS:  # Here the last choice is the default.
            await keep_choice(context.settings, context.request.user_id, "")
        context.reply.say(Text(Say.own_model_left))
    else:
        await show_own_models(invocation, name)
    if invocation.argument and not await context.host.chats.stored_messages(context.request):
        await record_choice(context, invocation.visible.history, name)


async def show_own_models(invocation: Invocation, name: str) -> None:
    context = invocation.context
    source, name = await invocation.worker.router(context).own_source(name)
    if isinstance(source, Endpoint):
        await show_endpoint_models(invocation, source, name)
    if isinstance(source, CopilotAccount):
        await show_copilot_models(invocation, source, name)
    elif not name and (account := own_account(context.settings)):
        context.reply.text("\n\n")
        await show_copilot_models(invocation, account, name, OFFICIAL_PREFIXES[-1])


async def show_copilot_models(
    invocation: Invocation, account: CopilotAccount, name: str, prefix: str = ""
) -> None:
    """A name that cannot be used is refused, so the chat keeps its earlier choice."""
    settings, reply = invocation.context.settings, invocation.context.reply
    invocation.context.reply.secrets.add(account.secrets)
    models = await invocation.worker.lists.refresh(settings, account)
    if name in models:
        if refusal := rejection_reason(settings, account, models[name]):
            raise refusal
        await keep_choice(settings, invocation.context.request.user_id, name)
        for words in models[name].notices:
            reply.notice(Text(Say.model_notice, model=name, words=words))
        return reply.say(Text(Say.own_model_chosen, model=code_span(name), source=account.label))
    tiers = (in_chosen_tier(settings, model) for model in models.values())
    offered = [model for model in tiers if not rejection_reason(settings, account, model)]
    if not offered:
        raise NoModelError(Say.nothing_left)
    listed = ", ".join(f"{code_span(prefix + m.id)} ({official_price(m)})" for m in offered)
    if name:
        raise NoModelError(Say.not_in_own_models, model=code_span(name), models=listed)
    reply.say(Text(Say.own_models, source=account.label, models=listed))


async def show_endpoint_models(invocation: Invocation, endpoint: Endpoint, name: str) -> None:
    context, worker = invocation.context, invocation.worker
    context.reply.secrets.add(endpoint.secrets)
    offered = endpoint.models or list(await worker.lists.refresh(context.settings, endpoint))
    models = ", ".join(map(code_span, offered[:MOST_LISTED_MODELS]))
    if name and name not in offered:
        if is_within_slips(name.lower(), "default", 1):
            raise RequestError(Say.mistyped_command, name="models default")
        if endpoint.models:  # The next message would be refused.
            raise NoModelError(Say.not_in_own_models, model=code_span(name), models=models)
    key = (
        Say.own_model_chosen
        if name in offered
        else Say.own_model_unlisted
        if name
        else Say.own_models
    )
    context.reply.say(
        Text(key, model=code_span(name), source=code_span(endpoint.label), models=models)
    )


CHOICE_COMMANDS = {"models": Command(r"\S*|[\w.-]+( [\w.-]+){1,3}", models_command)}

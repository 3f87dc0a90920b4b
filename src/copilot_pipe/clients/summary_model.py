"""Which model writes a chat's summaries."""

from __future__ import annotations

from copilot_pipe.catalog.routing import Router
from copilot_pipe.clients.factory import ClientFactory
from copilot_pipe.config.parsing import read_value
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.errors import NoModelError, PipeError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import code_span
from copilot_pipe.core.text import Text
from copilot_pipe.providers.client import ModelClient
from copilot_pipe.providers.model_ids import (
    HOST_SOURCE,
    NAMED_ID,
    OFFICIAL_PREFIXES,
    byok_id,
    is_byok_id,
)
from copilot_pipe.providers.routes import Route
from copilot_pipe.providers.sources import Payer


async def summary_route(router: Router, own: Route) -> tuple[Route, Text | None]:
    """Return the route for summaries, and the reason if COMPACTION_MODEL cannot be used."""
    settings, request, host = router.settings, router.context.request, router.context.host
    users_choice = read_value(settings.user.COMPACTION_MODEL)
    if not (name := users_choice or read_value(settings.admin.COMPACTION_MODEL)):
        return own, None
    prefix = f"{host.server.function_id}."
    name = name.removeprefix(prefix)
    try:
        model_id = await summary_model_id(router, own, name)
        route = await router.resolve(model_id)
        if route.payer is not own.payer:
            return own, Text(Say.summary_other_payer, model=code_span(name))
        if users_choice and route.payer is Payer.ADMIN:
            await host.models.require_access(request, prefix + model_id)
    except PipeError as failure:
        return own, Text(Say.summary_model_failed, model=code_span(name), detail=failure.text)
    return route, None


async def summary_model_id(router: Router, own: Route, name: str) -> str:
    """A bare name means a model of the chat's own source, if that has it."""
    if not is_byok_id(name) or NAMED_ID.match(name):
        return name
    if not own.endpoint:
        for model in await router.lists.read(router.settings, own.source, 0) or ():
            if model.lower() == name.lower():
                return OFFICIAL_PREFIXES[0] + model
    for is_own in (True, False):
        if not (endpoint := own.endpoint if is_own else await router.endpoint()):
            continue
        prefix = endpoint.host_prefix
        for model in endpoint.models or await router.listed(endpoint) or [name]:
            if name.lower() in (model.lower(), (prefix + model).lower()):
                return byok_id(
                    HOST_SOURCE if endpoint.connection else endpoint.name, prefix + model
                )
    raise NoModelError(Say.unknown_model, model=name, source=own.source.label)


async def summary_client(router: Router, clients: ClientFactory, own: ModelClient) -> ModelClient:
    route, _ = await summary_route(router, own.route)
    return own if route.identity == own.route.identity else await in_thread(clients.connect, route)

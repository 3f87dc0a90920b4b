"""Resolving a model id to its route, for this user."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from copilot_pipe.catalog.last_choice import last_choice
from copilot_pipe.catalog.menu import MenuBuilder, is_host_model_offered
from copilot_pipe.catalog.model_lists import ModelLists
from copilot_pipe.config.parsing import read_list, tidy
from copilot_pipe.config.settings import Settings
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.errors import (
    AccessError,
    NoModelError,
    PipeError,
    SignInNeededError,
    SpendError,
    log,
)
from copilot_pipe.core.json_values import as_object
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import Message
from copilot_pipe.core.text import Text
from copilot_pipe.openwebui.context import RequestContext
from copilot_pipe.providers.copilot_models import AUTO_MODEL, in_chosen_tier, official_price
from copilot_pipe.providers.credentials import (
    copilot_account,
    find_endpoint,
    host_endpoints,
    own_account,
)
from copilot_pipe.providers.dialects.table import DIALECTS
from copilot_pipe.providers.listing import Models
from copilot_pipe.providers.model_ids import (
    HOST_SOURCE,
    PLACEHOLDER_IDS,
    is_byok_id,
    is_notice,
    official_name,
    split_byok_id,
)
from copilot_pipe.providers.payers import PayerCheck
from copilot_pipe.providers.profiles import ProfileChanges
from copilot_pipe.providers.routes import Model, Route
from copilot_pipe.providers.sources import CopilotAccount, Endpoint, Payer, Source
from copilot_pipe.sdk.auto import auto_route
from copilot_pipe.sdk.copilot_api import is_known_to
from copilot_pipe.sdk.manager import RuntimeManager
from copilot_pipe.spend.ceilings import rejection_reason

ROUTE_WAIT = 3  # A message waits this many seconds for an endpoint's first list, then goes on.


def choice_notice(route: Route) -> Text:
    """The host heads each reply with the menu's entry. A choice runs only on the user's account."""
    payer = Text(Say.payer_user if route.is_byok_model else Say.payer_own_seat)
    return Text(Say.own_model_holds, model=route.model.id, source=route.source.label, payer=payer)


@dataclass(frozen=True, repr=False)
class Router:
    context: RequestContext
    lists: ModelLists
    runtimes: RuntimeManager
    menus: MenuBuilder
    payers: PayerCheck

    @property
    def settings(self) -> Settings:
        return self.context.settings

    async def choose(
        self, own_model: str, messages: Sequence[Message]
    ) -> tuple[Route, RequestContext]:
        """The chat's route and request, each with the model's settings in the host applied."""
        request, models = self.context.request, self.context.host.models
        if not is_byok_id(request.model_id) and (account := copilot_account(self.settings)):
            self.context.reply.is_payer = account.payer is Payer.USER  # Its list can fail first.
        try:  # GitHub's `auto` reads the messages, and no filter has seen those of a task yet.
            route = await self.resolve(
                request.model_id, own_model, () if request.task else messages
            )
        except PipeError:
            if own_model:  # The failure is not that of the model which heads the reply.
                self.context.reply.notice(Text(Say.own_model_failed, model=own_model))
            raise
        if own_model:
            self.context.reply.notice(choice_notice(route))
        self.context.reply.is_payer = route.payer is Payer.USER
        if route.auto_token:
            price = official_price(route.model)
            self.context.reply.notice(Text(Say.auto_chose, model=route.model.id, price=price))
        described = (
            [request.model_metadata] if request.is_for_chosen_model and not own_model else []
        )
        if route.endpoint and route.endpoint.connection:
            request, metadata = await models.with_settings_of(request, route.host_id)
            described.append(metadata)
        # Only "no" counts, because the host's editor ticks Vision for every model.
        if any(as_object(meta.get("capabilities")).get("vision") is False for meta in described):
            route = route.changed(ProfileChanges(sees_images=False))
        return route, replace(self.context, request=request)

    async def resolve(
        self, model_id: str, own_model: str = "", messages: Sequence[Message] = ()
    ) -> Route:
        """`own_model` is what the user chose with `/models`. `auto` chooses by the messages."""
        endpoint_name, name = split_byok_id(model_id)
        if own_model:
            source, name = await self.own_source(own_model)
            route = await (
                self.at_endpoint(source, name)
                if isinstance(source, Endpoint)
                else self._official(name)
            )
        elif model_id in PLACEHOLDER_IDS or is_notice(model_id):
            route = await self._placeholder(model_id)
        elif not is_byok_id(model_id):
            route = await self._official(official_name(model_id))
        elif endpoint_name == HOST_SOURCE:
            route = await self._host_model(name)
        elif endpoint := await self.endpoint(endpoint_name):
            route = await self.at_endpoint(endpoint, name)
        else:
            raise NoModelError(Say.no_endpoint, model=name)
        route = await self.admitted(route, messages)
        request, models = self.context.request, self.context.host.models
        if route.endpoint and route.endpoint.connection:
            await models.require_access(request, route.host_id)
        if route.is_at_users_address and await models.hides_prompt(request):
            raise AccessError(Say.hidden_prompt)
        return route

    async def admitted(self, route: Route, messages: Sequence[Message] = ()) -> Route:
        """The route, or for `auto` the one that GitHub chooses, if it is within the ceilings."""
        if refusal := await in_thread(rejection_reason, self.settings, route.source, route.model):
            raise refusal
        if isinstance(route.source, Endpoint):
            return route
        if route.model != AUTO_MODEL:
            model = in_chosen_tier(self.settings, route.model)
            return replace(Route.to(model, route.source), auto=route.auto)
        async with self.runtimes.lease(self.settings, self.context.reply.downloading) as runtime:
            try:
                chosen = await auto_route(runtime, route.source, messages)
            except PipeError:
                # The runtime does not say if the token was refused, but asking for the list does.
                await self.lists.refresh(self.settings, route.source)
                raise
        return await self.admitted(chosen)

    async def endpoint(self, name: str = "") -> Endpoint | None:
        """Find the named endpoint, or the main one. For a user's own, check who really pays."""
        endpoint = find_endpoint(self.settings, name)
        if not endpoint or endpoint.payer is Payer.ADMIN:
            return endpoint
        offers_hosts = tidy(self.settings.admin.HOST_MODELS)
        connections = await self.context.host.connections.enabled() if offers_hosts else []
        judged = await self.payers.judged(self.settings, endpoint, host_endpoints(connections))
        if judged.payer is Payer.ADMIN:
            self.context.reply.notice(Text(Say.key_not_counted, source=judged.label))
        return judged

    async def own_endpoint(self) -> Endpoint | None:
        endpoint = await self.endpoint()
        return endpoint if endpoint and endpoint.payer is Payer.USER else None

    async def own_source(self, name: str) -> tuple[Source, str]:
        """Find the source of a `/models` name. If the user has both, a prefix means Copilot."""
        endpoint, is_bare = await self.own_endpoint(), is_byok_id(name)
        if not (endpoint and is_bare) and (account := own_account(self.settings)):
            return account, (name if is_bare else official_name(name)).lower()
        if not endpoint:
            raise NoModelError(Say.no_own_model)
        return endpoint, name

    async def at_endpoint(self, endpoint: Endpoint, name: str) -> Route:
        if endpoint.models and name not in endpoint.models:
            key = Say.not_in_own_models if endpoint.payer is Payer.USER else Say.not_in_models
            raise NoModelError(key, model=name, models=", ".join(endpoint.models))
        return Route.to((await self.listed(endpoint)).get(name) or Model(id=name), endpoint)

    async def listed(self, endpoint: Endpoint) -> Models:
        try:
            is_listable = DIALECTS[endpoint.dialect].has_list
            return (
                is_listable and await self.lists.read(self.settings, endpoint, ROUTE_WAIT)
            ) or {}
        except PipeError as failure:  # Many endpoints can chat but have no model list.
            log.debug("%s lists no models: %s", endpoint.label, failure)
            return {}

    async def _official(self, name: str) -> Route:
        if not (account := copilot_account(self.settings)):
            raise SignInNeededError(Say.no_token)
        async with self.runtimes.lease(self.settings, self.context.reply.downloading) as runtime:
            models = await self.lists.read(self.settings, account, 0) or {}
            if name not in models or not await is_known_to(runtime, account.token, models[name]):
                models = await self.lists.refresh(self.settings, account)
                if name in models and not await is_known_to(runtime, account.token, models[name]):
                    runtime.is_stale = True  # Only a new runtime fetches the list again.
        if name not in models:
            key = Say.not_in_plan if account.payer is Payer.USER else Say.unknown_model
            raise NoModelError(key, model=name, source=account.label).with_status(404)
        return Route.to(models[name], account)

    async def _host_model(self, host_id: str) -> Route:
        offered = (
            host_endpoints(await self.context.host.connections.enabled())
            if is_host_model_offered(self.settings, host_id)
            else []
        )
        candidates = [
            e for e in offered if e.connection and host_id.startswith(e.connection.prefix)
        ]
        for endpoint in candidates:
            name = host_id.removeprefix(endpoint.host_prefix)
            if name in (endpoint.models or await self.listed(endpoint)):
                return await self.at_endpoint(endpoint, name)
        raise NoModelError(Say.no_host_model, model=host_id).with_status(404)

    async def _placeholder(self, model_id: str) -> Route:
        if is_notice(model_id):
            menu = await self.menus.build(self.settings.shared)
            reasons = [failure.text for failure in menu.problems.values()]
            reasons += [Text(Say.nothing_left)] if "none" in menu.names else []
            reply = self.context.reply
            reply.is_payer = False  # The menu has only the admin's sources.
            raise NoModelError(Say.not_a_model, detail=" ".join(map(reply.render, reasons)))
        endpoint = None if model_id == "own_copilot" else await self.own_endpoint()
        if endpoint and (own := read_list(self.settings.user.BYOK_MODELS)):
            return await self.at_endpoint(endpoint, own[0])
        if account := own_account(self.settings):
            return await self._own_seat(account)
        if model_id == "own_copilot":
            raise SignInNeededError(Say.no_token)
        raise NoModelError(Say.no_own_model if model_id == "own_model" else Say.no_credentials)

    async def _own_seat(self, account: CopilotAccount) -> Route:
        """The user's last choice, while their plan has it, and otherwise `auto`."""
        if name := await last_choice(self.settings, self.context.request.user_id):
            try:
                route = await self._official(name)
                if refusal := rejection_reason(self.settings, account, route.model):
                    raise refusal
            except (NoModelError, SpendError):
                self.context.reply.notice(Text(Say.choice_withdrawn, model=name))
            else:
                if route.model != AUTO_MODEL:
                    self.context.reply.notice(choice_notice(route))
                return route
        return Route.to(AUTO_MODEL, account)

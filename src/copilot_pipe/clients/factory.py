"""Model clients for one reply. They share its meter."""

from __future__ import annotations

import time
from dataclasses import dataclass, field, replace
from functools import partial

from copilot_pipe.clients.api_callers import as_caller_asked
from copilot_pipe.clients.filtering import body_for_filters, filtered_prompt
from copilot_pipe.clients.inlets import Inlets, host_ids_of
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.errors import NoModelError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import Prompt
from copilot_pipe.openwebui.context import RequestContext
from copilot_pipe.providers.attempt import Attempt, Destination, ModelRequest
from copilot_pipe.providers.client import ModelClient
from copilot_pipe.providers.dialects.table import dialect_of
from copilot_pipe.providers.overrides import OverrideStore
from copilot_pipe.providers.routes import Route
from copilot_pipe.providers.shaping import trace_origin
from copilot_pipe.providers.sources import CopilotAccount, Endpoint
from copilot_pipe.sdk.auto import AUTO_RENEWAL_SECONDS, auto_route
from copilot_pipe.sdk.copilot_api import copilot_destination, copilot_marks
from copilot_pipe.sdk.manager import RuntimeManager
from copilot_pipe.spend.meter import Meter


@dataclass(repr=False)
class ClientFactory:
    context: RequestContext
    meter: Meter
    runtimes: RuntimeManager
    _copilot: dict[str, Destination] = field(default_factory=dict)  # Both are keyed by route.
    _headers: dict[str, dict[str, str]] = field(default_factory=dict)
    _host_ids: list[str] = field(default_factory=list)  # Their filters also see summaries.

    def connect(self, route: Route) -> ModelClient:
        """Make a client for the route, with what has been learned of its model. It blocks."""
        context = self.context
        overrides = OverrideStore(context.settings.state_dir, route, context.request.user_id)
        context.reply.secrets.add([*route.source.secrets, route.auto_token])
        self._host_ids += host_ids_of(route)
        return ModelClient(
            context.http,
            route.changed(overrides.read()),
            self._locate,
            partial(self._finalise, Inlets(context, route, tuple(self._host_ids))),
            overrides,
            self.meter,
            context.reply.progress,
            context.settings.timeout,
        )

    async def _finalise(self, inlets: Inlets, request: ModelRequest) -> ModelRequest:
        await self._renew_auto(inlets.route, request.prompt)
        if request.kind == "agent" and self.context.request.is_api_call:
            request = await as_caller_asked(request, self.context.request, inlets.route)
        prompt = await self._filtered(inlets.route, inlets.host_ids, await inlets.applied(request))
        return request if prompt is request.prompt else request.rebuilt(prompt)

    async def _renew_auto(self, route: Route, prompt: Prompt) -> None:
        if not route.auto or time.monotonic() - route.auto.issued_at < AUTO_RENEWAL_SECONDS:
            return
        assert isinstance(route.source, CopilotAccount)
        async with self.runtimes.lease(self.context.settings) as runtime:
            fresh = await auto_route(runtime, route.source, prompt.messages)
        if fresh.model.id != route.model.id:
            raise NoModelError(Say.auto_moved_on, model=fresh.model.id)
        self.context.reply.secrets.add([fresh.auto_token])
        route.auto.token, route.auto.issued_at = fresh.auto_token, time.monotonic()

    async def _filtered(self, route: Route, host_ids: tuple[str, ...], prompt: Prompt) -> Prompt:
        host, request = self.context.host, self.context.request
        if not (filters := await host.filters.find(request, host_ids)):
            return prompt
        body = await in_thread(body_for_filters, prompt)
        body = await host.filters.apply(request, filters, "request", body)
        return await in_thread(filtered_prompt, prompt, body, route)

    async def _locate(self, attempt: Attempt) -> Destination:
        route, context = attempt.route, self.context
        if endpoint := route.endpoint:
            if route.identity not in self._headers:
                self._headers[route.identity] = await self._endpoint_headers(endpoint)
            url = dialect_of(route).inference_url(endpoint, route.model.id, route.wire)
            return Destination(url, self._headers[route.identity])
        if (key := trace_origin(route)) not in self._copilot:
            async with self.runtimes.lease(context.settings, context.reply.downloading) as runtime:
                self._copilot[key] = await copilot_destination(runtime, route)
        found = self._copilot[key]
        return replace(found, headers=found.headers | copilot_marks(attempt.request))

    async def _endpoint_headers(self, endpoint: Endpoint) -> dict[str, str]:
        templates = {name: value for name, value in endpoint.headers.items() if "{{" in value}
        connections, request = self.context.host.connections, self.context.request
        added = await connections.headers(
            request, str(endpoint.root), templates, endpoint.connection
        )
        if endpoint.is_at_users_address:  # A signed identity is for the admin's servers only.
            added = {name: value for name, value in added.items() if name in templates}
        return endpoint.headers | added

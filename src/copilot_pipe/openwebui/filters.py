"""The admin's filters. The host runs those of the chosen model once, before it calls the pipe."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from typing import Any, Literal

from copilot_pipe.core.errors import AccessError
from copilot_pipe.core.json_values import Json, as_object
from copilot_pipe.core.languages.english import Say
from copilot_pipe.openwebui.model_rows import chosen_rows
from copilot_pipe.openwebui.names import webui
from copilot_pipe.openwebui.queries import WebUIPart, host_query, host_user, uninterrupted
from copilot_pipe.openwebui.request import ChatRequest

# A filter may ask one of our models for its verdict, which must not start that filter again.
IS_FILTERING = ContextVar("is_filtering", default=False)
Hook = Literal["inlet", "request"]


class HostFilters:
    async def find(self, request: ChatRequest, host_ids: Sequence[str]) -> list[Any]:
        """List the global `request` filters, and those of the chat's model and of `host_ids`."""
        return []

    async def missed_inlets(self, request: ChatRequest, host_id: str) -> list[Any]:
        """List the `inlet` filters of that model that the host has not dealt with, in order."""
        return []

    async def apply(
        self, request: ChatRequest, filters: list[Any], hook: Hook, body: Json, host_id: str = ""
    ) -> Json:
        """The filters are told that the model is `host_id`, or else the chosen one."""
        return body


def listed_model(request: ChatRequest, model_id: object) -> Json:
    """The model as the host gives it to filters, with the defaults for all models applied."""
    return as_object(request.http.app.state.MODELS.get(model_id))


def listed_filters(described: Iterable[Json], key: str) -> list[str]:
    return [name for meta in described for name in meta.get(key) or ()]


async def may_be_filtered(request: ChatRequest) -> bool:
    if IS_FILTERING.get() or not request.http:
        return False
    return bool(await webui.get_filter_context(request.http).get_active_filters())


async def settings_behind(request: ChatRequest, host_ids: Sequence[str]) -> list[Json]:
    rows = [await webui.Models.get_model_by_id(host_id) for host_id in host_ids]
    listed = (as_object(listed_model(request, host_id).get("info")) for host_id in host_ids)
    stored = [row.meta.model_dump() for row in rows if row]
    return stored + [as_object(info.get("meta")) for info in listed]


async def active_filters(
    request: ChatRequest, hook: Hook, behind: list[Json], others: Sequence[Json] = ()
) -> list[Any]:
    # The page has no switch for a filter of the model behind an entry, so its default holds.
    switched_on = listed_filters(behind, "defaultFilterIds")
    switched_on += request.metadata.get("filter_ids") or ()
    model = {"info": {"meta": {"filterIds": listed_filters([*others, *behind], "filterIds")}}}
    found = await webui.get_filter_functions(request.http, model, switched_on)
    return [one for one in found if hasattr(request.http.app.state.FUNCTIONS[one.id], hook)]


class WebUIFilters(WebUIPart, HostFilters):
    @host_query
    async def find(self, request: ChatRequest, host_ids: Sequence[str]) -> list[Any]:
        if not await may_be_filtered(request):
            return []
        described = [row.meta.model_dump() for row in await chosen_rows(request)]
        described += [request.model_metadata] if request.is_for_chosen_model else []
        behind = await settings_behind(request, host_ids)
        return await active_filters(request, "request", behind, described)

    @host_query
    async def missed_inlets(self, request: ChatRequest, host_id: str) -> list[Any]:
        if not await may_be_filtered(request):
            return []
        # The host has run each of these, unless its switch on the page is off.
        chosen = listed_model(request, request.metadata.get("model_id") or request.body["model"])
        active = await webui.get_filter_context(request.http).get_active_filters()
        dealt_with = webui.get_model_filter_ids(chosen, active)
        found = await active_filters(request, "inlet", await settings_behind(request, [host_id]))
        return [one for one in found if one.id not in dealt_with]

    @uninterrupted
    async def apply(
        self, request: ChatRequest, filters: list[Any], hook: Hook, body: Json, host_id: str = ""
    ) -> Json:
        http, metadata, user = request.http, request.metadata, host_user(request)
        behind = host_id and (listed_model(request, host_id) or {"id": host_id})
        arguments = {
            "__event_emitter__": request.emit,
            "__event_call__": request.call,
            "__user__": user.model_dump(exclude={"valves"}),
            "__metadata__": metadata,
            "__oauth_token__": await webui.get_system_oauth_token(http, user),
            "__request__": http,
            "__model__": behind or as_object(metadata.get("model")),
            "__chat_id__": metadata.get("chat_id"),
            "__message_id__": metadata.get("message_id"),
        }
        body = body | {"model": host_id or metadata.get("model_id") or request.body["model"]}
        body["metadata"] = metadata
        IS_FILTERING.set(True)  # This task is the only one that sees it.
        try:
            result, _ = await webui.process_filter_functions(
                http, webui.get_filter_context(http), filters, hook, body, arguments
            )
        except Exception as error:  # Raising is how a filter refuses a request.
            raise AccessError(Say.filter_refused, detail=error) from None
        return as_object(result)

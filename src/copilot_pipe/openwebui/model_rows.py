"""The host's stored models: their parameters, their names, and who may use them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from copilot_pipe.config.overrides import ParameterLayer, valve_named
from copilot_pipe.core.errors import AccessError
from copilot_pipe.core.json_values import Json, as_object, as_text
from copilot_pipe.core.languages.english import Say
from copilot_pipe.openwebui.names import webui
from copilot_pipe.openwebui.queries import WebUIPart, host_query, host_user, run_statement
from copilot_pipe.openwebui.request import ChatRequest


@dataclass(frozen=True)
class StoredModels:
    bases: set[str]  # Workspace models are built on these ids of ours.
    names: dict[str, str]  # The host shows these, by our id, in place of the names that we list.
    disabled: set[str]  # The ids are full ones, of any source.


@dataclass(frozen=True)
class TeamModel:
    id: str
    name: str
    description: str
    prompt: str
    tags: set[str]  # Tags are in lower case.
    is_hidden: bool = False  # The user may not read its prompt.


class HostModels:
    async def parameter_layers(self, request: ChatRequest) -> list[ParameterLayer]:
        """List the base model's and then the workspace model's parameters, if they set valves."""
        return []

    async def stored_layers(self, request: ChatRequest) -> list[ParameterLayer]:
        """List them as they are stored now, whatever the request shows of them."""
        return []

    async def all_parameter_layers(self) -> list[list[ParameterLayer]]:
        """List those layers for each of our active models that sets a valve itself."""
        return []

    async def hides_prompt(self, request: ChatRequest) -> bool:
        """Whether the chat's model has a system prompt that this user may use but not read."""
        return False

    async def require_access(self, request: ChatRequest, model_id: str) -> None:
        """Raise unless the host lets this user run the model."""

    async def with_settings_of(
        self, request: ChatRequest, model_id: str
    ) -> tuple[ChatRequest, Json]:
        """The request with that model's parameters and system prompt, and the model's metadata."""
        return request, {}

    async def stored(self) -> StoredModels:
        return StoredModels(set(), {}, set())

    async def rename(self, model_id: str, name: str) -> None:
        """Change the name that the host shows for one of our models."""

    async def usable_presets(
        self, request: ChatRequest, is_wanted: Callable[[TeamModel], bool]
    ) -> list[TeamModel]:
        """The wanted workspace models that this user may use, with their templates filled in."""
        return []


def row_parameters(row: Any) -> Json:
    parameters: Json = row.params.model_dump()
    return parameters | (parameters.pop("custom_params", None) or {})


def sent_parameters(row: Any) -> Json:
    """The row's parameters as the host puts them into a request."""
    parameters: Json = webui.apply_model_params_to_body_openai(row.params.model_dump(), {})
    return parameters


async def chosen_rows(request: ChatRequest) -> list[Any]:
    """The rows of the chat's workspace model and of its base, where they exist."""
    chosen = request.metadata.get("model_id") or as_object(request.metadata.get("model")).get("id")
    ids = dict.fromkeys(
        filter(None, (request.metadata.get("selected_model_id"), chosen, request.body["model"]))
    )
    rows = [await webui.Models.get_model_by_id(model_id) for model_id in ids]
    return [row for row in rows if row and request.body["model"] in (row.id, row.base_model_id)]


async def has_model_grant(request: ChatRequest, row: Any, permission: str) -> bool:
    if request.is_admin or row.user_id == request.user_id:
        return True
    grant = {"resource_type": "model", "resource_id": row.id, "permission": permission}
    return bool(await webui.AccessGrants.has_access(user_id=request.user_id, **grant))


async def is_admins_work(row: Any) -> bool:
    """Whether an admin owns the model and saved it last. Its editors need not be admins."""
    version = await webui.ModelHistories.get_history_by_id(row.id, row.version_id)
    ids = {row.user_id, version.user_id if version else row.user_id}
    users = [await webui.Users.get_user_by_id(user_id) for user_id in ids]
    return all(user and user.role == "admin" for user in users)


class WebUIModels(WebUIPart, HostModels):
    async def parameter_layers(self, request: ChatRequest) -> list[ParameterLayer]:
        # The host copies the chosen model's parameters into the body, so most chats need no query.
        is_base = request.metadata.get("model_id") == request.body.get("model")
        if is_base and not any(map(valve_named, request.body)):
            return []
        return await self.stored_layers(request)

    @host_query
    async def stored_layers(self, request: ChatRequest) -> list[ParameterLayer]:
        layers = []
        for row in reversed(await chosen_rows(request)):
            if any(map(valve_named, parameters := sent_parameters(row))):
                is_open = self.env.BYPASS_MODEL_ACCESS_CONTROL
                may_use = is_open or await has_model_grant(request, row, "read")
                layers.append(
                    ParameterLayer(parameters, row.name, may_use and await is_admins_work(row))
                )
        return layers

    @host_query
    async def all_parameter_layers(self) -> list[list[ParameterLayer]]:
        ours, stored = f"{self.function_id}.", await webui.Models.get_all_models()
        rows = [r for r in stored if r.is_active and (r.base_model_id or r.id).startswith(ours)]
        layers = {
            row.id: ParameterLayer(parameters, row.name, await is_admins_work(row))
            for row in rows
            if any(map(valve_named, parameters := sent_parameters(row)))
        }
        return [
            [layers[one] for one in (row.base_model_id, row.id) if one in layers]
            for row in rows
            if row.id in layers
        ]

    @host_query
    async def hides_prompt(self, request: ChatRequest) -> bool:
        for row in () if request.is_admin else await chosen_rows(request):
            if row_parameters(row).get("system") and not await has_model_grant(
                request, row, "write"
            ):
                return True
        return False

    @host_query
    async def require_access(self, request: ChatRequest, model_id: str) -> None:
        from fastapi import HTTPException

        row = await webui.Models.get_model_by_id(model_id)
        refusal = AccessError(Say.no_model_access, model=model_id)
        try:
            await webui.check_model_access(
                host_user(request), row, self.env.BYPASS_MODEL_ACCESS_CONTROL
            )
        except HTTPException:
            raise refusal from None
        if row and not row.is_active:
            raise refusal

    @host_query
    async def with_settings_of(
        self, request: ChatRequest, model_id: str
    ) -> tuple[ChatRequest, Json]:
        if not (row := await webui.Models.get_model_by_id(model_id)):
            return request, {}
        parameters, user = row.params.model_dump(), host_user(request)
        system = parameters.pop("system", None)
        body = webui.payload.apply_model_params_to_body_openai(parameters, {}) | request.body
        body["messages"] = [dict(message) for message in request.messages]
        body = await webui.payload.apply_system_prompt_to_body(system, body, request.metadata, user)
        return replace(request, body=body), row.meta.model_dump()

    @host_query
    async def stored(self) -> StoredModels:
        ours, rows = f"{self.function_id}.", await webui.Models.get_all_models()
        base_ids = (row.base_model_id or "" for row in rows)
        bases = {base.removeprefix(ours) for base in base_ids if base.startswith(ours)}
        names = {row.id.removeprefix(ours): row.name for row in rows if row.id.startswith(ours)}
        return StoredModels(bases, names, {row.id for row in rows if not row.is_active})

    @host_query
    async def rename(self, model_id: str, name: str) -> None:
        from sqlalchemy import update

        # https://github.com/open-webui/open-webui/issues/11293
        row = update(webui.Model).where(webui.Model.id == f"{self.function_id}.{model_id}")
        await run_statement(row.values(name=name))

    @host_query
    async def usable_presets(
        self, request: ChatRequest, is_wanted: Callable[[TeamModel], bool]
    ) -> list[TeamModel]:
        usable = []
        for row in await webui.Models.get_all_models():
            meta, prompt = row.meta.model_dump(), as_text(row_parameters(row).get("system"))
            tags = {str(as_object(t).get("name", t)).casefold() for t in meta.get("tags") or ()}
            model = TeamModel(row.id, row.name, as_text(meta.get("description")), prompt, tags)
            if not (row.base_model_id and row.is_active and is_wanted(model)):
                continue
            if self.env.BYPASS_MODEL_ACCESS_CONTROL or await has_model_grant(request, row, "read"):
                prompt = await webui.resolve_system_prompt(
                    prompt, request.metadata, host_user(request)
                )
                is_hidden = not await has_model_grant(request, row, "write")
                usable.append(replace(model, prompt=prompt, is_hidden=is_hidden))
        return usable

"""The host's stored models: their parameters, their names, and who may use them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from copilot_pipe.config.settings import Settings, WorkspaceModel
from copilot_pipe.config.valves import AdminValves, PersonalValves
from copilot_pipe.core.errors import PipeError
from copilot_pipe.core.json_values import Json, as_object, as_text
from copilot_pipe.core.languages.english import Say
from copilot_pipe.openwebui.host import (
    host_data_dir,
    host_env,
    host_function_id,
    host_query,
    host_user,
)
from copilot_pipe.openwebui.request import ChatRequest
from copilot_pipe.providers.parameters import is_gate_parameter


def row_parameters(row: Any) -> Json:
    parameters: Json = row.params.model_dump()
    return parameters | (parameters.pop("custom_params", None) or {})


async def chosen_rows(request: ChatRequest) -> list[Any]:
    """The rows of the chat's workspace model and of its base, where they exist."""
    from open_webui.models.models import Models

    chosen = request.metadata.get("model_id") or as_object(request.metadata.get("model")).get("id")
    ids = dict.fromkeys(
        filter(None, (request.metadata.get("selected_model_id"), chosen, request.body["model"]))
    )
    rows = [await Models.get_model_by_id(model_id) for model_id in ids]
    return [row for row in rows if row and request.body["model"] in (row.id, row.base_model_id)]


@host_query
async def host_workspace_model(request: ChatRequest) -> WorkspaceModel | None:
    """The stored row. The request's own parameters are no evidence: any user can set them."""
    from open_webui.models.users import Users

    for row in await chosen_rows(request):
        owner = await Users.get_user_by_id(row.user_id)
        return WorkspaceModel(row_parameters(row), bool(owner and owner.role == "admin"))
    return None


async def load_settings(admin: AdminValves, request: ChatRequest) -> Settings:
    # The host copies a workspace model's parameters into the body, so most chats need no query.
    is_overridden = host_env() and any(map(is_gate_parameter, request.body))
    model = await host_workspace_model(request) if is_overridden else None
    return Settings(admin, host_data_dir(), request.user.get("valves") or PersonalValves(), model)


@host_query
async def host_hides_prompt(request: ChatRequest) -> bool:
    """Whether the chat's model has a system prompt that this user may use but not read."""
    if not host_env() or request.is_admin:
        return False
    from open_webui.models.access_grants import AccessGrants

    for row in await chosen_rows(request):
        if row.user_id != request.user_id and row_parameters(row).get("system"):
            grant = {"resource_type": "model", "resource_id": row.id, "permission": "write"}
            if not await AccessGrants.has_access(user_id=request.user_id, **grant):
                return True
    return False


@host_query
async def host_usable_row(request: ChatRequest, model_id: str) -> Any:
    """A model's row, or None if it has none. Raises unless the host lets this user run it."""
    from fastapi import HTTPException
    from open_webui.models.models import Models
    from open_webui.utils.access_control import check_model_access

    row = await Models.get_model_by_id(model_id)
    try:
        await check_model_access(host_user(request), row, host_env().BYPASS_MODEL_ACCESS_CONTROL)
    except HTTPException:
        raise PipeError(Say.no_model_access, model=model_id).with_status(403) from None
    if row and not row.is_active:
        raise PipeError(Say.no_model_access, model=model_id).with_status(403)
    return row


@dataclass(frozen=True)
class StoredModels:
    bases: set[str]  # our ids that workspace models are built on
    names: dict[str, str]  # by our id; the host shows these instead of the names that we list
    disabled: set[str]  # full ids, of any source


@host_query
async def host_stored_models() -> StoredModels:
    if not host_env():
        return StoredModels(set(), {}, set())
    from open_webui.models.models import Models

    ours, rows = f"{host_function_id()}.", await Models.get_all_models()
    bases = (row.base_model_id or "" for row in rows)
    return StoredModels(
        {base.removeprefix(ours) for base in bases if base.startswith(ours)},
        {row.id.removeprefix(ours): row.name for row in rows if row.id.startswith(ours)},
        {row.id for row in rows if not row.is_active},
    )


@host_query
async def host_rename_model(model_id: str, name: str) -> None:
    from open_webui.internal.db import get_async_db
    from open_webui.models.models import Model as ModelRow
    from sqlalchemy import update

    async with get_async_db() as database:
        row = update(ModelRow).where(ModelRow.id == f"{host_function_id()}.{model_id}")
        await database.execute(row.values(name=name))
        await database.commit()


@dataclass(frozen=True)
class TeamModel:
    id: str
    name: str
    description: str
    prompt: str
    tags: set[str]  # in lower case
    is_hidden: bool = False  # the user may not read its prompt


@host_query
async def host_usable_presets(
    request: ChatRequest, is_wanted: Callable[[TeamModel], bool]
) -> list[TeamModel]:
    """The wanted workspace models that this user may use, with their templates filled in."""
    from open_webui.models.access_grants import AccessGrants
    from open_webui.models.models import Models
    from open_webui.utils.payload import resolve_system_prompt

    usable, sees_all = [], request.is_admin or host_env().BYPASS_MODEL_ACCESS_CONTROL
    for row in await Models.get_all_models():
        meta = row.meta.model_dump()
        tags = {str(as_object(tag).get("name", tag)).casefold() for tag in meta.get("tags") or ()}
        model = TeamModel(
            row.id,
            row.name,
            as_text(meta.get("description")),
            as_text(row_parameters(row).get("system")),
            tags,
        )
        if row.base_model_id and row.is_active and is_wanted(model):
            grant = {"user_id": request.user_id, "resource_type": "model", "resource_id": row.id}
            if (
                sees_all
                or row.user_id == request.user_id
                or await AccessGrants.has_access(permission="read", **grant)
            ):
                may_read = (
                    request.is_admin
                    or row.user_id == request.user_id
                    or await AccessGrants.has_access(permission="write", **grant)
                )
                prompt = await resolve_system_prompt(
                    model.prompt, request.metadata, host_user(request)
                )
                usable.append(replace(model, prompt=prompt, is_hidden=not may_read))
    return usable

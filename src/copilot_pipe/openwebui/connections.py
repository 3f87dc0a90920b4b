"""The host's own connections, as endpoints, and the headers that it would send."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Literal

from copilot_pipe.config.endpoint_entries import EndpointEntry
from copilot_pipe.core.errors import PipeError, log
from copilot_pipe.core.json_values import Json, as_object
from copilot_pipe.openwebui.host import host_env, host_query, host_user
from copilot_pipe.openwebui.request import ChatRequest
from copilot_pipe.providers.credentials import build_endpoint
from copilot_pipe.providers.sources import Endpoint, HostConnection


def connection_endpoint(connection: HostConnection, url: str, key: str, config: Json) -> Endpoint:
    is_azure = config.get("azure") or config.get("provider") == "azure"
    is_dated = is_azure and "/openai/v1" not in url
    entry = EndpointEntry(
        type="azure" if is_azure else "openai",
        wire_api="responses" if config.get("api_type") == "responses" else "",
        base_url=url,
        api_key=key if config.get("auth_type") in (None, "bearer") else "",
        azure_api_version=config.get("api_version", "2023-03-15-preview") if is_dated else "",
    )
    endpoint = build_endpoint(entry)
    if endpoint.root.host == "api.anthropic.com":  # its list is read in its own format only
        endpoint = build_endpoint(entry.model_copy(update={"type": "anthropic"}))
    custom = {name.lower(): str(value) for name, value in as_object(config.get("headers")).items()}
    return replace(
        endpoint,
        wire="ollama" if connection.kind == "ollama" else endpoint.wire,
        headers=endpoint.headers | custom,
        models=tuple(config.get("model_ids") or ()),
        connection=connection,
    )


@host_query
async def host_endpoints() -> list[Endpoint]:
    """The enabled connections, in the order in which the host prefers them."""
    if not host_env():
        return []
    from open_webui.routers import ollama, openai

    found: list[tuple[Literal["openai", "ollama"], int, str, str, Json]] = []
    enabled, urls, keys, configs = await openai.get_openai_runtime_config()
    for index, url in enumerate(urls if enabled else ()):
        config = configs.get(str(index), configs.get(url, {}))
        found.append(("openai", index, url, keys[index] if index < len(keys) else "", config))
    enabled, urls, configs = await ollama.get_ollama_runtime_config()
    for index, url in enumerate(urls if enabled else ()):
        config = ollama.resolve_api_config(configs, index, url)
        found.append(("ollama", index, url, config.get("key") or "", config))
    endpoints = []
    for kind, index, url, key, config in found:
        prefix = f"{config['prefix_id']}." if config.get("prefix_id") else ""
        try:
            if config.get("enable", True):
                endpoints.append(
                    connection_endpoint(HostConnection(kind, index, prefix), url, key, config)
                )
        except PipeError as failure:
            log.warning("The host's %s connection %d cannot be used: %s", kind, index + 1, failure)
    return endpoints


@host_query
async def host_headers(request: ChatRequest, endpoint: Endpoint) -> dict[str, str]:
    """The endpoint's headers with templates filled in, and whatever the host forwards."""
    if not host_env() or not request.http:
        return endpoint.headers
    from open_webui.routers import openai

    templates = {name: value for name, value in endpoint.headers.items() if "{{" in value}
    url, key, config = str(endpoint.root), "", {"auth_type": "none", "headers": templates}
    if endpoint.connection and endpoint.connection.kind == "openai":
        url, key, config = await openai.get_openai_connection(endpoint.connection.index)
    made, cookies = await openai.get_headers_and_cookies(
        request.http, url, key, config, request.metadata, user=host_user(request)
    )
    headers = {name.lower(): value for name, value in made.items()}
    if endpoint.is_at_users_address:  # a signed identity is for the admin's servers only
        headers = {name: value for name, value in headers.items() if name in templates}
    if cookies and config.get("forward_cookies"):
        headers["cookie"] = "; ".join(f"{name}={value}" for name, value in cookies.items())
    return endpoint.headers | headers


@host_query
async def with_row_settings(request: ChatRequest, row: Any) -> ChatRequest:
    """The request with the parameters and system prompt that a host model has in the host."""
    from open_webui.utils.payload import (
        apply_model_params_to_body_openai,
        apply_system_prompt_to_body,
    )

    parameters = row.params.model_dump()
    system = parameters.pop("system", None)
    body = apply_model_params_to_body_openai(parameters, {}) | request.body
    body["messages"] = [dict(message) for message in request.messages]
    body = await apply_system_prompt_to_body(system, body, request.metadata, host_user(request))
    return replace(request, body=body)

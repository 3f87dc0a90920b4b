"""Choosing between the admin's and the user's credential. The two are never mixed."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from copilot_pipe.config.endpoint_entries import EndpointEntry, HostConnection
from copilot_pipe.config.parsing import (
    read_base_url,
    read_choice,
    read_pairs,
    read_plain_list,
    read_secret,
    read_switch,
    read_windows,
    tidy,
)
from copilot_pipe.config.settings import Settings
from copilot_pipe.core.errors import NoModelError, PipeError, SignInNeededError, log
from copilot_pipe.core.json_values import as_object
from copilot_pipe.core.languages.english import Say
from copilot_pipe.providers.dialects.base import Dialect
from copilot_pipe.providers.dialects.table import DIALECTS
from copilot_pipe.providers.sources import CopilotAccount, Endpoint, Payer


def own_account(settings: Settings) -> CopilotAccount | None:
    """The user's sign-in, or else the token in their valves."""
    if sign_in := settings.sign_in:
        if not sign_in.access_token:
            raise SignInNeededError(Say.sign_in_ended)
        return CopilotAccount(sign_in.access_token, Payer.USER, sign_in.login)
    token = read_secret("GH_TOKEN", settings.user.GH_TOKEN)
    return CopilotAccount(token, Payer.USER) if token else None


def copilot_account(settings: Settings) -> CopilotAccount | None:
    if own := own_account(settings):
        return own
    token = read_secret("GH_TOKEN", settings.admin.GH_TOKEN)
    return CopilotAccount(token, Payer.ADMIN) if token else None


def build_endpoint(entry: EndpointEntry, payer: Payer = Payer.ADMIN) -> Endpoint:
    label = entry.label
    dialect = DIALECTS[kind := read_choice(label("type"), entry.type, tuple(DIALECTS))]
    route = read_choice(label("wire_api"), entry.wire_api, ("completions", "responses"))
    root = dialect.root(read_base_url(label("base_url"), entry.base_url))
    if token := read_secret(label("bearer_token"), entry.bearer_token):
        headers = Dialect().key_header(token)
    else:
        key = read_secret(label("api_key"), entry.api_key)
        headers = dialect.key_header(key) if key else {}
    for name, value in read_pairs(label("headers"), entry.headers or {}).items():
        if payer is Payer.ADMIN or name.lower() != "host":  # Host could lead to another server.
            headers[name.lower()] = value
    models = read_plain_list(label("models"), entry.models)
    return Endpoint(
        name=entry.name,
        dialect=kind,
        wire=dialect.wire("responses" if route == "responses" else "completions"),
        root=root,
        headers=headers,
        payer=payer,
        models=() if models == ("*",) else models,
        windows=read_windows(label("context_window"), entry.context_window),
        azure_api_version=tidy(entry.azure_api_version) or root.query.get("api-version", ""),
        compaction=read_switch(label("infinite_session"), entry.infinite_session),
    )


def main_endpoint(settings: Settings) -> Endpoint | None:
    """The user's own endpoint, the admin's with the user's key, or the admin's untouched.

    A user's own reaches no address until `PayerCheck` has judged it.
    """
    shared = EndpointEntry.from_valves(settings.admin)
    own = EndpointEntry.from_valves(settings.user)
    dialect = {"type": own.type or shared.type, "wire_api": own.wire_api or shared.wire_api}
    own = own.model_copy(update=dialect)
    if own.base_url and not is_same_address(own, shared):
        if not settings.admin.ALLOW_USER_ENDPOINTS:
            raise NoModelError(Say.user_endpoints_off)
        return replace(build_endpoint(own, Payer.USER), is_at_users_address=True, addresses=())
    if not shared.base_url:
        return None
    return with_own_key(shared, own) if own.has_key else build_endpoint(shared)


def is_same_address(own: EndpointEntry, shared: EndpointEntry) -> bool:
    def address(entry: EndpointEntry) -> str:
        root = read_base_url("BYOK_BASE_URL", entry.base_url).with_query(None)
        return str(root).rstrip("/").removesuffix("/v1")

    return bool(shared.base_url) and address(own) == address(shared)


def with_own_key(shared: EndpointEntry, own: EndpointEntry) -> Endpoint:
    admins = build_endpoint(shared)
    inherited = {
        # The admin's address may carry the admin's key in its query.
        "base_url": str(read_base_url("BYOK_BASE_URL", shared.base_url).with_query(None)),
        "context_window": own.context_window or shared.context_window,
        "azure_api_version": own.azure_api_version or admins.azure_api_version,
    }
    endpoint = build_endpoint(own.model_copy(update=inherited), Payer.USER)
    if admins.models and not shared.has_key:  # A server that needs no key takes any.
        allowed = tuple(model for model in endpoint.models if model in admins.models)
        return replace(endpoint, models=allowed or admins.models)
    return endpoint


def find_endpoint(settings: Settings, name: str) -> Endpoint | None:
    if not name:
        return main_endpoint(settings)
    entries = settings.named_entries
    entry = entries.get(name) or entries.get("BYOK_ENDPOINTS")
    if isinstance(entry, PipeError):
        raise entry
    return build_endpoint(entry) if entry else None


def connection_endpoint(connection: HostConnection) -> Endpoint:
    url, key, config = connection.url, connection.key, connection.options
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
    # Its model list can be read only in its own format.
    if endpoint.root.host == "api.anthropic.com":
        endpoint = build_endpoint(entry.model_copy(update={"type": "anthropic"}))
    custom = {name.lower(): str(value) for name, value in as_object(config.get("headers")).items()}
    return replace(
        endpoint,
        wire="ollama" if connection.kind == "ollama" else endpoint.wire,
        headers=endpoint.headers | custom,
        models=tuple(config.get("model_ids") or ()),
        connection=connection,
    )


def host_endpoints(connections: Iterable[HostConnection]) -> list[Endpoint]:
    endpoints = []
    for connection in connections:
        try:
            endpoints.append(connection_endpoint(connection))
        except PipeError as failure:
            place = f"{connection.kind} connection {connection.index + 1}"
            log.warning("The host's %s cannot be used: %s", place, failure)
    return endpoints

"""Listing: asking Copilot or an endpoint which models it has."""

from __future__ import annotations

import asyncio
import json
import time
from typing import Any

import aiohttp
from yarl import URL

from .endpoints import Endpoint
from .errors import PipeError
from .gateway import ALIAS_PREFIX, network_error, read_at_most
from .reply import redact
from .request import Json
from .route import Model
from .sessions import SessionPool
from .typed_input import SMALLEST_WINDOW
from .wire import refusal_error

LISTING_SECONDS = 15
MAX_LISTING_BYTES = 32_000_000
MAX_LISTED_MODELS = 10_000
WINDOW_KEYS = (
    *("max_input_tokens", "max_model_len", "n_ctx", "loaded_context_length", "context_length"),
    *("context_window", "max_context_length", "context_size", "inputTokenLimit"),
)


async def fetch_entries(
    http: aiohttp.ClientSession, url: URL | str, headers: dict[str, str], source: str
) -> list[Json]:
    try:
        async with (
            asyncio.timeout(LISTING_SECONDS),
            http.get(url, headers=headers, allow_redirects=False) as response,
        ):
            text = (await read_at_most(response, MAX_LISTING_BYTES)).decode(errors="replace")
    except (aiohttp.ClientError, TimeoutError) as error:
        raise network_error(source, error) from None
    if response.status != 200:
        secrets = [value.removeprefix("Bearer ") for value in headers.values()]
        secrets += URL(url).query.values()
        raise refusal_error(source, response.status, redact(text, secrets))
    try:
        found = json.loads(text)
    except json.JSONDecodeError:
        found = None
    entries = found.get("data", found.get("models")) if isinstance(found, dict) else found
    if not isinstance(entries, list) or len(entries) > MAX_LISTED_MODELS:
        raise PipeError("bad_listing", source=source, limit=MAX_LISTED_MODELS)
    return [entry if isinstance(entry, dict) else {"id": entry} for entry in entries]


def listed_window(entry: Json) -> int | None:
    holders = [entry, *(value for value in entry.values() if isinstance(value, dict))]
    sizes = (str(holder.get(key)) for key in WINDOW_KEYS for holder in holders)
    return next((int(s) for s in sizes if s.isdecimal() and int(s) >= SMALLEST_WINDOW), None)


async def list_endpoint(http: aiohttp.ClientSession, endpoint: Endpoint) -> dict[str, Model]:
    url, headers = endpoint.url("models"), endpoint.headers
    if endpoint.dialect == "azure":  # it lists base models, but requests go to deployments
        raise PipeError("azure_needs_models", source=endpoint.label)
    if endpoint.dialect == "anthropic":
        url, headers = url.update_query(limit=1000), {"anthropic-version": "2023-06-01", **headers}
    models = {}
    for entry in await fetch_entries(http, url, headers, endpoint.label):
        if model_id := str(entry.get("id") or entry.get("name") or ""):
            models[model_id] = Model(model_id, str(entry.get("name") or ""), listed_window(entry))
    return models


def official_model(entry: Json, runtime_ids: set[str]) -> Model | None:
    capabilities, billing = entry.get("capabilities") or {}, entry.get("billing") or {}
    supports, limits = capabilities.get("supports") or {}, capabilities.get("limits") or {}
    if (
        entry.get("model_picker_enabled") is False
        or capabilities.get("type", "chat") != "chat"
        or (entry.get("policy") or {}).get("state") == "disabled"
    ):
        return None
    return Model(
        id=entry["id"],
        name=entry.get("name") or "",
        window=limits.get("max_prompt_tokens") or limits.get("max_context_window_tokens"),
        multiplier=billing.get("multiplier"),
        token_prices=billing.get("token_prices") or {},
        efforts=tuple(supports.get("reasoning_effort") or ()),
        sees_images=bool(supports.get("vision")),
        runtime_id=entry["id"] if entry["id"] in runtime_ids else ALIAS_PREFIX + entry["id"],
    )


async def list_copilot(pool: SessionPool, token: str) -> dict[str, Model] | None:
    """None when the list has changed under the runtime, which keeps its first copy for good."""
    from copilot.generated.rpc import ModelsListRequest

    gateway, asked_at = pool.runtime.gateway, time.monotonic()
    try:
        request = ModelsListRequest.from_dict({"gitHubToken": token})
        known: Any = await pool.runtime.client.rpc.models.list(request, timeout=LISTING_SECONDS * 2)
        listing = gateway.listings[token]
    except Exception as error:
        raise PipeError("copilot_listing", detail=redact(str(error), [token])) from None
    if listing.fetched_at < asked_at:
        fresh = await fetch_entries(gateway.http, listing.url, listing.headers, "GitHub Copilot")
        if fresh != listing.models:
            pool.runtime.is_stale = True
            return None
    runtime_ids = {model.id for model in known.models}
    models = (official_model(entry, runtime_ids) for entry in listing.models)
    return {model.id: model for model in models if model}

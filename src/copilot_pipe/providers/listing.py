"""Asking an endpoint which models it has, and what they can do."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Sequence
from typing import Any

import aiohttp
from yarl import URL

from copilot_pipe.config.amounts import Prices
from copilot_pipe.config.parsing import SMALLEST_WINDOW
from copilot_pipe.core.concurrency import in_thread, in_thread_if_large
from copilot_pipe.core.downloads import read_at_most
from copilot_pipe.core.errors import NoSuchRouteError
from copilot_pipe.core.json_values import (
    Json,
    as_amount,
    as_count,
    as_object,
    as_objects,
    as_text,
    parse_json,
    well_formed,
)
from copilot_pipe.core.languages.english import Say
from copilot_pipe.providers.addresses import address_guard
from copilot_pipe.providers.http import network_error, read_refusal
from copilot_pipe.providers.profiles import ProfileChanges
from copilot_pipe.providers.routes import Model
from copilot_pipe.providers.sources import Endpoint, header_secrets
from copilot_pipe.providers.wires.table import WIRES

LISTING_SECONDS = 15
MAX_LISTING_BYTES = 32_000_000
MAX_LISTED_MODELS = 10_000
MAX_ID_LENGTH = 500
WINDOW_KEYS = (
    *("max_input_tokens", "max_model_len", "n_ctx", "loaded_context_length", "context_length"),
    *("context_window", "max_context_length", "context_size", "inputTokenLimit"),
)
OUTPUT_KEYS = ("max_output_tokens", "max_completion_tokens", "outputTokenLimit")
OPENROUTER_PRICES = ("prompt", "completion", "input_cache_read", "input_cache_write")
LITELLM_PRICES = (
    *("input_cost_per_token", "output_cost_per_token"),
    *("cache_read_input_token_cost", "cache_creation_input_token_cost"),
)
NOT_FOR_CHAT = re.compile(
    r"embed(?!ded)|rerank|whisper|dall-e|moderation|transcri|realtime|speech\b|(^|[-/_])tts|^sora|"
    r"(^|/)(gpt-image|chatgpt-image|imagen|veo-|bge-)|^(davinci|babbage)-\d",
    re.I,
)
Models = dict[str, Model]


async def fetch_json(
    http: aiohttp.ClientSession, url: URL, headers: dict[str, str], source: str, **options: Any
) -> Any:
    method = "POST" if options.get("json") else "GET"
    try:
        async with (
            asyncio.timeout(LISTING_SECONDS),
            http.request(
                method, url, headers=headers, allow_redirects=False, **options
            ) as response,
        ):
            if response.status != 200:
                secrets = header_secrets(headers) + list(url.query.values())
                raise (await read_refusal(response, secrets)).error(source)
            content = await read_at_most(response, MAX_LISTING_BYTES)
    except (aiohttp.ClientError, TimeoutError) as error:
        raise network_error(source, error) from None
    return await in_thread_if_large(len(content), lambda: parse_json(content))


def listed_entries(found: object, source: str) -> list[Json]:
    entries = found.get("data", found.get("models")) if isinstance(found, dict) else found
    if not isinstance(entries, list) or len(entries) > MAX_LISTED_MODELS:
        raise NoSuchRouteError(Say.bad_listing, source, limit=MAX_LISTED_MODELS)
    return [entry if isinstance(entry, dict) else {"id": entry} for entry in entries]


def listed_size(entry: Json, keys: tuple[str, ...]) -> int | None:
    holders = [entry, *as_objects(list(entry.values()))]
    sizes = (as_count(holder.get(key)) for key in keys for holder in holders)
    return next((size for size in sizes if size >= SMALLEST_WINDOW), None)


def listed_abilities(entry: Json, output_keys: tuple[str, ...]) -> ProfileChanges:
    """Read the fields of Anthropic, OpenRouter, Mistral and LiteLLM, where the entry has them."""

    def supports(*names: str) -> bool | None:
        given = {
            **as_object(entry.get("model_info")),
            **entry,
            **as_object(entry.get("capabilities")),
        }
        marks = (as_object(given.get(n)).get("supported", given.get(n)) for n in names)
        return next((mark for mark in marks if isinstance(mark, bool)), None)

    def offers(listed: object, name: str, otherwise: bool | None) -> bool | None:
        return name in listed if isinstance(listed, list) else otherwise

    inputs = as_object(entry.get("architecture")).get("input_modalities")
    thinking = as_object(
        as_object(as_object(entry.get("capabilities")).get("thinking")).get("types")
    )
    sees = supports("vision", "image_input", "supports_vision")
    calls = supports("function_calling", "supports_function_calling")
    findings = {
        "adaptive_thinking": bool(as_object(thinking.get("adaptive")).get("supported")) or None,
        "window": listed_size(entry, WINDOW_KEYS),
        "output_limit": listed_size(entry, output_keys),
        "sees_images": offers(inputs, "image", otherwise=sees),
        "calls_tools": offers(entry.get("supported_parameters"), "tools", otherwise=calls),
    }
    return ProfileChanges.model_validate({k: v for k, v in findings.items() if v is not None})


def scaled_prices(holder: Json, keys: Sequence[str], factor: float) -> Prices | None:
    """From the keys of the prices for input, output, cached input and writing to the cache."""
    amounts = zip(Prices.model_fields, (as_amount(holder.get(key)) for key in keys), strict=True)
    known = {name: round(amount * factor, 9) for name, amount in amounts if amount is not None}
    return Prices(**known) if {"input", "output"} <= known.keys() else None


def listed_prices(entry: Json) -> Prices | None:
    openrouter = scaled_prices(as_object(entry.get("pricing")), OPENROUTER_PRICES, 1e6)
    return openrouter or scaled_prices(
        as_object(entry.get("model_info")) | entry, LITELLM_PRICES, 1e6
    )


def is_for_chat(entry: Json, model_id: str) -> bool:
    if mode := as_text(entry.get("mode") or as_object(entry.get("model_info")).get("mode")):
        return mode in ("chat", "responses")
    outputs = as_object(entry.get("architecture")).get("output_modalities")
    return (
        (not isinstance(outputs, list) or "text" in outputs)
        and as_object(entry.get("capabilities")).get("completion_chat") is not False
        and entry.get("type") not in ("embedding", "embeddings", "image", "audio", "rerank")
        and not NOT_FOR_CHAT.search(model_id)
    )


def read_models(entries: list[Json], output_keys: tuple[str, ...]) -> Models:
    models = {}
    for entry in entries:
        model_id = well_formed(str(entry.get("id") or entry.get("name") or ""))
        if 0 < len(model_id) <= MAX_ID_LENGTH and is_for_chat(entry, model_id):
            name = well_formed(as_text(entry.get("name"))[:MAX_ID_LENGTH])
            listed = listed_abilities(entry, output_keys)
            models[model_id] = Model(
                id=model_id, name=name, abilities=listed, prices=listed_prices(entry)
            )
    return models


async def fetch_from(
    http: aiohttp.ClientSession, endpoint: Endpoint, url: URL, body: Json | None = None
) -> Any:
    """The answer is for nobody in particular, so the headers' templates stay out."""
    fixed = {name: value for name, value in endpoint.headers.items() if "{{" not in value}
    headers, guard = WIRES[endpoint.wire].headers | fixed, address_guard(endpoint)
    return await fetch_json(http, url, headers, endpoint.label, json=body, middlewares=guard)


async def fetch_models(
    http: aiohttp.ClientSession,
    endpoint: Endpoint,
    url: URL,
    output_keys: tuple[str, ...] = OUTPUT_KEYS,
) -> Models:
    entries = listed_entries(await fetch_from(http, endpoint, url), endpoint.label)
    return await in_thread(read_models, entries, output_keys)

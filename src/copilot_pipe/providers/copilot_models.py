"""Reading Copilot's model list."""

from __future__ import annotations

import re
from collections.abc import Iterator

from copilot_pipe.config.amounts import Prices
from copilot_pipe.config.settings import Settings
from copilot_pipe.core.json_values import Json, as_count, as_object, as_objects, as_text
from copilot_pipe.providers.listing import scaled_prices
from copilot_pipe.providers.profiles import ProfileChanges
from copilot_pipe.providers.routes import Model
from copilot_pipe.providers.sources import WireName

USD_PER_CREDIT = 0.01
COPILOT_PRICES = ("input_price", "output_price", "cache_read_price", "cache_write_price")
COPILOT_WIRES: dict[str, WireName] = {
    "/v1/messages": "anthropic",
    "/responses": "responses",
    "/chat/completions": "completions",
}
AUTO_MODEL = Model(id="auto", name="Auto")
# A model that only `auto` may choose is listed without these.
SELECTABLE = {"model_picker_enabled": True, "policy": {"state": "enabled"}}


def official_model(entry: Json) -> Model | None:
    capabilities, billing = as_object(entry.get("capabilities")), as_object(entry.get("billing"))
    supports = as_object(capabilities.get("supports"))
    limits = as_object(capabilities.get("limits"))
    if (
        entry.get("model_picker_enabled") is False
        or entry["id"] == "auto"
        or capabilities.get("type", "chat") != "chat"
        or as_object(entry.get("policy")).get("state") == "disabled"
    ):
        return None
    prices = as_object(billing.get("token_prices"))
    routes = entry.get("supported_endpoints") or ()
    default_tier, long_tier = (as_object(prices.get(tier)) for tier in ("default", "long_context"))
    # A longer prompt than the default tier's is billed at a dearer one.
    longest_prompt = default_tier.get("max_prompt_tokens") or limits.get("max_prompt_tokens")
    abilities = ProfileChanges(
        wire=next((wire for path, wire in COPILOT_WIRES.items() if path in routes), None),
        window=longest_prompt or limits.get("max_context_window_tokens"),
        output_limit=limits.get("max_output_tokens"),
        efforts=tuple(supports.get("reasoning_effort") or ()),
        sees_images=bool(supports.get("vision")),
        max_images=as_count(as_object(limits.get("vision")).get("max_prompt_images")) or None,
        calls_tools=supports.get("tool_calls") is not False,
    )
    return Model(
        id=entry["id"],
        name=entry.get("name") or "",
        abilities=abilities,
        multiplier=billing.get("multiplier"),
        token_prices=prices,
        prices=copilot_prices(prices, 0),
        notices=tuple(filter(None, model_notices(entry))),
        long_window=as_count(long_tier.get("max_prompt_tokens") or limits.get("max_prompt_tokens"))
        * bool(long_tier),
    )


def model_notices(entry: Json) -> Iterator[str]:
    yield as_text(as_object(entry.get("warning_text")).get("data_retention"))
    for kind in ("warning_messages", "info_messages"):
        yield from (as_text(one.get("message")) for one in as_objects(entry.get(kind)))
    if (policy := as_object(entry.get("policy"))).get("state") == "unconfigured":
        terms = as_text(policy.get("terms"))
        yield f"Enable it in your Copilot settings on GitHub. {terms}".strip()


def in_chosen_tier(settings: Settings, model: Model) -> Model:
    """Give the model with the window and the highest price that LONG_CONTEXT allows."""
    if not (settings.admin.LONG_CONTEXT and model.long_window):
        return model
    abilities = model.abilities.model_copy(update={"window": model.long_window})
    prices = copilot_prices(model.token_prices, model.long_window)
    return model.model_copy(
        update={"abilities": abilities, "prices": prices, "tier": "long_context"}
    )


def copilot_prices(token_prices: Json, prompt_size: int) -> Prices | None:
    """In dollars, those of the tier that a prompt of this size is billed at."""
    tier = as_object(token_prices.get("default"))
    if 0 < as_count(tier.get("max_prompt_tokens")) < prompt_size:
        tier = as_object(token_prices.get("long_context")) or tier
    batch = as_count(token_prices.get("batch_size")) or 1
    return scaled_prices(tier, COPILOT_PRICES, USD_PER_CREDIT * 1e6 / batch)


def official_price(model: Model) -> str:
    if model == AUTO_MODEL:
        return "price varies"
    if model.multiplier is not None:
        return f"{model.multiplier or 0}x"
    prices = model.token_prices.get(model.tier) or {}
    if not {"input_price", "output_price"} <= prices.keys():
        return "price not listed"
    batch = f"{model.token_prices.get('batch_size', 1):,}".replace(",000,000", "M")
    return f"{prices['input_price']:g} in, {prices['output_price']:g} out per {batch}"


def official_label(model: Model) -> str:
    mark = "🔥 " if model.multiplier == 0 else ""
    return f"{mark}copilotsdk-{model.id} ({official_price(model)})"


def is_official_label(name: str, model_id: str) -> bool:
    """Whether the name is one that `official_label` gave this model, at whatever price."""
    price = r"([\d.]+x|price not listed|\S+ in, \S+ out per \S+)"
    return bool(re.fullmatch(rf"(🔥 )?copilotsdk-{re.escape(model_id)} \({price}\)", name))

"""Which models are too dear or unwanted."""

from __future__ import annotations

import math
from collections.abc import Iterable

from copilot_pipe.config.settings import Settings
from copilot_pipe.core.errors import PipeError, SpendError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.providers.copilot_models import in_chosen_tier
from copilot_pipe.providers.routes import Model, Route
from copilot_pipe.providers.sources import CopilotAccount, Endpoint, Payer, Source
from copilot_pipe.spend.pricing import base_prices


def is_own_seat(source: Source) -> bool:
    return isinstance(source, CopilotAccount) and source.payer is Payer.USER


def rejection_reason(settings: Settings, source: Source, model: Model) -> PipeError | None:
    """Why a model is neither listed nor run, if there is a reason. An endpoint's model blocks."""
    model = in_chosen_tier(settings, model)
    ceiling = settings.ceiling("MAX_MULTIPLIER", own_seat=is_own_seat(source))
    if (cost := model.multiplier or 0) > ceiling:
        return SpendError(Say.too_costly, model=model.id, cost=cost, ceiling=ceiling)
    if refusal := price_rejection(settings, Route.to(model, source)):
        return refusal
    for keyword in settings.excluded_keywords:
        if keyword in model.id.lower() or keyword in model.name.lower():
            return SpendError(Say.excluded, model=model.id, keyword=keyword)
    return None


def price_rejection(settings: Settings, route: Route) -> PipeError | None:
    model, own_seat = route.model, is_own_seat(route.source)
    max_multiplier = settings.ceiling("MAX_MULTIPLIER", own_seat=own_seat)
    max_price = settings.ceiling("MAX_PRICE", own_seat=own_seat)
    must_be_free = not route.endpoint and model.multiplier is None and max_multiplier <= 0
    # Prices are read only where they matter, so that a typo in them does not empty the menu.
    prices = base_prices(settings, route) if must_be_free or max_price < math.inf else None
    prices = model.prices if model.tier == "long_context" else prices
    price = max(prices.input, prices.output) if prices else None
    if must_be_free and price != 0:
        return SpendError(Say.not_free, model=model.id)
    if price is not None and price > max_price:
        return SpendError(Say.too_dear, model=model.id, price=price, ceiling=max_price)
    return None


def permitted_ids(settings: Settings, endpoint: Endpoint, models: Iterable[Model]) -> list[str]:
    """Blocks."""
    return [model.id for model in models if not rejection_reason(settings, endpoint, model)]

"""What a request cost: as the provider reported, else by the best price that is known."""

from __future__ import annotations

import contextlib
import fnmatch
import math
import re
from dataclasses import replace
from typing import TYPE_CHECKING

from copilot_pipe.config.amounts import Prices, read_prices
from copilot_pipe.config.settings import Settings
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.text import Text
from copilot_pipe.core.tokens import text_tokens
from copilot_pipe.core.usage import Charge, Tokens, Totals
from copilot_pipe.providers.copilot_models import USD_PER_CREDIT, copilot_prices
from copilot_pipe.providers.profiles import ProfileChanges
from copilot_pipe.providers.routes import Route
from copilot_pipe.providers.sources import Payer
from copilot_pipe.providers.wires.reader import StreamReader

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

# No model costs this much a million tokens. Chutes lists that price in the field for one token.
HIGHEST_LISTED_PRICE = 2_000
LIBRARY_PRICES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")
# Only their makers run these, so a gateway pays the maker's price. Anyone can host the others.
CLOSED_MODELS = re.compile(
    r"(?!.*(\db\b|gguf|distill))(gpt-[3-9]|chatgpt|o\d|codex|claude|gemini|grok-[3-9])", re.I
)


def stated_prices(settings: Settings, route: Route, prompt_size: int) -> Prices | None:
    """From BYOK_PRICES, the payer's and the longest pattern first, else from the model list."""
    source, model = route.source, route.model
    if not route.endpoint and model.prices:  # Copilot's own list is what it bills by.
        return copilot_prices(model.token_prices, prompt_size)
    tables = [read_prices(settings.user.BYOK_PRICES)] if source.payer is Payer.USER else []
    if not route.is_at_users_address:
        tables.append(settings.admin_prices)
    ids = (f"{source.label}/{model.id}", model.id, route.profile.served_as)
    names = [name.lower() for name in ids if name]
    for table in tables:
        patterns = [
            pattern for pattern in table if "*" in pattern and fnmatch.filter(names, pattern)
        ]
        for name in (*names, *sorted(patterns, key=len, reverse=True)):
            if name in table:
                return table[name]
    is_absurd = any((price or 0) > HIGHEST_LISTED_PRICE for _, price in model.prices or ())
    return None if is_absurd else model.prices


def library_quote(route: Route, tokens: Tokens) -> PriceCalculation | None:
    """What `genai-prices`, if it is installed, says that this host charges. Slow."""
    if not route.endpoint or route.profile.cuts_prompts:
        return None
    try:
        from genai_prices import Usage as PricedUsage
        from genai_prices import calc_price
    except ImportError:
        return None
    cached = min(tokens.cached, tokens.input)
    usage = PricedUsage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=cached,
        cache_write_tokens=min(tokens.cache_written, tokens.input - cached),
    )
    address = str(route.endpoint.root.with_query(None))
    for name in filter(None, (route.profile.served_as, route.model.id)):
        with contextlib.suppress(LookupError):
            return calc_price(usage, name, provider_api_url=address)
        if CLOSED_MODELS.match(bare_name := name.rpartition("/")[2]):
            with contextlib.suppress(LookupError):
                return calc_price(usage, bare_name)
    return None


def library_prices(quote: PriceCalculation, prompt_size: int) -> Prices:
    """Give the prices of the tier that a prompt of this size is billed at."""

    def price(name: str) -> float | None:
        given = getattr(quote.model_price, name)
        passed = [tier.price for tier in getattr(given, "tiers", ()) if prompt_size > tier.start]
        return None if given is None else float([getattr(given, "base", given), *passed][-1])

    fresh, output, cached, written = map(price, LIBRARY_PRICES)
    return Prices(input=fresh or 0, output=output or 0, cached=cached, cache_write=written)


def completed(stated: Prices, quote: PriceCalculation, prompt_size: int) -> Prices:
    """What the stated prices leave out, for the cache or a long prompt, by the library's ratios."""
    base, tier, found = library_prices(quote, 0), library_prices(quote, prompt_size), {}
    for name, price in stated:
        anchor = "input" if price is None else name
        if getattr(base, anchor) and getattr(tier, name) is not None:
            found[name] = getattr(stated, anchor) * (getattr(tier, name) / getattr(base, anchor))
    return stated.model_copy(update=found)


def base_prices(settings: Settings, route: Route) -> Prices | None:
    """The prices at which the ledger books a short prompt. Slow."""
    if stated := stated_prices(settings, route, 0):
        return stated
    quote = library_quote(route, Tokens())
    return library_prices(quote, 0) if quote else None


def cost_at(prices: Prices, tokens: Tokens) -> float:
    fresh = max(tokens.input - tokens.cached - tokens.cache_written, 0)
    cached = prices.input if prices.cached is None else prices.cached
    written = prices.input if prices.cache_write is None else prices.cache_write
    prompt = fresh * prices.input + tokens.cached * cached + tokens.cache_written * written
    return (prompt + tokens.output * prices.output) / 1e6


def priced_charge(
    settings: Settings, route: Route, tokens: Tokens, *, is_estimate: bool = False
) -> Charge:
    """The charge for a request whose cost was not reported. Slow; call it in a thread."""
    stated, quote = stated_prices(settings, route, tokens.input), library_quote(route, tokens)
    if stated:
        usd = cost_at(completed(stated, quote, tokens.input) if quote else stated, tokens)
        is_guess = (
            usd != cost_at(stated, tokens)
            or (tokens.cached > 0 and stated.cached is None)
            or (tokens.cache_written > 0 and stated.cache_write is None)
        )
    elif quote:
        usd, is_guess = float(quote.total_price), True
    else:
        return Charge(tokens, 0 if route.model.multiplier == 0 else None, None, is_estimate)
    credits = usd / USD_PER_CREDIT if usd and not route.is_byok_model else None
    return Charge(tokens, usd, credits, is_estimate, bool(usd) and (is_estimate or is_guess))


def charge_for(settings: Settings, route: Route, reader: StreamReader, expected: int) -> Charge:
    """For a request that the provider took on. What it did not report counts by estimate."""
    tokens = reader.tokens
    if is_estimate := not tokens.input or (
        not reader.is_complete and tokens.output < reader.output_estimate
    ):
        arguments = (piece for draft in reader.drafts for piece in draft.arguments)
        output = max(tokens.output, reader.output_estimate + text_tokens("".join(arguments)))
        tokens = replace(tokens, input=tokens.input or expected, output=output)
    if reader.reported_credits is not None:
        return Charge(
            tokens, reader.reported_credits * USD_PER_CREDIT, reader.reported_credits, is_estimate
        )
    if reader.reported_usd is not None:
        return Charge(tokens, reader.reported_usd, None, is_estimate)
    if reader.served_as:
        route = route.changed(ProfileChanges(served_as=reader.served_as))
    return priced_charge(settings, route, tokens, is_estimate=is_estimate)


def dollars(amount: float) -> str:
    """With enough digits that a small amount does not read as nothing."""
    digits = 2 if amount >= 0.1 or not amount else min(1 - math.floor(math.log10(amount)), 9)
    return f"${amount:,.{digits}f}"


def cost_text(totals: Totals) -> Text:
    if totals.is_cost_unknown:
        return Text(Say.cost_unknown)
    amount: object = ("≈" if totals.cost_estimated else "") + dollars(totals.usd)
    if totals.credits:
        # Beside other spending, credits in brackets would read as the whole sum converted.
        is_whole = math.isclose(totals.usd, totals.credits * USD_PER_CREDIT, rel_tol=1e-4)
        wording = Say.cost_with_credits if is_whole else Say.cost_including_credits
        amount = Text(wording, cost=amount, credits=round(totals.credits, 2))
    key = Say.cost_partly_unknown if totals.unpriced else Say.cost_known
    return Text(key, cost=amount, count=totals.unpriced)

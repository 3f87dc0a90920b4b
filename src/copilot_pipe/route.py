"""Route: what a model id means. The id alone decides between Copilot and an endpoint."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from .endpoints import Endpoint
from .errors import PipeError
from .request import Json
from .settings import Settings

OFFICIAL_PREFIXES = ("github_copilot_sdk-", "copilotsdk-", "copilot - ", "copilot-")
PLACEHOLDER_IDS = ("no_credentials", "warming_up", "none", "own_model")
NAMED_ID = re.compile(r"byok:([^/]*)/(.+)")
EFFORT_ORDER = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
OUTPUT_RESERVE = 8_192


def prompt_limit(window: int) -> int:
    """The part of a window that the chat may fill; the rest is room for the answer."""
    return window - min(OUTPUT_RESERVE, window // 4)


@dataclass(frozen=True)
class Model:
    id: str
    name: str = ""
    window: int | None = None
    multiplier: float | None = None
    token_prices: Json = field(default_factory=dict)
    efforts: tuple[str, ...] = ()
    sees_images: bool = True
    runtime_id: str = ""  # what the runtime must be asked for


@dataclass(frozen=True)
class Route:
    model: Model
    endpoint: Endpoint | None  # None for an official model
    is_users_own: bool
    github_token: str = field(default="", repr=False)

    @property
    def is_byok_model(self) -> bool:
        return self.endpoint is not None

    @property
    def label(self) -> str:
        return self.endpoint.label if self.endpoint else "GitHub Copilot"

    @property
    def secrets(self) -> list[str]:
        return self.endpoint.secrets if self.endpoint else [self.github_token]

    @property
    def limit(self) -> int | None:
        """Copilot lists a prompt limit; other endpoints list the whole window."""
        window = self.model.window
        return prompt_limit(window) if window and self.is_byok_model else window

    def effort(self, wanted: str) -> str | None:
        """The deepest supported level that is not above the wanted one, else the lightest."""
        supported = [level for level in EFFORT_ORDER if level in self.model.efforts]
        if not supported or wanted not in EFFORT_ORDER:
            return None
        within = EFFORT_ORDER[: EFFORT_ORDER.index(wanted) + 1]
        return next((level for level in reversed(supported) if level in within), supported[0])


def is_byok_model(model_id: str) -> bool:
    return not model_id.startswith(OFFICIAL_PREFIXES)


def official_name(model_id: str) -> str:
    prefix = next(prefix for prefix in OFFICIAL_PREFIXES if model_id.startswith(prefix))
    return model_id.removeprefix(prefix)


def byok_id(endpoint_name: str, model: str) -> str:
    """Verbatim, as upstream has it, unless that would read as another kind of id."""
    plain = is_byok_model(model) and model not in PLACEHOLDER_IDS and not NAMED_ID.match(model)
    return model if plain and not endpoint_name else f"byok:{endpoint_name}/{model}"


def split_byok_id(model_id: str) -> tuple[str, str]:
    named = NAMED_ID.fullmatch(model_id)
    return (named[1], named[2]) if named else ("", model_id)


def official_label(model: Model) -> str:
    name = f"copilotsdk-{model.id}"
    if model.multiplier is not None:
        return f"{name} ({model.multiplier}x)" if model.multiplier else f"🔥 {name} (0x)"
    prices = model.token_prices.get("default") or {}
    if not {"input_price", "output_price"} <= prices.keys():
        return f"{name} (price not listed)"
    batch = f"{model.token_prices.get('batch_size', 1):,}".replace(",000,000", "M")
    return f"{name} ({prices['input_price']:g} in, {prices['output_price']:g} out per {batch})"


def objection(settings: Settings, model: Model) -> PipeError | None:
    """Why a model is neither listed nor run, if there is a reason."""
    if (model.multiplier or 0) > settings.max_multiplier:
        return PipeError(
            "too_costly", model=model.id, cost=model.multiplier, ceiling=settings.max_multiplier
        )
    for keyword in settings.excluded_keywords:
        if keyword in model.id.lower() or keyword in model.name.lower():
            return PipeError("excluded", model=model.id, keyword=keyword)
    return None

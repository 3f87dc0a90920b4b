"""A route: one model at one source."""

from __future__ import annotations

import time
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from pydantic import BaseModel

from copilot_pipe.config.amounts import Prices
from copilot_pipe.core.json_values import Json, digest_of
from copilot_pipe.providers.profiles import Profile, ProfileChanges, known_profile
from copilot_pipe.providers.sources import CopilotAccount, Endpoint, Payer, Source, WireName

OUTPUT_RESERVE = 8_192
ASSUMED_WINDOW = 128_000


class Model(BaseModel, frozen=True):
    """What a source lists of a model."""

    id: str
    name: str = ""
    abilities: ProfileChanges = ProfileChanges()
    multiplier: float | None = None
    token_prices: Json = {}  # Copilot gives them in credits.
    prices: Prices | None = None
    notices: tuple[str, ...] = ()  # GitHub wants these shown.
    long_window: int = 0  # The window of the long-context tier, if there is one.
    tier: Literal["default", "long_context"] = "default"


@dataclass(repr=False)
class AutoGrant:
    """GitHub issues the token when `auto` chooses a model. A long reply renews it."""

    token: str
    issued_at: float = field(default_factory=time.monotonic)


@dataclass(frozen=True)
class Route:
    model: Model
    source: Source
    profile: Profile
    auto: AutoGrant | None = field(default=None, compare=False)

    @classmethod
    def to(cls, model: Model, source: Source) -> Route:
        profile = known_profile(model.id).changed(model.abilities)
        windows = source.windows if isinstance(source, Endpoint) else {}
        if window := windows.get(model.id.lower()) or windows.get(""):
            profile = profile.changed(ProfileChanges(window=window))
        return cls(model, source, profile)

    def changed(self, changes: ProfileChanges) -> Route:
        return replace(self, profile=self.profile.changed(changes))

    @property
    def endpoint(self) -> Endpoint | None:
        return self.source if isinstance(self.source, Endpoint) else None

    @property
    def is_byok_model(self) -> bool:
        return self.endpoint is not None

    @property
    def github_token(self) -> str:
        return self.source.token if isinstance(self.source, CopilotAccount) else ""

    @property
    def auto_token(self) -> str:
        return self.auto.token if self.auto else ""

    @property
    def is_at_users_address(self) -> bool:
        return bool(self.endpoint and self.endpoint.is_at_users_address)

    @property
    def host_id(self) -> str:
        """The id by which the host knows the model, if it is on one of the host's connections."""
        return (self.endpoint.host_prefix if self.endpoint else "") + self.model.id

    @property
    def payer(self) -> Payer:
        return self.source.payer

    @property
    def wire(self) -> WireName:
        return self.profile.wire or (self.endpoint.wire if self.endpoint else "completions")

    @cached_property
    def identity(self) -> str:
        return digest_of(self.source.identity, self.model.id)

    @property
    def window(self) -> int:
        return self.profile.window or ASSUMED_WINDOW

    @property
    def limit(self) -> int:
        """The tokens that a chat may fill. Copilot lists that; others list the whole window."""
        return prompt_limit(self.window) if self.is_byok_model else self.window


def prompt_limit(window: int) -> int:
    """A window less the room for the answer."""
    return window - min(OUTPUT_RESERVE, window // 4)

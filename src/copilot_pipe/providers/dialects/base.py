"""OpenAI's dialect, which most servers imitate. Another one overrides what differs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar, Protocol

import aiohttp
from yarl import URL

from copilot_pipe.config.parsing import SMALLEST_WINDOW
from copilot_pipe.core.errors import TooLongError
from copilot_pipe.core.messages import Prompt
from copilot_pipe.providers.listing import Models, fetch_models
from copilot_pipe.providers.profiles import ProfileChanges
from copilot_pipe.providers.routes import Route
from copilot_pipe.providers.sources import Endpoint, WireName
from copilot_pipe.providers.wires.table import WIRES


class Learner(Protocol):
    """The model client, as a preflight sees it."""

    http: aiohttp.ClientSession
    route: Route

    async def learn(self, changes: ProfileChanges, *, is_lasting: bool = True) -> None: ...


@dataclass(repr=False)
class Preflight:
    """One client's guard against a prompt that does not fit. Most servers refuse one themselves."""

    client: Learner

    async def before(self, prompt: Prompt, size: int) -> None:
        """Raise `TooLongError` if the server would not."""

    def holds_answer(self, size: int) -> bool:
        """Tell whether the answer must pass `after` before it is shown."""
        return False

    async def after(self, prompt: Prompt, size: int, read: int) -> None:
        """Raise `TooLongError` if the tokens that were `read` show that the prompt was cut."""

    async def refused(self, prompt: Prompt, error: TooLongError) -> TooLongError:
        """Learn from the server's refusal, and give the error to report."""
        if error.window and SMALLEST_WINDOW <= error.window < (self.window or math.inf):
            await self.client.learn(ProfileChanges(window=error.window))
        return error

    @property
    def window(self) -> int | None:
        return self.client.route.profile.window


class Dialect:
    preflight: ClassVar[type[Preflight]] = Preflight
    has_list: ClassVar[bool] = True
    names_true_model: ClassVar[bool] = False  # Elsewhere a reply may name a router's choice.

    def root(self, url: URL) -> URL:
        """The root of the API, from the address that somebody has typed."""
        return url

    def wire(self, chosen: WireName) -> WireName:
        return chosen

    def key_header(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"}

    def inference_url(self, endpoint: Endpoint, model: str, wire: WireName) -> URL:
        return endpoint.url(WIRES[wire].path)

    async def list_models(self, http: aiohttp.ClientSession, endpoint: Endpoint) -> Models:
        return await fetch_models(http, endpoint, endpoint.url("models"))

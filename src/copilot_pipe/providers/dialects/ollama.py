"""Ollama. People enter it as an OpenAI endpoint, where it cuts a long prompt without a word."""

import math

import aiohttp
from yarl import URL

from copilot_pipe.core.errors import PipeError, TooLongError, log
from copilot_pipe.core.json_values import Json, as_count, as_object, as_objects
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import Prompt
from copilot_pipe.core.text import Text
from copilot_pipe.providers.dialects.base import Dialect, Preflight
from copilot_pipe.providers.listing import Models, fetch_from, fetch_models
from copilot_pipe.providers.profiles import ProfileChanges
from copilot_pipe.providers.routes import Model
from copilot_pipe.providers.sources import Endpoint, WireName
from copilot_pipe.providers.wires.ollama import OllamaWire

SMALLEST_TRUNCATION = 1_000  # No window is smaller.


def ollama_url(endpoint: Endpoint, path: str) -> URL:
    """Ollama's own API lies beside its imitation of OpenAI's."""
    base = endpoint.root.path.rstrip("/").removesuffix("/v1")
    return endpoint.root.with_path(f"{base}/{path}", keep_query=True)


async def ollama_state(http: aiohttp.ClientSession, endpoint: Endpoint) -> list[Json] | None:
    """The models that Ollama has loaded; None if this endpoint does not answer as Ollama."""
    try:
        found = await fetch_from(http, endpoint, ollama_url(endpoint, "api/ps"))
    except PipeError as failure:
        log.debug("%s is not Ollama: %s", endpoint.label, failure)
        return None
    return as_objects(found["models"]) if "models" in as_object(found) else None


async def recognise_ollama(
    http: aiohttp.ClientSession, endpoint: Endpoint, models: Models
) -> Models:
    """Mark the models if they are Ollama's, which gives each a tag and says nothing else of it."""
    is_tagged = models and all(":" in id and one == Model(id=id) for id, one in models.items())
    if endpoint.wire != "ollama" and not (
        is_tagged and await ollama_state(http, endpoint) is not None
    ):
        return models
    marks = ProfileChanges(cuts_prompts=True)
    if endpoint.wire == "completions":  # Only Ollama's own API can refuse to cut.
        marks = marks.changed(ProfileChanges(wire="ollama"))
    return {
        id: model.model_copy(update={"abilities": model.abilities.changed(marks)})
        for id, model in models.items()
    }


# https://github.com/ollama/ollama/issues/3839
def was_truncated(expected: int, read: int, window: int | None) -> bool:
    """Ollama drops the oldest messages whole, then cuts what is left to exactly its window."""
    if not window:
        return read < expected * 0.5
    return read >= window - 1 or expected > window or read < expected * 0.7


# https://github.com/ollama/ollama/issues/4967
class OllamaPreflight(Preflight):
    _served: int | None = None  # Ollama has loaded the model with this window.

    async def before(self, prompt: Prompt, size: int) -> None:
        # On its own API Ollama refuses by itself, and may be loaded with another user's num_ctx.
        if not self._is_native and size > (await self._find_window(prompt) or math.inf):
            raise self._truncation_error()

    def holds_answer(self, size: int) -> bool:
        may_be_truncated = size > (self.window * 0.6 if self.window else SMALLEST_TRUNCATION)
        return self.client.route.profile.cuts_prompts and may_be_truncated

    async def after(self, prompt: Prompt, size: int, read: int) -> None:
        window = await self._find_window(prompt)
        if read and was_truncated(size, read, window):
            raise self._truncation_error()

    async def refused(self, prompt: Prompt, error: TooLongError) -> TooLongError:
        if not self._is_native:
            return await super().refused(prompt, error)
        await self._find_window(prompt)
        return self._truncation_error()

    @property
    def _is_native(self) -> bool:
        return self.client.route.wire == "ollama"

    async def _find_window(self, prompt: Prompt) -> int | None:
        route = self.client.route
        if self._served or not route.endpoint:
            return self._served
        asked = as_count(prompt.parameters.get("num_ctx")) if self._is_native else 0
        loaded = [] if asked else await ollama_state(self.client.http, route.endpoint) or []
        names = route.model.id, f"{route.model.id}:latest"
        ours = (as_count(one.get("context_length")) for one in loaded if one.get("name") in names)
        self._served = next(ours, asked) or None
        if self._served and self._served != self.window:
            await self.client.learn(ProfileChanges(window=self._served), is_lasting=not asked)
        return self._served

    def _truncation_error(self) -> TooLongError:
        remedy = Say.ollama_num_ctx if self._is_native else Say.ollama_window
        return TooLongError(Text(remedy), self._served)


class OllamaDialect(Dialect):
    preflight = OllamaPreflight

    def inference_url(self, endpoint: Endpoint, model: str, wire: WireName) -> URL:
        if wire == "ollama":
            return ollama_url(endpoint, OllamaWire.path)
        return super().inference_url(endpoint, model, wire)

    async def list_models(self, http: aiohttp.ClientSession, endpoint: Endpoint) -> Models:
        return await fetch_models(http, endpoint, endpoint.url("api/tags"))

"""One request to a model, from its admission to its count."""

from __future__ import annotations

import asyncio
import io
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, Protocol, Self

import aiohttp
from yarl import URL

from copilot_pipe.core.concurrency import finish_despite_stop, in_thread_if_large
from copilot_pipe.core.errors import SourceError, UnsupportedParameterError
from copilot_pipe.core.json_values import as_amount
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import Answer, Prompt
from copilot_pipe.core.tokens import TokenScale
from copilot_pipe.core.usage import RequestKind
from copilot_pipe.providers.addresses import address_guard
from copilot_pipe.providers.copilot_models import COPILOT_WIRES
from copilot_pipe.providers.http import read_refusal
from copilot_pipe.providers.refusals import Refusal
from copilot_pipe.providers.routes import Route
from copilot_pipe.providers.sources import WireName
from copilot_pipe.providers.wires.reader import Piece
from copilot_pipe.providers.wires.streaming import read_reply
from copilot_pipe.providers.wires.table import WIRES

QUOTA_HEADER = "x-quota-snapshot-premium_interactions"
AUTO_TOKEN_HEADER = "copilot-session-token"
BYTES_PER_TOKEN = 8  # A generous guess only decides whether to use a thread.
RequestOutcome = Literal["answered", "failed", "stopped"]


class Listener(Protocol):
    def text(self, text: str) -> None: ...
    def thinking(self, text: str) -> None: ...


class RequestMeter(Protocol):
    """No request leaves without `admit`, and each that was admitted is settled."""

    async def admit(self, attempt: Attempt) -> None: ...
    async def settle(self, attempt: Attempt, outcome: RequestOutcome) -> None: ...


@dataclass(frozen=True, repr=False)
class Destination:
    """Where a request goes, and the headers that authorise it."""

    url: URL
    headers: dict[str, str]

    def secrets(self, route: Route) -> list[str]:
        """The source's own, and a token that the host has put in for this user."""
        return [*route.source.secrets, self.headers.get("authorization", "").split(" ")[-1]]


@dataclass(frozen=True, repr=False)
class PreparedRequest(Destination):
    """A request to Copilot that the runtime has made. It is sent as it is."""

    body: bytes  # If it is blank, the pipe builds one.

    @property
    def wire(self) -> WireName:
        return next(wire for path, wire in COPILOT_WIRES.items() if self.url.path.endswith(path))


@dataclass(frozen=True, repr=False)
class ModelRequest:
    prompt: Prompt
    kind: RequestKind
    listener: Listener | None = None  # The listener gets the answer as it arrives.
    scale: TokenScale = field(default_factory=TokenScale)
    by_user: bool = False  # The user set it off, and not the agent. Copilot bills by this.
    subagent: str = ""
    prepared: PreparedRequest | None = None
    demanded: frozenset[str] = frozenset()  # An API caller sent these, and sees no notice.
    hosts_system: str = ""  # This much of the system prompt stays when the agent's tools are off.

    def rebuilt(self, prompt: Prompt) -> Self:
        """Of a request that the runtime has made, only the address and the headers stay."""
        prepared = self.prepared and replace(self.prepared, body=b"")
        return replace(self, prompt=prompt, prepared=prepared)


@dataclass(repr=False)
class Attempt:
    route: Route
    request: ModelRequest
    expected: int  # The prompt's size in tokens, by our count.
    is_held: bool  # The answer is shown only by `release`.

    def __post_init__(self) -> None:
        self.wire = WIRES[self.route.wire](self.route)
        self.reader = self.wire.reader(self.route)
        self.body = b""
        self.response = bytearray()  # Only the runtime needs a copy.
        self.quota = ""
        self.has_output = False
        self.is_billed = True  # A request is billed until it is seen to be refused.
        self._unshown: list[Piece] = []

    async def build(self) -> Self:
        prompt, prepared = self.request.prompt, self.request.prepared
        if prepared and prepared.body:
            self.body = prepared.body
            return self
        has_images = any(message.images for message in prompt.messages)
        size = math.inf if has_images else BYTES_PER_TOKEN * self.expected
        self.body = await in_thread_if_large(size, lambda: self.wire.request(prompt))
        if lost := [name for name in self._losses() if name in self.request.demanded]:
            raise UnsupportedParameterError(lost)
        return self

    def _losses(self) -> Iterator[str]:
        yield from self.wire.left_out
        profile, effort = self.wire.profile, self.request.prompt.parameters.get("reasoning_effort")
        if profile.effort(effort) not in (None, effort):
            yield "reasoning_effort"
        if not profile.sees_images:
            yield "image_url"

    async def send(
        self, http: aiohttp.ClientSession, to: Destination, meter: RequestMeter, silence: int | None
    ) -> None:
        headers = {"content-type": "application/json", **self.wire.headers, **to.headers}
        headers |= {AUTO_TOKEN_HEADER: self.route.auto_token} if self.route.auto_token else {}
        guard = address_guard(self.route.source)
        post = partial(http.post, allow_redirects=False, middlewares=guard)
        await meter.admit(self)
        outcome: RequestOutcome = "stopped"
        try:
            async with (
                asyncio.timeout(silence) as deadline,
                post(to.url, headers=headers, data=io.BytesIO(self.body)) as response,
            ):
                if response.status != 200:
                    self.is_billed = False
                    raise await read_refusal(response, to.secrets(self.route))
                # LiteLLM sends 0 here for a stream, whose cost it does not know yet.
                cost = as_amount(response.headers.get("x-litellm-response-cost"))
                self.reader.reported_usd = cost or None
                self.quota = response.headers.get(QUOTA_HEADER, "")
                on_progress = partial(self._on_progress, deadline, silence)
                copy = self.response if self.request.prepared else None
                await read_reply(response, self.reader, on_progress, copy)
            outcome = "answered"
        except Exception as error:
            outcome = "failed"
            if isinstance(
                error, Refusal | aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError
            ):
                self.is_billed = self.has_output or bool(self.reader.tokens.input)
            if isinstance(error, TimeoutError) and deadline.expired():
                source = self.route.source.label
                raise SourceError(Say.silent, source, seconds=silence).with_status(504) from None
            raise
        finally:
            await finish_despite_stop(meter.settle(self, outcome))

    def release(self) -> None:
        if listener := self.request.listener:
            for kind, text in self._unshown:
                (listener.text if kind == "text" else listener.thinking)(text)
        self._unshown.clear()

    async def answer(self) -> Answer:
        used = {call.id for message in self.request.prompt.messages for call in message.calls}
        return await in_thread_if_large(self.reader.characters, lambda: self.reader.answer(used))

    def _on_progress(
        self, deadline: asyncio.Timeout, silence: int | None, pieces: list[Piece]
    ) -> None:
        if silence and not deadline.expired():
            deadline.reschedule(asyncio.get_running_loop().time() + silence)
        self.has_output |= bool(pieces)
        self._unshown += pieces
        if not self.is_held:
            self.release()

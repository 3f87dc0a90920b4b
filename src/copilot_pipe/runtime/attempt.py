"""One request to a model, from its admission to its count."""

from __future__ import annotations

import asyncio
import io
import math
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol, Self

import aiohttp
from yarl import URL

from copilot_pipe.core.concurrency import in_thread_if_large
from copilot_pipe.core.errors import PipeError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import Answer, Prompt
from copilot_pipe.core.text import Text
from copilot_pipe.providers.copilot_models import COPILOT_WIRES
from copilot_pipe.providers.http import read_refusal
from copilot_pipe.providers.routes import Route
from copilot_pipe.providers.transport import WIRES, read_reply
from copilot_pipe.providers.wires.base import Piece
from copilot_pipe.runtime.copilot_api import Signature, copilot_marks
from copilot_pipe.spend.meter import Meter
from copilot_pipe.spend.usage import RequestKind

QUOTA_HEADER = "x-quota-snapshot-premium_interactions"


class Listener(Protocol):
    def text(self, text: str) -> None: ...
    def thinking(self, text: str) -> None: ...
    def progress(self, text: Text) -> None: ...
    def notice(self, text: Text) -> None: ...


@dataclass(repr=False)
class Attempt:
    route: Route
    prompt: Prompt
    kind: RequestKind
    estimate: int  # the prompt's tokens
    listener: Listener | None  # who is shown the answer
    is_held: bool  # whether it is shown only by `release`
    by_user: bool  # whether the user, not the agent, set it off
    has_output: bool = False
    body: bytes = b""
    _unshown: list[Piece] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.wire = WIRES[self.route.wire](self.route)

    async def build(self) -> Self:
        has_images = any(message.images for message in self.prompt.messages)
        size = math.inf if has_images else 8 * self.estimate
        self.body = await in_thread_if_large(size, lambda: self.wire.request(self.prompt))
        return self

    async def send(
        self, http: aiohttp.ClientSession, signature: Signature, meter: Meter, silence: int | None
    ) -> None:
        url, headers = self._address(signature)
        meter.admit(self.kind)
        try:
            async with (
                asyncio.timeout(silence) as deadline,
                http.post(
                    url, headers=headers, data=io.BytesIO(self.body), allow_redirects=False
                ) as response,
            ):
                if response.status != 200:
                    raise await read_refusal(response, signature.secrets(self.route))
                if (multiplier := self.route.model.multiplier) is not None:
                    meter.usage.add_premium(
                        multiplier * self.by_user, response.headers.get(QUOTA_HEADER, "")
                    )
                await read_reply(response, self.wire, partial(self._on_progress, deadline, silence))
        except TimeoutError:
            if not deadline.expired():
                raise
            raise PipeError(Say.silent, seconds=silence).with_status(504) from None
        finally:
            meter.settle(self.kind, self.wire.tokens)

    def release(self) -> None:
        for kind, text in self._unshown:
            if self.listener:
                (self.listener.text if kind == "text" else self.listener.thinking)(text)
        self._unshown.clear()

    async def answer(self) -> Answer:
        used = {call.id for message in self.prompt.messages for call in message.calls}
        return await in_thread_if_large(self.wire.characters, lambda: self.wire.answer(used))

    def _address(self, signature: Signature) -> tuple[URL, dict[str, str]]:
        route, common = self.route, {"content-type": "application/json", **self.wire.headers}
        if route.endpoint:
            return route.endpoint.inference_url(
                route.model.id, route.wire
            ), common | signature.headers
        path = next(path for path, wire in COPILOT_WIRES.items() if wire == route.wire)
        marks = copilot_marks(self.kind, self.prompt, by_user=self.by_user)
        return signature.copilot_root / path[1:], common | signature.headers | marks

    def _on_progress(
        self, deadline: asyncio.Timeout, silence: int | None, pieces: list[Piece]
    ) -> None:
        if silence and not deadline.expired():
            deadline.reschedule(asyncio.get_running_loop().time() + silence)
        self.has_output |= bool(pieces)
        self._unshown += pieces
        if not self.is_held:
            self.release()

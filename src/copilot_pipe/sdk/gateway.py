"""The gateway: every request that the runtime wants to make ends here.

The runtime holds no BYOK address or key, and reaches no model by itself. What it asks goes to the
reply that owns the session, or is refused.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import aiohttp
from yarl import URL

from copilot_pipe.core.downloads import read_at_most
from copilot_pipe.core.errors import KeyRefusedError, PipeError, TokenRefusedError
from copilot_pipe.core.json_values import Json, as_object, parse_json
from copilot_pipe.providers.attempt import PreparedRequest
from copilot_pipe.providers.copilot_models import SELECTABLE
from copilot_pipe.providers.listing import fetch_json, listed_entries
from copilot_pipe.providers.sources import CopilotAccount
from copilot_pipe.sdk.events import MAIN_AGENT, ModelCall
from copilot_pipe.sdk.session_config import MODEL_ALIAS, UNLIMITED_WINDOW

if TYPE_CHECKING:
    import httpx
    from copilot.copilot_request_handler import CopilotRequestContext, CopilotRequestHandler

AGENT_INTERACTIONS = ("conversation-user", "conversation-agent", "conversation-subagent")
CONNECTION_HEADERS = ("host", "content-length", "accept-encoding")
AUTO_PATHS = ("/auto", "/models/session", "/models/session/intent")  # No model runs for these.
MAX_AUTO_BYTES = 1_000_000
PATIENT_SECONDS = 60  # The runtime repeats a request whose response has not begun in ten minutes.


@dataclass(frozen=True, repr=False)
class CopilotListing:
    """Copilot's model list as the runtime fetched it, and how to fetch it again."""

    url: URL
    headers: dict[str, str]
    entries: list[Json]
    fetched_at: float


async def fetch_copilot_list(
    http: aiohttp.ClientSession, url: URL, headers: dict[str, str]
) -> list[Json]:
    source = CopilotAccount.label
    try:
        return listed_entries(await fetch_json(http, url, headers, source), source)
    except KeyRefusedError:
        raise TokenRefusedError from None


class Gateway:
    def __init__(self, http: aiohttp.ClientSession) -> None:
        self._http = http
        self.listeners: dict[str, Callable[[str, ModelCall], None]] = {}  # Keys are session ids.
        self.listings: dict[str, CopilotListing] = {}  # A GitHub token is the key of all three.
        self.listing_failures: dict[str, PipeError] = {}
        self.auto_discounts: dict[str, Json] = {}  # Each value maps models to discounts.

    def handler(self) -> CopilotRequestHandler:
        from copilot.copilot_request_handler import CopilotRequestHandler

        class Handler(CopilotRequestHandler):
            send_request = self.send

        return Handler()

    async def send(self, request: httpx.Request, ctx: CopilotRequestContext) -> httpx.Response:
        headers = {k: v for k, v in request.headers.items() if k not in CONNECTION_HEADERS}
        url = URL(str(request.url), encoded=True)
        if request.method == "GET" and url.path.endswith("/models"):
            return await self._list_copilot_models(url, headers)
        if request.method == "POST" and url.path.endswith(AUTO_PATHS):
            return await self._ask_auto(url, headers, request.content)
        if "content-encoding" in headers:  # The runtime then sends a body that we can read.
            return refuse("Send it uncompressed.", 415)
        listener = self.listeners.get(ctx.session_id or "")
        # The runtime's own summaries end here too, because the pipe makes those.
        if not listener or ctx.interaction_type not in AGENT_INTERACTIONS:
            return refuse("Nobody asked for this request.")
        pending = ModelCall(PreparedRequest(url, headers, request.content), asyncio.Future())
        listener((ctx.parent_agent_id and ctx.agent_id) or MAIN_AGENT, pending)
        await asyncio.wait([pending.response], timeout=PATIENT_SECONDS)
        return model_response(pending)

    async def _ask_auto(self, url: URL, headers: dict[str, str], body: bytes) -> httpx.Response:
        import httpx

        async with self._http.post(url, headers=headers, data=body, allow_redirects=False) as sent:
            answer = as_object(parse_json(await read_at_most(sent, MAX_AUTO_BYTES)))
        if discounts := as_object(answer.get("discounted_costs")):
            self.auto_discounts.setdefault(bearer_token(headers), {}).update(discounts)
        if chosen := as_object(answer.get("selected_model")):
            answer["selected_model"] = without_limits(chosen)
        return httpx.Response(sent.status, json=answer)

    async def _list_copilot_models(self, url: URL, headers: dict[str, str]) -> httpx.Response:
        import httpx

        token = bearer_token(headers)
        try:
            entries = await fetch_copilot_list(self._http, url, headers)
        except PipeError as failure:
            self.listing_failures[token] = failure
            return refuse("There is no list.")
        self.listings[token] = CopilotListing(url, headers, entries, time.monotonic())
        models = list(map(without_limits, entries))
        aliases = [model | SELECTABLE | {"id": MODEL_ALIAS + model["id"]} for model in models]
        return httpx.Response(200, json={"data": models + aliases})


def bearer_token(headers: dict[str, str]) -> str:
    return headers.get("authorization", "").split(" ")[-1]


def without_limits(entry: Json) -> Json:
    """The model as the runtime is told of it, so that it drops neither messages nor images."""
    capabilities = as_object(entry.get("capabilities"))
    limits = as_object(capabilities.get("limits")) | {
        "max_prompt_tokens": UNLIMITED_WINDOW,
        "max_context_window_tokens": 2 * UNLIMITED_WINDOW,
    }
    if vision := as_object(limits.get("vision")):
        limits["vision"] = vision | {"max_prompt_images": UNLIMITED_WINDOW}
    # The runtime also enforces the limit of the default price tier.
    billing = as_object(entry.get("billing"))
    billing = {name: value for name, value in billing.items() if name != "token_prices"}
    capabilities = {"type": "chat", "supports": {}, **capabilities, "limits": limits}
    return {**entry, "capabilities": capabilities, "billing": billing}


def refuse(reason: str, status: int = 400) -> httpx.Response:
    """400 is the one status that the runtime neither retries nor reads as a sign-in failure."""
    import httpx

    return httpx.Response(status, json={"error": {"message": reason}})


def model_response(pending: ModelCall) -> httpx.Response:
    import httpx

    class LateBody(httpx.AsyncByteStream):
        async def __aiter__(self) -> AsyncIterator[bytes]:
            yield b"\n"
            yield await pending.response

    is_stream = b'"stream":true' in pending.request.body
    headers = {"content-type": "text/event-stream" if is_stream else "application/json"}
    if not pending.response.done():
        return httpx.Response(200, headers=headers, stream=LateBody())
    if not (content := pending.response.result()):
        return refuse("The reply has ended.")
    return httpx.Response(200, headers=headers, content=content)

"""Gateway: every model request that the runtime wants to make passes here, or is refused.

The runtime holds no BYOK address or key. It can reach a model only with the ticket of a reply
that is being written, only for that reply's model, and to summarise only if the ticket says so.
"""

from __future__ import annotations

import asyncio
import json
import time
import urllib.request
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import aiohttp
from yarl import URL

from .bursts import BurstJoiner
from .errors import PipeError, TooLongError
from .host import host_tls
from .reply import Reply, redact
from .request import Json
from .route import Route
from .texts import Text
from .wire import (
    apply_parameters,
    mark_as_finished,
    refusal_error,
    remove_runtime_additions,
    summary_parameters,
)

if TYPE_CHECKING:
    import httpx
    from copilot.copilot_request_handler import CopilotRequestContext, CopilotRequestHandler

REQUEST_KINDS = {
    "conversation-user": "agent",
    "conversation-agent": "agent",
    "conversation-subagent": "subagents",
    "conversation-compaction": "compaction",
}
RETRY_STATUSES = (408, 429, 500, 502, 503, 504, 529)
LONGEST_RETRY_WAIT = 30
CONNECT_SECONDS = 15
ERROR_BYTES = 65_536
# The runtime drops a few models from Copilot's list, and runs another when one is asked for.
# It is shown each model under this second name too.
ALIAS_PREFIX = "listed--"


@dataclass
class Ticket:
    """What one reply may spend, and how the gateway tells it that something went wrong."""

    route: Route
    reply: Reply
    parameters: Json
    may_compact: bool
    max_requests: int
    retries: int
    is_spent: bool = False
    summaries_due: int = 0  # one request for each summary: the runtime would try six times
    failure: PipeError | None = None
    summary_failure: PipeError | None = None
    closed: asyncio.Event = field(default_factory=asyncio.Event)
    heard_at: float = field(default_factory=time.monotonic)

    def close(self, failure: PipeError | None = None) -> None:
        if not self.closed.is_set():
            self.failure = failure
            self.closed.set()

    def admit(self, kind: str) -> bool:
        if self.closed.is_set() or self.is_spent or (kind == "compaction" and not self.may_compact):
            return False
        if 0 < self.max_requests <= self.reply.usage.total["requests"]:
            self.close(PipeError("too_many_requests", limit=self.max_requests))
            return False
        self.reply.usage.parts[kind]["requests"] += 1
        return True

    def report(self, kind: str, failure: PipeError) -> None:
        """An answer can go on without its summary, or without a sub-agent that overflowed."""
        if kind == "compaction":
            self.summary_failure = failure
            self.may_compact = False
        elif not (kind == "subagents" and isinstance(failure, TooLongError)):
            self.close(failure)


@dataclass(frozen=True, repr=False)
class CopilotListing:
    """Copilot's model list as the runtime last fetched it, and how to fetch it again."""

    url: str
    headers: dict[str, str]
    models: list[Json]
    fetched_at: float


def new_http_session() -> aiohttp.ClientSession:
    """Follows the host's proxy variables and CA settings. Users share it, so no cookies."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, ssl=host_tls()),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
        trust_env=bool(urllib.request.getproxies()),  # it costs two thread hops a request
    )


async def read_at_most(response: aiohttp.ClientResponse, limit: int) -> bytes:
    try:
        return await response.content.readexactly(limit)
    except asyncio.IncompleteReadError as whole:
        return whole.partial


def network_error(source: str, error: Exception) -> PipeError:
    # Only a connector's error is sure to name no more than the host and the cause.
    plain = isinstance(error, aiohttp.ClientConnectorError)
    return PipeError("unreachable", source=source, detail=error if plain else type(error).__name__)


def refuse(reason: str, status: int = 400) -> httpx.Response:
    """400 is the one status that the runtime neither retries nor reads as a sign-in failure."""
    import httpx

    return httpx.Response(status, json={"error": {"message": reason}})


def outgoing_body(content: bytes, ticket: Ticket, kind: str) -> bytes:
    body, model = json.loads(content), ticket.route.model
    if body.get("model") not in (model.id, model.runtime_id):
        raise PipeError("substituted", model=model.id, other=body.get("model"))
    body["model"] = model.id
    remove_runtime_additions(body)
    if endpoint := ticket.route.endpoint:
        parameters = summary_parameters(model.window) if kind == "compaction" else ticket.parameters
        apply_parameters(body, endpoint.wire, parameters)
    return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()


class Gateway:
    def __init__(self, http: aiohttp.ClientSession) -> None:
        self.http = http
        self.tickets: dict[str, Ticket] = {}  # by session id
        self.listings: dict[str, CopilotListing] = {}  # by GitHub token

    def handler(self) -> CopilotRequestHandler:
        from copilot.copilot_request_handler import CopilotRequestHandler

        gateway = self

        class Handler(CopilotRequestHandler):
            async def send_request(
                self, request: httpx.Request, ctx: CopilotRequestContext
            ) -> httpx.Response:
                return await gateway.send(request, ctx)

        return Handler()

    async def send(self, request: httpx.Request, context: CopilotRequestContext) -> httpx.Response:
        dropped = ("host", "content-length", "accept-encoding")
        headers = {name: value for name, value in request.headers.items() if name not in dropped}
        if request.method == "GET" and request.url.path.endswith("/models"):
            return await self._list_copilot_models(str(request.url), headers)
        ticket = self.tickets.get(context.session_id or "")
        kind = REQUEST_KINDS.get(context.interaction_type or "")
        if not ticket or not kind:
            return refuse("Nobody asked for this request.")
        if "content-encoding" in headers:  # asks for the body again, in a form that we can check
            return refuse("Send it uncompressed.", 415)
        url = URL(str(request.url), encoded=True)
        if endpoint := ticket.route.endpoint:
            url = endpoint.inference_url(ticket.route.model.id)
            ours = ("authorization", "x-api-key")
            headers = {k: v for k, v in headers.items() if k not in ours} | endpoint.headers
        try:
            body = await asyncio.to_thread(outgoing_body, request.content, ticket, kind)
            return await self._post(url, headers, body, ticket, kind)
        except PipeError as failure:
            ticket.report(kind, failure)
            # Not the provider's words: on "too long" the runtime would compact and try again.
            return refuse("The provider refused this request; it may be too large.")

    async def _post(
        self, url: URL, headers: dict[str, str], body: bytes, ticket: Ticket, kind: str
    ) -> httpx.Response:
        source, attempt = ticket.route.label, 0
        if kind == "compaction":
            if not ticket.summaries_due:
                return refuse("This summary has had its request.")
            ticket.summaries_due -= 1
        while ticket.admit(kind):
            wait = 2.0**attempt
            try:
                response = await self.http.post(
                    url, headers=headers, data=body, allow_redirects=False
                )
                if response.status == 200:
                    return relay(response, ticket, kind)
                async with response:
                    text = (await read_at_most(response, ERROR_BYTES)).decode(errors="replace")
            except (aiohttp.ClientError, TimeoutError) as error:
                failure = network_error(source, error)
            else:
                failure = refusal_error(source, response.status, redact(text, ticket.route.secrets))
                if response.status not in RETRY_STATUSES or isinstance(failure, TooLongError):
                    raise failure
                if (asked := response.headers.get("retry-after", "")).isdecimal():
                    wait = int(asked)
            if attempt >= ticket.retries or wait > LONGEST_RETRY_WAIT:
                raise failure
            attempt += 1
            ticket.reply.progress(Text("retrying", source=source, n=attempt, of=ticket.retries))
            ticket.heard_at = time.monotonic() + wait
            await asyncio.sleep(wait)
        return refuse("This request is not allowed now.")

    async def _list_copilot_models(self, url: str, headers: dict[str, str]) -> httpx.Response:
        import httpx

        async with self.http.get(url, headers=headers, allow_redirects=False) as response:
            if response.status != 200:
                return httpx.Response(response.status, content=await response.read())
            listing = await response.json(content_type=None)
        token = headers.get("authorization", "").split(" ")[-1]
        self.listings[token] = CopilotListing(url, headers, listing["data"], time.monotonic())
        aliases = [{**model, "id": ALIAS_PREFIX + model["id"]} for model in listing["data"]]
        return httpx.Response(200, json={**listing, "data": listing["data"] + aliases})


def relay(response: aiohttp.ClientResponse, ticket: Ticket, kind: str) -> httpx.Response:
    import httpx

    class Body(httpx.AsyncByteStream):
        async def __aiter__(self) -> AsyncIterator[bytes]:
            bursts = BurstJoiner()
            async for chunk in response.content.iter_any():
                if b"data:" in chunk and b'"ping"' not in chunk:  # keep-alives are still silence
                    ticket.heard_at = time.monotonic()
                events = bursts.join(chunk)
                yield mark_as_finished(events) if kind == "compaction" else events
            yield bursts.unfinished

        async def aclose(self) -> None:
            response.release()

    decoded = (b"content-encoding", b"content-length", b"transfer-encoding")
    headers = [pair for pair in response.raw_headers if pair[0].lower() not in decoded]
    return httpx.Response(200, headers=headers, stream=Body())

"""A scripted model provider and Copilot API on loopback. It records what it receives.

It refuses what the strictest real providers refuse (`rules`), and on request what a single one
does (`quirks`).
"""

import asyncio
import json
import os
import threading
import uuid
from collections import deque
from dataclasses import dataclass, replace

from aiohttp import web

from harness import rules
from harness.quirks import QUIRKS, check_output_limit
from harness.wires import (
    Refusal,
    Reply,
    events_of,
    framed,
    overflow,
    read_images,
    read_messages,
    whole,
)

GITHUB_TOKEN = "ghu_invented0token0for0the0fake0api"
ROUTES = {"/chat/completions": "completions", "/messages": "anthropic", "/responses": "responses"}


def official_model(id, multiplier=1.0, window=30_000, supports=(), **extra):
    limits = {"max_prompt_tokens": window, "max_context_window_tokens": window + 16_000}
    capabilities = {
        "type": "chat",
        "supports": {"streaming": True, "tool_calls": True, "vision": True, **dict(supports)},
        "limits": {**limits, "max_output_tokens": 16_000},
    }
    return {
        "id": id,
        "name": id,
        "model_picker_enabled": True,
        "capabilities": capabilities,
        "billing": {"multiplier": multiplier},
        **extra,
    }


@dataclass
class Seen:
    """One model request."""

    number: int
    wire: str
    path: str
    headers: dict
    body: dict
    tokens: int
    cached: int = 3
    hung_up: bool = False
    refusal: str = ""  # the provider's words, if the request broke one of its rules

    @property
    def is_official(self):
        return self.path.startswith("/capi/")

    @property
    def model(self):
        return self.body.get("model")

    @property
    def system(self):
        return "".join(text for role, text in read_messages(self.body) if role == "system")

    @property
    def chat(self):
        return [message for message in read_messages(self.body) if message[0] != "system"]

    @property
    def tools(self):
        return [tool.get("function", tool).get("name") for tool in self.body.get("tools") or []]

    @property
    def images(self):
        return read_images(self.body)

    @property
    def is_summary(self):
        return any("<overview>" in text and "<next_steps>" in text for _, text in self.chat[-1:])


class Provider:
    def __init__(self, tls=None):
        self.signatures = {}  # what each one signs; like real ones, they outlive a reset
        self.reset()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._run(self._start(tls))

    def reset(self):
        self.requests = []
        self.listings = []
        self.script = deque()
        self.answer = lambda seen: Reply(f"reply {seen.number}")
        self.window = None
        self.cached = lambda seen: 3  # the tokens that it reports as read from its cache
        self.summary_end = "finish"
        self.summary = None  # a Reply to give instead of a numbered summary
        self.models = [{"id": "my-llama"}, {"id": "gpt-4.1"}]
        self.official_models = [official_model("fake-official")]
        self.listing_status = 200
        self.listing_hangs = False
        self.listing_key = ""  # without one, the list is public
        self.checks_keys = True  # It then refuses the key that the pipe makes up to find out.
        self.key_probes = []
        self.quirks = set()
        self.output_limit = None
        self.is_strict = True
        self.extra_fields = set()  # accepted beyond the wire format's own
        self.emitted_fields = set()  # its own additions to a reply, which it takes back
        self.signed_calls = set()

    def enforce(self, *quirks):
        """Also hold requests to these rules of single providers, named in `QUIRKS`."""
        if unknown := set(quirks) - QUIRKS.keys():
            raise ValueError(f"No such quirk: {unknown}")
        self.quirks.update(quirks)

    def shared_prefix(self, seen):
        """What a prefix cache would hold of a request, in tokens. Use it for `cached`."""
        texts = [
            json.dumps([s.body.get("tools"), s.body["messages"]])
            for s in (seen, *self.requests[-1:])
        ]
        return len(os.path.commonprefix(texts)) // 4 if self.requests else 0

    def say(self, *replies):
        """Queue answers: text, a Reply, or a function of the request."""
        self.script.extend(replies)

    @property
    def last(self):
        return self.requests[-1]

    @property
    def refusals(self):
        return [seen.refusal for seen in self.requests if seen.refusal]

    @property
    def summaries(self):
        return [seen for seen in self.requests if seen.is_summary]

    def close(self):
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self, tls):
        app = web.Application(client_max_size=2**30)
        app.router.add_route("*", "/{path:.*}", self._route)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=tls).start()
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _route(self, request):
        if any("not-a-real-key" in value for value in request.headers.values()):
            return self._key_probe(request)
        if request.path == "/copilot_internal/user":
            return self._github_user(request)
        if request.path in ("/models", "/v1/models", "/capi/models", "/openai/v1/models"):
            self.listings.append(request)
            if self.listing_hangs:
                await asyncio.Event().wait()
            if self.listing_key not in request.headers.get("Authorization", ""):
                return web.json_response({"error": {"message": "wrong key"}}, status=401)
            if self.listing_status != 200:
                return web.json_response({"error": {"message": "no"}}, status=self.listing_status)
            official = request.path == "/capi/models"
            return web.json_response({"data": self.official_models if official else self.models})
        if request.path.endswith("/embeddings"):
            texts = (await request.json())["input"]
            return web.json_response({"data": [{"embedding": [1.0, 0.5]} for _ in texts]})
        for suffix, wire in ROUTES.items():
            if request.path.endswith(suffix):
                return await self._infer(request, wire)
        raise web.HTTPNotFound

    def _key_probe(self, request):
        """Like llama.cpp and OpenRouter, it lists its models whatever the key."""
        self.key_probes.append(request.method)
        if request.method == "GET":
            return web.json_response({"data": self.models})
        status, words = (401, "wrong key") if self.checks_keys else (400, "model is required")
        return web.json_response({"error": {"message": words}}, status=status)

    def _github_user(self, request):
        if GITHUB_TOKEN not in request.headers.get("Authorization", ""):
            return web.json_response({"message": "Bad credentials"}, status=401)
        quota = {
            "entitlement": 300,
            "remaining": 200,
            "percent_remaining": 66.7,
            "overage_count": 0,
            "overage_permitted": False,
            "unlimited": False,
        }
        user = {"login": "tester", "copilot_plan": "individual"}
        user["endpoints"] = {"api": f"{self.url}/capi"}
        return web.json_response({**user, "quota_snapshots": {"premium_interactions": quota}})

    def _choose(self, seen):
        if seen.is_summary:
            text = f"<overview>SUMMARY {seen.number}</overview>"
            return self.summary or Reply(text, end=self.summary_end)
        reply = self.script.popleft() if self.script else self.answer
        reply = reply(seen) if callable(reply) else reply
        return Reply(reply) if isinstance(reply, str) else reply

    def _check(self, seen):
        try:
            rules.check(seen, self)
            for name in sorted(self.quirks):
                QUIRKS[name](seen, self)
            check_output_limit(seen, self.output_limit)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise Refusal(f"The request body is malformed: {error!r}") from error

    def _signs(self, reply, seen):
        if seen.wire == "responses":
            return reply.reasoning and rules.asks_for_encryption(seen.body)
        if seen.wire == "anthropic" or reply.reasoning_field == "reasoning_details":
            return reply.reasoning
        return reply.calls and "gemini" in self.quirks

    def _issue(self, reply, seen):
        """Gives a reply this provider's ids and signature, and notes what may come back."""
        if "mistral" in self.quirks and not reply.call_ids:
            reply = replace(reply, call_ids=[uuid.uuid4().hex[:9] for _ in reply.calls])
        if self._signs(reply, seen):
            reply = replace(reply, signature=f"signed{uuid.uuid4().hex}")
            self.signatures[reply.signature] = (seen.is_official, reply.reasoning)
            self.signed_calls.update(id for id, *_ in reply.identified_calls(seen))
        if reply.reasoning and seen.wire == "completions":
            self.emitted_fields.add(reply.reasoning_field)
            if reply.reasoning_field == "reasoning_details":
                self.emitted_fields.add("reasoning")
        elif reply.reasoning and not reply.signature:
            self.emitted_fields.add(rules.PLAIN_REASONING)
        return reply

    async def _infer(self, request, wire):
        raw = await request.read()
        headers = {name.lower(): value for name, value in request.headers.items()}
        number = len(self.requests) + 1
        seen = Seen(number, wire, request.path_qs, headers, json.loads(raw), len(raw) // 4)
        seen.cached = self.cached(seen)
        self.requests.append(seen)
        try:
            if self.is_strict:
                self._check(seen)
        except Refusal as refusal:
            seen.refusal = str(refusal)
            return web.json_response(refusal.body(wire), status=refusal.status)
        if self.window and seen.tokens > self.window:
            return web.json_response(overflow(wire, seen.tokens, self.window), status=400)
        reply = self._issue(self._choose(seen), seen)
        if reply.body is not None:
            text = reply.body if isinstance(reply.body, str) else json.dumps(reply.body)
            headers = {"Content-Type": reply.content_type, **reply.headers}
            return web.Response(body=text.encode(), status=reply.status, headers=headers)
        if reply.status != 200:
            error = {"error": {"message": reply.text}}
            return web.json_response(error, status=reply.status, headers=reply.headers)
        try:
            if reply.end == "silent":
                await asyncio.Event().wait()
            if not seen.body.get("stream"):
                await asyncio.sleep(reply.pause)
                return web.json_response(whole(wire, reply, seen))
            return await self._stream(request, reply, seen)
        except (asyncio.CancelledError, ConnectionError):
            seen.hung_up = True
            raise

    async def _stream(self, request, reply, seen):
        response = web.StreamResponse(
            headers={"Content-Type": "text/event-stream", **reply.headers}
        )
        await response.prepare(request)
        for event in events_of(reply, seen):
            if event is None:
                if reply.end == "stall":
                    await asyncio.Event().wait()
                if reply.end == "cut":
                    await asyncio.sleep(0.1)
                    request.transport.close()
                    return response
                continue
            await response.write(framed(event))
            if reply.pause:
                await asyncio.sleep(reply.pause)
        return response

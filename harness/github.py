"""A script of GitHub on loopback, at the addresses that an Enterprise Server has.

It holds requests to GitHub's documentation of the device flow, of refreshing, and of pull
requests. Copilot's models are the scripted provider's.
"""

import asyncio
import json
import secrets
import time
import zlib

import aiohttp
from aiohttp import web

from harness.git_server import Repository, refusal, serve_git, serve_repository_api
from harness.provider import GITHUB_TOKEN, Provider, official_model
from harness.wires import Refusal

CLIENT_ID = "Iv23liInventedClient"
DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code"


class GitHub(Provider):
    def reset(self):
        super().reset()
        self.accounts = {GITHUB_TOKEN: "tester"}  # The key is a token.
        self.refresh_tokens = {}  # The value is the token that it replaces.
        self.token_seconds = None  # A GitHub App's tokens expire, and an OAuth App's do not.
        self.code_seconds, self.interval = 900, 0.05
        self.codes = {}
        self.poll_errors = []  # The next polls get these, or this status.
        self.polls = []
        self.refreshes = self.user_lookups = 0
        self.has_device_flow = True
        self.auto_choice = "fake-official"
        self.auto_paths = {"/capi/auto", "/capi/models/session"}
        self.auto_asked = []
        self.auto_tokens = {}  # The value is the model that the token is good for.
        self.auto_seconds = 3_600
        self.scopes = {}  # The key is a token of an OAuth app.
        self.refusals_by_path = {}  # The value is a status and GitHub's words.
        self.plans = {}  # An account that is named here has only these models.
        self.quota = {"entitlement": 300, "remaining": 200, "unlimited": False}
        self.repositories = {}
        self.moved = {}  # The value is a repository's new address.
        self.git_credentials, self.git_pause = [], 0
        self.mcp_url, self.mcp_pause = "", 0
        self.mcp_calls = []  # Each is an account and a tool's name.

    @property
    def valves(self):
        """They send both the pipe and the runtime here."""
        runtime = json.dumps({"COPILOT_DEBUG_GITHUB_API_URL": self.url})
        return {"GH_HOST": self.url, "GH_CLIENT_ID": CLIENT_ID, "CUSTOM_ENV_VARS": runtime}

    def add_token(self, login):
        token = f"ghu_{secrets.token_hex(18)}"
        self.accounts[token] = login
        return token

    def noreply(self, login):
        return f"{zlib.crc32(login.encode())}+{login}@users.noreply.127.0.0.1"

    def add_repository(self, name, root, **options):
        self.repositories[name] = Repository(name, root / "repositories" / name, **options)
        return self.repositories[name]

    def enter(self, user_code, login):
        """As the person does on GitHub's page."""
        (code,) = (code for code in self.codes.values() if code["user_code"] == user_code)
        code["login"] = login

    def login_of(self, request):
        return self.accounts.get(request.headers.get("Authorization", "").split(" ")[-1])

    async def _route(self, request):
        if request.path.startswith("/login/"):
            return await self._sign_in(request)
        is_private = request.path.startswith(("/api/v3/", "/capi/", "/copilot_internal/", "/mcp"))
        if is_private and not self.login_of(request):
            return web.json_response({"message": "Bad credentials"}, status=401)
        if status_and_words := self.refusals_by_path.get(request.path):
            return refusal(*status_and_words)
        if request.path == "/capi/models" and (plan := self.plans.get(self.login_of(request))):
            return web.json_response({"data": [m for m in self.official_models if m["id"] in plan]})
        if request.path == "/api/v3/user":
            self.user_lookups += 1
            login = self.login_of(request)
            scopes = self.scopes.get(request.headers["Authorization"].split(" ")[-1], "")
            user = {"login": login, "id": zlib.crc32(login.encode())}
            return web.json_response(user, headers={"X-OAuth-Scopes": scopes.replace(" ", ", ")})
        if request.path == "/copilot_internal/user":
            user = {"login": self.login_of(request), "copilot_plan": "individual"}
            user |= {"quota_snapshots": {"premium_interactions": self.quota}}
            user |= {"quota_reset_date": "2030-02-01"}
            return web.json_response(user | {"endpoints": {"api": f"{self.url}/capi"}})
        if request.path.startswith("/api/v3/repos/"):
            return await serve_repository_api(self, request)
        if ".git/" in request.path:
            return await serve_git(self, request)
        if request.path in self.auto_paths:
            return await self._auto(request)
        if request.path == "/mcp" and self.mcp_url:
            return await self._mcp(request)
        return await super()._route(request)

    async def _auto(self, request):
        """GitHub does not document these two answers. They are as its own clients read them."""
        self.auto_asked.append(await request.json())
        name, token = self.auto_choice, secrets.token_hex(20)
        self.auto_tokens[token] = name
        self._loop.call_later(self.auto_seconds, self.auto_tokens.pop, token, None)
        entry = next((m for m in self.official_models if m["id"] == name), official_model(name))
        answer = {"session_token": token, "expires_at": int(time.time()) + 3600}
        answer |= {"discounted_costs": {name: 0.1}, "selected_model": entry}
        if request.path.endswith("/session"):
            answer |= {"selected_model": name, "available_models": [name]}
        return web.json_response(answer)

    def _check(self, seen):
        super()._check(seen)
        hidden = [m["id"] for m in self.official_models if not m["model_picker_enabled"]]
        token = seen.headers.get("copilot-session-token")
        if (token or seen.model in hidden) and self.auto_tokens.get(token) != seen.model:
            raise Refusal("Requested model not available for session")

    async def _mcp(self, request):
        """The real server is behind this check of the token."""
        if request.method != "POST":
            raise web.HTTPMethodNotAllowed(request.method, ["POST"])
        if (body := await request.json()).get("method") == "tools/call":
            self.mcp_calls.append((self.login_of(request), body["params"]["name"]))
            if body["params"]["name"] == "get_job_logs":
                assert "actions" in request.headers["X-MCP-Toolsets"].split(",")
        await asyncio.sleep(self.mcp_pause)
        headers = {k: v for k, v in request.headers.items() if k.lower() != "host"}
        sending = aiohttp.request("POST", self.mcp_url, data=await request.read(), headers=headers)
        async with sending as answer:
            kind = {"Content-Type": answer.content_type}
            response = web.StreamResponse(status=answer.status, headers=kind)
            await response.prepare(request)
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
        return response

    async def _sign_in(self, request):
        form = await request.post()
        if request.method != "POST" or request.headers.get("Accept") != "application/json":
            return web.Response(text="error=this+is+form+encoded")
        if form.get("client_id") != CLIENT_ID:
            return web.json_response({"error": "Not Found"}, status=404)
        if not self.has_device_flow:
            return web.json_response({"error": "device_flow_disabled"}, status=400)
        if request.path == "/login/device/code":
            return web.json_response(self._new_code(form.get("scope", "")))
        if request.path != "/login/oauth/access_token":
            raise web.HTTPNotFound
        grant = {DEVICE_GRANT: self._poll, "refresh_token": self._refresh}.get(form["grant_type"])
        answer = grant(form) if grant else "unsupported_grant_type"
        if isinstance(answer, int):
            return web.Response(status=answer, text="<html>Unicorn!")
        return web.json_response({"error": answer} if isinstance(answer, str) else answer)

    def _new_code(self, scope):
        code = {
            "device_code": secrets.token_hex(20),
            "user_code": f"WDJB-{len(self.codes):04}",
            "verification_uri": f"{self.url}/login/device",
            "expires_in": self.code_seconds,
            "interval": self.interval,
        }
        self.codes[code["device_code"]] = code | {"polled_at": time.monotonic(), "scope": scope}
        return code

    def _poll(self, form):
        if not (code := self.codes.get(form["device_code"])):
            return "incorrect_device_code"
        is_early = time.monotonic() - code["polled_at"] < code["interval"]
        code["polled_at"] = time.monotonic()
        self.polls.append("early" if is_early else "in time")
        error = self.poll_errors.pop(0) if self.poll_errors else None
        if is_early or error == "slow_down":
            code["interval"] += 5 * self.interval  # GitHub's adds five seconds.
            return {"error": "slow_down", "interval": code["interval"]}
        if error or "login" not in code:
            return error or "authorization_pending"
        answer = self._grant(self.codes.pop(form["device_code"])["login"])
        self.scopes[answer["access_token"]] = "" if self.token_seconds else code["scope"]
        return answer

    def _refresh(self, form):
        self.refreshes += 1
        if self.poll_errors:
            return self.poll_errors.pop(0)
        if not (old := self.refresh_tokens.pop(form["refresh_token"], None)):
            return "bad_refresh_token"
        return self._grant(self.accounts.pop(old))

    def _grant(self, login):
        answer = {"access_token": self.add_token(login), "token_type": "bearer", "scope": ""}
        if self.token_seconds:
            refresh_token = f"ghr_{secrets.token_hex(38)}"
            self.refresh_tokens[refresh_token] = answer["access_token"]
            answer |= {"expires_in": self.token_seconds, "refresh_token": refresh_token}
            answer["refresh_token_expires_in"] = 15_897_600
        return answer

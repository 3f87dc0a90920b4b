"""GitHub's addresses for GH_HOST, and requests to them."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp
from yarl import URL

from copilot_pipe.config.settings import GITHUB_COM, Settings
from copilot_pipe.core.disk import path_name
from copilot_pipe.core.downloads import read_at_most
from copilot_pipe.core.errors import TokenRefusedError, UnreachableError
from copilot_pipe.core.json_values import Json, parse_json
from copilot_pipe.core.languages.english import Say
from copilot_pipe.providers.http import network_error

GITHUB = "GitHub"
GITHUB_SECONDS = 20
MAX_GITHUB_BYTES = 2_000_000


@dataclass(frozen=True, repr=False)
class GitHubClient:
    web: URL
    http: aiohttp.ClientSession
    token: str = ""

    @property
    def api(self) -> URL:
        """Enterprise Server has its API under a path, and GitHub's own sites on a subdomain."""
        is_hosted = self.web == GITHUB_COM or str(self.web.host).endswith(".ghe.com")
        return self.web.with_host(f"api.{self.web.host}") if is_hosted else self.web / "api/v3"

    @property
    def mcp(self) -> URL:
        """An Enterprise Server has none, unless its admin puts one at this path."""
        if self.web == GITHUB_COM:
            return URL("https://api.githubcopilot.com/mcp/")
        is_hosted = str(self.web.host).endswith(".ghe.com")
        return (
            self.web.with_host(f"copilot-api.{self.web.host}") if is_hosted else self.web
        ) / "mcp"

    async def request(self, url: URL, method: str = "", **body: Any) -> Any:
        """Give the answer's JSON, also that of a refusal. A body makes it a POST by default."""
        return (await self._send(url, method or ("POST" if body else "GET"), body))[0]

    async def scopes(self) -> set[str]:
        """Tokens of GitHub Apps and fine-grained ones have none."""
        _, headers = await self._send(self.api / "user", "GET", {})
        return set(headers.get("x-oauth-scopes", "").replace(",", " ").split())

    async def _send(self, url: URL, method: str, body: Json) -> tuple[Any, Mapping[str, str]]:
        headers = {"accept": "application/json"}
        headers |= {"authorization": f"Bearer {self.token}"} if self.token else {}
        try:
            async with (
                asyncio.timeout(GITHUB_SECONDS),
                self.http.request(
                    method, url, headers=headers, allow_redirects=not body, **body
                ) as response,
            ):
                answer = parse_json(await read_at_most(response, MAX_GITHUB_BYTES))
        except (aiohttp.ClientError, TimeoutError) as error:
            raise network_error(GITHUB, error) from None
        if response.status == 401 and self.token:
            raise TokenRefusedError
        if response.status >= 500 or answer is None:
            raise UnreachableError(Say.unreachable, GITHUB, detail=f"HTTP {response.status}")
        return answer, response.headers


def github_folder(settings: Settings, user_id: str) -> Path:
    """The folder holds the user's sign-in, and the branches that were pushed for them."""
    return settings.state_dir / "github" / path_name(user_id)

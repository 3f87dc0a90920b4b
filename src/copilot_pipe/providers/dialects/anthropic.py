"""Anthropic's API."""

import aiohttp
from yarl import URL

from copilot_pipe.providers.dialects.base import Dialect
from copilot_pipe.providers.listing import OUTPUT_KEYS, Models, fetch_models
from copilot_pipe.providers.sources import Endpoint, WireName


class AnthropicDialect(Dialect):
    def root(self, url: URL) -> URL:
        return url.with_path(url.path.rstrip("/").removesuffix("/v1") + "/v1", keep_query=True)

    def wire(self, chosen: WireName) -> WireName:
        return "anthropic"

    def key_header(self, key: str) -> dict[str, str]:
        return {"x-api-key": key}

    async def list_models(self, http: aiohttp.ClientSession, endpoint: Endpoint) -> Models:
        url = endpoint.url("models").update_query(limit=1000)
        return await fetch_models(http, endpoint, url, ("max_tokens", *OUTPUT_KEYS))

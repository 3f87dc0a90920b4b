"""The host's own connections, and the headers that it would send on one."""

from __future__ import annotations

from copilot_pipe.config.endpoint_entries import HostConnection
from copilot_pipe.openwebui.names import webui
from copilot_pipe.openwebui.queries import WebUIPart, host_query, host_user
from copilot_pipe.openwebui.request import ChatRequest


class HostConnections:
    async def enabled(self) -> list[HostConnection]:
        """List the enabled connections in the order in which the host prefers them."""
        return []

    async def headers(
        self,
        request: ChatRequest,
        url: str,
        templates: dict[str, str],
        connection: HostConnection | None,
    ) -> dict[str, str]:
        """Fill in the templates for this user, and add the headers that the host would send."""
        return {}


class WebUIConnections(WebUIPart, HostConnections):
    @host_query
    async def enabled(self) -> list[HostConnection]:
        found = []
        enabled, urls, keys, configs = await webui.openai.get_openai_runtime_config()
        for index, url in enumerate(urls if enabled else ()):
            options = configs.get(str(index), configs.get(url, {}))
            key = keys[index] if index < len(keys) else ""
            found.append(HostConnection("openai", index, url, key, options))
        enabled, urls, configs = await webui.ollama.get_ollama_runtime_config()
        for index, url in enumerate(urls if enabled else ()):
            options = webui.ollama.resolve_api_config(configs, index, url)
            found.append(HostConnection("ollama", index, url, options.get("key") or "", options))
        return [connection for connection in found if connection.options.get("enable", True)]

    @host_query
    async def headers(
        self,
        request: ChatRequest,
        url: str,
        templates: dict[str, str],
        connection: HostConnection | None,
    ) -> dict[str, str]:
        if not request.http:
            return {}
        key, options = "", {"auth_type": "none", "headers": templates}
        if connection and connection.kind == "openai":
            url, key, options = await webui.openai.get_openai_connection(connection.index)
        built, cookies = await webui.openai.get_headers_and_cookies(
            request.http, url, key, options, request.metadata, user=host_user(request)
        )
        headers = {name.lower(): value for name, value in built.items()}
        if cookies and options.get("forward_cookies"):
            headers["cookie"] = "; ".join(f"{name}={value}" for name, value in cookies.items())
        return headers

"""Azure OpenAI, where a model's id is the name of a deployment."""

from urllib.parse import quote

import aiohttp
from yarl import URL

from copilot_pipe.core.errors import NoSuchRouteError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.providers.dialects.base import Dialect
from copilot_pipe.providers.listing import Models
from copilot_pipe.providers.sources import Endpoint, WireName
from copilot_pipe.providers.wires.table import WIRES


class AzureDialect(Dialect):
    has_list = False  # Azure lists base models, but requests go to deployments.
    names_true_model = True

    def root(self, url: URL) -> URL:
        return url.with_path(f"{url.path}/".partition("/openai/")[0].rstrip("/"), keep_query=True)

    def key_header(self, key: str) -> dict[str, str]:
        return {"api-key": key}

    def inference_url(self, endpoint: Endpoint, model: str, wire: WireName) -> URL:
        path, version = WIRES[wire].path, endpoint.azure_api_version
        if not version:
            return endpoint.url(f"openai/v1/{path}").without_query_params("api-version")
        if wire == "completions":
            path = f"deployments/{quote(model, safe='')}/{path}"
        return endpoint.url(f"openai/{path}").update_query({"api-version": version})

    async def list_models(self, http: aiohttp.ClientSession, endpoint: Endpoint) -> Models:
        raise NoSuchRouteError(Say.azure_needs_models, endpoint.label)

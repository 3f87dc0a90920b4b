"""The dialects by name, and which of them a source speaks."""

import aiohttp

from copilot_pipe.core.errors import TooLongError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import Prompt
from copilot_pipe.core.text import Text
from copilot_pipe.providers.dialects.anthropic import AnthropicDialect
from copilot_pipe.providers.dialects.azure import AzureDialect
from copilot_pipe.providers.dialects.base import Dialect, Learner, Preflight
from copilot_pipe.providers.dialects.ollama import OllamaDialect, recognise_ollama
from copilot_pipe.providers.listing import Models
from copilot_pipe.providers.routes import Model, Route
from copilot_pipe.providers.sources import Endpoint

# The names are the choices of BYOK_TYPE. The first is the default.
DIALECTS = {"openai": Dialect(), "anthropic": AnthropicDialect(), "azure": AzureDialect()}


class CopilotPreflight(Preflight):
    async def before(self, prompt: Prompt, size: int) -> None:
        """Copilot would take the prompt, and bill more for it."""
        if size > (route := self.client.route).window:
            raise TooLongError(Text(Say.over_limit, source=route.source.label))


def dialect_of(route: Route) -> Dialect:
    is_ollama = route.wire == "ollama" or route.profile.cuts_prompts
    name = route.endpoint.dialect if route.endpoint else "openai"
    return OllamaDialect() if is_ollama else DIALECTS[name]


def preflight_of(client: Learner) -> Preflight:
    route = client.route
    return (dialect_of(route).preflight if route.is_byok_model else CopilotPreflight)(client)


async def list_endpoint(http: aiohttp.ClientSession, endpoint: Endpoint) -> Models:
    dialect = dialect_of(Route.to(Model(id=""), endpoint))
    return await recognise_ollama(http, endpoint, await dialect.list_models(http, endpoint))

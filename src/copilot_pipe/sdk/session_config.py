"""SessionConfig: all that a session is opened with, behind the compaction gate."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from copilot_pipe.compaction.gate import InfiniteSessionConfig
from copilot_pipe.core.json_values import Json
from copilot_pipe.core.messages import Message, ToolSpec
from copilot_pipe.providers.profiles import bare_name

# The stand-in key must not be blank, nor the type "azure": the runtime would then ask the cloud
# for this server's own identity token.
STAND_IN_PROVIDER = {
    "name": "byok",
    "type": "openai",
    "base_url": "https://byok.invalid",
    "api_key": "stand-in-5c1e7f0b9a4d",  # The runtime blanks these letters in tools' results.
}
# Near its limit the runtime summarises and drops messages whatever `enabled` says, so it is told
# of no limit. The pipe applies the gate, with the model's real window.
UNLIMITED_WINDOW = 1_000_000_000
# The runtime hides some older models that Copilot still lists, such as gpt-4.1, by their names.
# The runtime is therefore also told of each model under an alias with this prefix.
# https://github.com/github/copilot-sdk/issues/334
MODEL_ALIAS = "listed."


@dataclass(frozen=True)
class Subagent:
    name: str
    description: str
    prompt: str
    display_name: str


@dataclass(frozen=True, repr=False)
class SessionConfig:
    """Sessions with equal configs are interchangeable, so one can be opened in advance."""

    model: str
    github_token: str  # A BYOK model has no token.
    infinite_sessions: InfiniteSessionConfig
    context_tier: Literal["default", "long_context"] = "default"
    tools: tuple[ToolSpec, ...] = ()
    subagents: tuple[Subagent, ...] = ()
    asks_no_model: bool = False  # The session only lends the tools or the text of a family.
    # The rest is for official models only, whose requests the runtime makes.
    system: str = ""
    reasoning_effort: str | None = None
    history: tuple[Message, ...] = ()


def family_config(model: str) -> SessionConfig:
    """A session of the model's family that reaches neither GitHub nor a provider."""
    return SessionConfig(bare_name(model) or "none", "", {"enabled": False}, asks_no_model=True)


def model_options(config: SessionConfig) -> Json:
    """The arguments of `create_session` that choose the model."""
    if config.github_token:
        return {
            "model": config.model,
            "github_token": config.github_token,
            "reasoning_effort": config.reasoning_effort,
            "context_tier": None if config.context_tier == "default" else config.context_tier,
            "capi": {"enable_web_socket_responses": False},  # WebSockets would bypass the gateway.
            "hooks": {"on_user_prompt_transformed": keep_prompt},
        }
    if config.asks_no_model:  # Under a named provider, the runtime would not know the family.
        provider = {key: value for key, value in STAND_IN_PROVIDER.items() if key != "name"}
        return {"provider": provider, "model": config.model}
    from copilot.session import ModelCapabilitiesOverride, ModelSupportsOverride

    # Only a named provider's limits override what the runtime knows of a model's name.
    limits = dict.fromkeys(("max_prompt_tokens", "max_context_window_tokens"), UNLIMITED_WINDOW)
    sees = ModelCapabilitiesOverride(supports=ModelSupportsOverride(vision=True))
    return {
        "providers": [STAND_IN_PROVIDER],
        "models": [{"id": config.model, "provider": "byok", "capabilities": sees, **limits}],
        "model": f"byok/{config.model}",
    }


# https://github.com/github/copilot-sdk/issues/1297
async def keep_prompt(hook_input: Json, _: object) -> Json:
    """The runtime would put the time before each message, which the chat does not show."""
    return {"modifiedTransformedPrompt": hook_input["prompt"]}

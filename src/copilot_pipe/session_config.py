"""SessionConfig: one typed value, used unchanged whenever a session is opened or resumed."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

from .compaction import CompactionPolicy
from .request import Json
from .route import Route

# The gateway puts in the real address and key. The stand-in key must not be blank, nor the type
# "azure": the runtime would then ask the cloud for this server's own identity token.
STAND_IN_PROVIDER = {"name": "byok", "base_url": "https://byok.invalid", "api_key": "stand-in"}
BUILTIN_AGENTS = [
    "explore",
    "task",
    "general-purpose",
    "code-review",
    "research",
    "security-review",
]
# The built-in agents choose models of their own; this one inherits the chat's.
HELPER_AGENT = {
    "name": "helper",
    "description": "Does one self-contained task with your tools.",
    "prompt": "Do the task that you are given, then report the result briefly.",
}


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: Json


@dataclass(frozen=True)
class Equipment:
    """What the agent is given to work with."""

    workspace: Path | None = None
    builtin_tools: tuple[str, ...] = ()
    tools: tuple[ToolSpec, ...] = ()
    sandbox: Json | None = field(default=None, repr=False)
    shell_setup: str = ""

    @property
    def needs_vetting(self) -> bool:
        """A sandbox checks paths itself, and the hook would slow every turn."""
        return "view" in self.builtin_tools and not self.sandbox


class SessionOptions(TypedDict, total=False):
    model: str
    providers: list[Any]
    models: list[Any]
    github_token: str
    reasoning_effort: Any
    capi: Any
    infinite_sessions: Any


@dataclass(frozen=True)
class SessionConfig:
    options: SessionOptions = field(repr=False)
    equipment: Equipment
    # Left out of comparisons: a live session can take a new one.
    system_prompt: str = field(compare=False, repr=False)


def build_session_config(
    route: Route, policy: CompactionPolicy, effort: str, system_prompt: str, equipment: Equipment
) -> SessionConfig:
    options: SessionOptions = {"infinite_sessions": policy.infinite_sessions}
    if endpoint := route.endpoint:
        anthropic = endpoint.wire == "anthropic"
        dialect = {"type": "anthropic"} if anthropic else {"wire_api": endpoint.wire}
        # Only a named provider's limits override what the runtime knows of a model's name.
        limits = dict.fromkeys(
            ("max_prompt_tokens", "max_context_window_tokens"), policy.runtime_limit
        )
        options["providers"] = [{**STAND_IN_PROVIDER, "type": "openai", **dialect}]
        options["models"] = [{"id": route.model.id, "provider": "byok", **limits}]
        options["model"] = f"byok/{route.model.id}"
    else:
        options["model"] = route.model.runtime_id
        options["github_token"] = route.github_token
        options["reasoning_effort"] = route.effort(effort)
        options["capi"] = {"enable_web_socket_responses": False}  # they would bypass the gateway
    return SessionConfig(options, equipment, system_prompt)

"""The chat's parameters: all that the host would send to its own connection, and none of ours."""

from __future__ import annotations

import re

from copilot_pipe.config.overrides import valve_named
from copilot_pipe.core.json_values import Json, as_count
from copilot_pipe.providers.routes import Route

REQUEST_FIELDS = (
    *("model", "messages", "input", "instructions", "system", "tools", "stream", "stream_options"),
    *("n", "logprobs", "top_logprobs", "metadata", "params", "features", "files"),
)
TOOL_PARAMETERS = ("tool_choice", "parallel_tool_calls")
OUTPUT_PARAMETERS = ("max_tokens", "max_completion_tokens")
OFFICIAL_PARAMETERS = ("reasoning_effort", "response_format", *TOOL_PARAMETERS)
# With these, OpenRouter and LiteLLM would run other models than BYOK_MODELS allows.
MODEL_CHOOSERS = ("models", "fallbacks")


def given_parameters(body: Json, route: Route) -> Json:
    is_open = route.endpoint and not route.endpoint.models
    withheld = REQUEST_FIELDS + (() if is_open else MODEL_CHOOSERS)
    parameters = {
        name: value
        for name, value in body.items()
        if name not in withheld and not valve_named(name) and value not in (None, "", [])
    }
    if isinstance(parameters.get("stop"), str):
        parameters["stop"] = [parameters["stop"]]
    # The host's field holds text such as `15:-100, 7:5`.
    if isinstance(biases := parameters.get("logit_bias"), str):
        pairs = re.findall(r"(\d{1,9}) ?: ?(-?\d{1,9})", biases)
        parameters["logit_bias"] = {token: max(-100, min(int(bias), 100)) for token, bias in pairs}
    if "reasoning_effort" in parameters:
        parameters["reasoning_effort"] = str(parameters["reasoning_effort"]).strip().lower()
    return parameters


def read_parameters(body: Json, route: Route, default_effort: str) -> Json:
    """An official model gets only those that the runtime too would send, or the answer needs."""
    parameters = given_parameters(body, route)
    if route.is_byok_model:
        return parameters
    asked = {name: parameters[name] for name in OFFICIAL_PARAMETERS if name in parameters}
    return {"reasoning_effort": default_effort, **asked}


def asked_output_limit(parameters: Json) -> int:
    return as_count(parameters.get("max_completion_tokens") or parameters.get("max_tokens"))

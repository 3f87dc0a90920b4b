"""What an API caller has sent reaches the model, or is refused by name."""

from __future__ import annotations

from dataclasses import replace

from copilot_pipe.core.errors import UnsupportedParameterError
from copilot_pipe.core.images import image_details
from copilot_pipe.core.json_values import Json, as_object
from copilot_pipe.openwebui.delivery import API_ROUTES
from copilot_pipe.openwebui.request import ChatRequest
from copilot_pipe.providers.attempt import ModelRequest
from copilot_pipe.providers.losses import is_neutral
from copilot_pipe.providers.parameters import MODEL_CHOOSERS, given_parameters
from copilot_pipe.providers.routes import Route

# A reply has one choice, with text and tool calls, so it could not hold what these ask for.
UNANSWERABLE = (
    "n",
    "logprobs",
    "top_logprobs",
    "audio",
    "modalities",
    "functions",
    "function_call",
)
# The next fields would stand in for the chat or for its model, and so can be withheld.
STAND_INS = ("input", "instructions", "system", *MODEL_CHOOSERS)
UNREAD_MESSAGE_FIELDS = ("audio", "function_call", "prefix", "partial")


async def callers_fields(request: ChatRequest) -> Json:
    """The body less the parameters that the host has added from the model's settings."""
    names = set(request.body)
    if request.http:
        is_direct = request.http.url.path.endswith(API_ROUTES)
        sent = as_object(await request.http.json()) if is_direct else {}
        names = {*sent, *as_object(sent.get("params"))}
        # The host renames these fields of Anthropic's.
        names |= {"stop"} if "stop_sequences" in sent else set()
        names |= {"reasoning_effort", "response_format"} if "output_config" in sent else set()
    return {name: value for name, value in request.body.items() if name in names}


def refuse_unsupported(fields: Json, passed_on: Json, messages: list[Json]) -> None:
    unsent = (*UNANSWERABLE, *(name for name in STAND_INS if name not in passed_on))
    names = [name for name in unsent if not is_neutral(name, fields.get(name))]
    names += [f"messages[].{n}" for n in UNREAD_MESSAGE_FIELDS if any(m.get(n) for m in messages)]
    names += ["role: function"] if any(m["role"] == "function" for m in messages) else []
    if names:
        raise UnsupportedParameterError(names)


async def as_caller_asked(request: ModelRequest, call: ChatRequest, route: Route) -> ModelRequest:
    """The agent's request with all of the caller's parameters, on an official model too."""
    fields, prompt = await callers_fields(call), request.prompt
    parameters = given_parameters(fields, route)
    refuse_unsupported(fields, parameters, call.messages)
    if parameters or any(image_details(prompt.messages)) or any(m.name for m in prompt.messages):
        # The runtime would drop most of them, so the pipe builds the request.
        request = request.rebuilt(replace(prompt, parameters=prompt.parameters | parameters))
    if not request.by_user:  # A refusal at a later step would throw paid work away.
        return request
    images = ("image_url", "detail") if image_details(prompt.messages) else ()
    return replace(request, demanded=frozenset([*parameters, *images]))

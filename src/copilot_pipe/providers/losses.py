"""Which of the parameters that were asked for a request has lost on the way to its wire."""

from __future__ import annotations

from copilot_pipe.core.json_values import Json, as_object
from copilot_pipe.core.messages import Prompt
from copilot_pipe.providers.parameters import OUTPUT_PARAMETERS, TOOL_PARAMETERS

# A request means the same with these values as without them.
NEUTRAL_VALUES: Json = {
    **dict.fromkeys(("frequency_penalty", "presence_penalty", "logprobs", "top_logprobs"), 0),
    **dict.fromkeys(("n", "temperature", "top_p", "parallel_tool_calls"), 1),
    "tool_choice": "auto",
    "response_format": {"type": "text"},
    "modalities": ["text"],
}
# Other wires have a parameter in these fields.
OTHER_FIELDS = {
    "stop": ("stop_sequences",),
    "user": ("metadata",),
    "parallel_tool_calls": ("tool_choice",),
    "response_format": ("text", "output_config", "format"),
}


def is_neutral(name: str, value: object) -> bool:
    return value in (None, "", [], {}, NEUTRAL_VALUES.get(name))


def has_effort(body: Json) -> bool:
    thinking = as_object(body.get("thinking"))
    levels = (as_object(body.get(name)).get("effort") for name in ("reasoning", "output_config"))
    is_plain = body.get("reasoning_effort") not in (None, "none") or bool(body.get("think"))
    return is_plain or any(levels) or "budget_tokens" in thinking


def lost_parameters(asked: Prompt, shaped: Prompt, body: Json) -> list[str]:
    """`shaped` is the prompt from which the body was built."""
    fields = {*body, *as_object(body.get("options"))}

    def is_kept(name: str, value: object) -> bool:
        if name == "reasoning_effort":
            return value == "none" or has_effort(body)
        if name in OUTPUT_PARAMETERS or (name in TOOL_PARAMETERS and not shaped.tools):
            return True  # Such a limit is lowered or left out only where no answer can reach it.
        is_in_words = name == "response_format" and value == {"type": "json_object"}
        return is_in_words or not fields.isdisjoint((name, *OTHER_FIELDS.get(name, ())))

    given = asked.parameters.items()
    return [name for name, value in given if not (is_neutral(name, value) or is_kept(name, value))]

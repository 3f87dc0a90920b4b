"""A model's abilities and quirks, as data.

They come from the table here, then the model list, then what the endpoint has refused.
"""

from __future__ import annotations

import re
from typing import Literal, Self

from pydantic import BaseModel, model_serializer

from copilot_pipe.core.json_values import Json, digest_of
from copilot_pipe.core.messages import ToolSpec
from copilot_pipe.providers.sources import WireName

EFFORT_ORDER = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


class Profile(BaseModel, frozen=True):
    wire: WireName | None = None  # A model can need another route than its endpoint's.
    window: int | None = None
    output_limit: int | None = None
    sees_images: bool = True
    max_images: int | None = None
    calls_tools: bool = True
    streams: bool = True
    reasons: bool | None = None
    efforts: tuple[str, ...] | None = None  # With None, any effort that is asked for is sent.
    adaptive_thinking: bool = False
    thinks_unasked: bool = False  # Such a model hides its thinking, unless a summary is asked for.
    always_thinks: bool = False  # Such a model refuses to be told not to think.
    # https://github.com/deepseek-ai/DeepSeek-R1/issues/526
    opens_in_thought: bool = False  # Its template writes `<think>`, and the answer only closes it.
    tools_need_no_effort: bool = False
    limit_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    call_ids: Literal["plain", "nine_characters", "verbatim"] = "plain"
    has_system_role: bool = True
    answers_every_result: bool = False  # No user message may follow a tool's result.
    needs_reasoning: bool = False
    needs_signature: bool = False
    cuts_prompts: bool = False  # The server answers from part of a prompt that is too long.
    served_as: str = ""  # Its replies name this model, as those of an Azure deployment do.
    refused_fields: tuple[str, ...] = ()
    refused_tools: tuple[str, ...] = ()  # Digests let a mended tool be tried again.
    # Each field was refused only beside the parameters of this digest, which may be the cause.
    refused_beside: tuple[tuple[str, str], ...] = ()

    def changed(self, changes: ProfileChanges) -> Self:
        return self.model_copy(update=changes.model_dump()) if changes else self

    def for_parameters(self, parameters: Json) -> Self:
        given = digest_of(parameters) if self.refused_beside else ""
        names = (name for name, beside in self.refused_beside if beside == given)
        return self.changed(ProfileChanges(refused_fields=(*self.refused_fields, *names)))

    def refuses(self, tool: ToolSpec) -> bool:
        return bool(self.refused_tools) and digest_of(tool.text) in self.refused_tools

    def thinks_despite(self, parameters: Json) -> bool:
        """Whether the model must think, although the parameters ask for none."""
        is_unwanted = parameters.get("reasoning_effort") == "none"
        return is_unwanted and self.effort("none") not in (None, "none")

    def effort(self, wanted: str | None) -> str | None:
        """The deepest supported level that is not above the wanted one, else the lightest."""
        if wanted == "none" and self.always_thinks:
            wanted = "low"
        if self.efforts is None or not wanted:
            return wanted
        supported = [level for level in EFFORT_ORDER if level in self.efforts]
        if not supported or wanted not in EFFORT_ORDER:
            return None
        within = EFFORT_ORDER[: EFFORT_ORDER.index(wanted) + 1]
        return next((level for level in reversed(supported) if level in within), supported[0])


class ProfileChanges(Profile, frozen=True):
    """Only the fields that were named count. The others are left as they are."""

    def __bool__(self) -> bool:
        return bool(self.model_fields_set)

    @model_serializer
    def _named_fields(self) -> Json:
        return {name: getattr(self, name) for name in self.model_fields_set}


NO_SAMPLING = ("temperature", "top_p", "top_k")
# https://github.com/anomalyco/opencode/issues/1680
MISTRAL_RULES = ProfileChanges(call_ids="nine_characters", answers_every_result=True)
# Each pattern is tried on the model's name without its owner. A later row overrides an earlier.
# A row only saves a refused request: `corrections` learns the same from the endpoint's answer.
KNOWN_MODELS: tuple[tuple[str, ProfileChanges], ...] = (
    (r"(chat)?gpt-[34]", ProfileChanges(reasons=False)),
    (r"o\d|gpt-[5-9]", ProfileChanges(reasons=True, limit_field="max_completion_tokens")),
    (r"gpt-[\d.]+-chat", ProfileChanges(reasons=False)),
    (r"claude-3-7|claude-[a-z]+-[4-9]", ProfileChanges(output_limit=32_000)),
    (r"claude-(sonnet|opus)-4[.-][6-9](?!\d)", ProfileChanges(adaptive_thinking=True)),
    (r"claude-opus-4[.-][7-9](?!\d)", ProfileChanges(refused_fields=NO_SAMPLING)),
    (
        r"claude-[a-z]+-[5-9](?!\d)",
        ProfileChanges(adaptive_thinking=True, thinks_unasked=True, refused_fields=NO_SAMPLING),
    ),
    # https://github.com/stdapi-ai/stdapi.ai/issues/284
    (r"claude-(fable|mythos|opus-5[.-][5-9](?!\d))", ProfileChanges(always_thinks=True)),
    (r"(open-)?(mi[sxn]|code|dev|magi|pix)[a-z]*tral", MISTRAL_RULES),
    # https://github.com/MoonshotAI/kimi-code/pull/2503
    (r"kimi", ProfileChanges(call_ids="verbatim")),
    # https://github.com/earendil-works/pi/issues/3636
    (r"deepseek-(reasoner|v4)", ProfileChanges(needs_reasoning=True)),
)


def bare_name(model: str) -> str:
    """The name without its vendor's prefix. Bedrock's is like `us.anthropic.`."""
    return re.sub(r"^([a-z-]+\.){1,2}(?=[a-z])", "", model.lower().rpartition("/")[2][:100])


def known_profile(model: str) -> Profile:
    name, profile = bare_name(model), Profile()
    for pattern, changes in KNOWN_MODELS:
        profile = profile.changed(changes) if re.match(pattern, name) else profile
    return profile

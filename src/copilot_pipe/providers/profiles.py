"""A model's abilities and quirks, as data.

They come from the table here, then the model list, then what the endpoint has refused.
"""

from __future__ import annotations

import re
from typing import Literal

from pydantic import BaseModel

from copilot_pipe.core.json_values import Json
from copilot_pipe.providers.sources import WireName

EFFORT_ORDER = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


class Profile(BaseModel, frozen=True):
    wire: WireName | None = None  # the route that it needs, if not its endpoint's
    window: int | None = None
    output_limit: int | None = None
    sees_images: bool = True
    calls_tools: bool = True
    streams: bool = True
    reasons: bool | None = None
    efforts: tuple[str, ...] | None = None  # None: any that is asked for is sent
    adaptive_thinking: bool = False
    tools_need_no_effort: bool = False
    limit_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    call_ids: Literal["plain", "nine_characters", "verbatim"] = "plain"
    has_system_role: bool = True
    answers_every_result: bool = False  # no user message may follow a tool's result
    needs_reasoning: bool = False
    needs_signature: bool = False
    cuts_prompts: bool = False  # it answers from part of a prompt that is too long
    refused_fields: tuple[str, ...] = ()

    def changed(self, changes: Json) -> Profile:
        return Profile.model_validate({**dict(self), **changes}) if changes else self

    def effort(self, wanted: str | None) -> str | None:
        """The deepest supported level that is not above the wanted one, else the lightest."""
        if self.efforts is None or not wanted:
            return wanted
        supported = [level for level in EFFORT_ORDER if level in self.efforts]
        if not supported or wanted not in EFFORT_ORDER:
            return None
        within = EFFORT_ORDER[: EFFORT_ORDER.index(wanted) + 1]
        return next((level for level in reversed(supported) if level in within), supported[0])


NO_SAMPLING = ("temperature", "top_p", "top_k")
# Each pattern is tried on the model's name without its owner. A later row overrides an earlier.
# A row only saves a refused request: `corrections` learns the same from the endpoint's answer.
KNOWN_MODELS: tuple[tuple[str, Json], ...] = (
    (r"(chat)?gpt-[34]", {"reasons": False}),
    (r"o\d|gpt-[5-9]", {"reasons": True, "limit_field": "max_completion_tokens"}),
    (r"gpt-[\d.]+-chat", {"reasons": False}),
    (r"claude-3-7|claude-(sonnet|opus|haiku)-[4-9]", {"output_limit": 32_000}),
    (r"claude-(sonnet|opus)-(4[.-][6-9]|[5-9])(?!\d)", {"adaptive_thinking": True}),
    (r"claude-(opus-4[.-][7-9]|(sonnet|opus)-[5-9])(?!\d)", {"refused_fields": NO_SAMPLING}),
    (
        r"(open-)?(mi[sxn]|code|dev|magi|pix)[a-z]*tral",
        {"call_ids": "nine_characters", "answers_every_result": True},
    ),
    (r"kimi", {"call_ids": "verbatim"}),
    (r"deepseek-(reasoner|v4)", {"needs_reasoning": True}),
)


def known_profile(model: str) -> Profile:
    name = model.lower().rpartition("/")[2][:100]
    changes: Json = {}
    for pattern, row in KNOWN_MODELS:
        changes |= row if re.match(pattern, name) else {}
    return Profile().changed(changes)

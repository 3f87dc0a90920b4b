"""Corrections: when an endpoint refuses what the pipe added or can do without, the way round it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from copilot_pipe.core.json_values import digest_of
from copilot_pipe.core.messages import Prompt
from copilot_pipe.providers.parameters import OUTPUT_PARAMETERS, asked_output_limit
from copilot_pipe.providers.profiles import EFFORT_ORDER, MISTRAL_RULES, Profile, ProfileChanges
from copilot_pipe.providers.refusals import Refusal, RefusalKind
from copilot_pipe.providers.routes import Route, prompt_limit

# A request is whole without these fields. Users ask for the first group; the pipe adds the rest.
ASKED_FIELDS = ("temperature", "top_p", "top_k", "reasoning_effort", "thinking", "reasoning")
ADDED_FIELDS = (
    *("stream_options", "include", "store", "summary", "display", "cache_control", "output_config"),
    *("reasoning_content", "reasoning_details", "extra_content"),
)
MAX_REFUSED_CASES = 50
FIELD_ALIASES = {
    "include": "encrypted.content",
    "summary": "reasoning summaries",
    "stream_options": "include_usage",
    "reasoning_effort": "support (thinking|reasoning)",
}
UNWANTED = (
    r"unsupported|unknown|unrecognized|unexpected|not (be )?(support|allow|permit)|n't support|"
    r"deprecated|extra.(input|forbidden)|additional propert|must be verified|only the default|"
    r"only [\d.]+ is allowed"
)
NO_IMAGES = (
    r"image inputs?( modality)? (is|are) not|support image input|image_url.? is not supported|"
    r"(not|n't) support (the )?(image(?! (format|type|size))|vision|multimodal)|"
    r"content.type is invalid, allowed values: \[.text.\]|"
    r"image_url is only supported|unknown variant .image_url|not a (multimodal|vision)|"
    r"(images?|vision) (is|are) not (supported|enabled)|at most 0 image|content must be a string|"
    r"missing data required for image input"
)
NO_TOOLS = (
    r"(not|n't) support (tool|function)|support tool use|enable-auto-tool-choice|requires --jinja|"
    r"(tools?|tool use|(tool|function).calling).? (is|are) not (supported|enabled)|"
    # The field as a whole, not a part of one tool.
    r"(un(supported|known) (parameter|field)|argument supplied):? \W{0,2}tools(?![.\[\w])|"
    r"support parameters: \[[^]]{0,200}'tools'|\btools: extra input"
)
# Each row pairs what an endpoint says with what that tells of its model.
SYMPTOMS: tuple[tuple[str, ProfileChanges], ...] = (
    (NO_IMAGES, ProfileChanges(sees_images=False)),
    (NO_TOOLS, ProfileChanges(calls_tools=False)),
    (
        r"max_tokens.{0,200}use .?max_completion_tokens",
        ProfileChanges(limit_field="max_completion_tokens"),
    ),
    (r"length of 9", MISTRAL_RULES),
    (r"after role .tool|must alternate|last role", ProfileChanges(answers_every_result=True)),
    (
        r"system (role|messages?) (is |are )?not|(not|n't) support .?system|developer instruction",
        ProfileChanges(has_system_role=False),
    ),
    (
        r"reasoning_content.{0,80}(passed back|missing)|missing.{0,20}reasoning_c",
        ProfileChanges(needs_reasoning=True),
    ),
    (r"missing.{0,20}thought_signature", ProfileChanges(needs_signature=True)),
    (r"thinking.type.enabled.? is not supported", ProfileChanges(adaptive_thinking=True)),
    (
        r"thinking.type.disabled.? is not supported",
        ProfileChanges(always_thinks=True, adaptive_thinking=True),
    ),
    (
        r"adaptive thinking is not|tag .adaptive",
        ProfileChanges(adaptive_thinking=False, thinks_unasked=False),
    ),
    (
        r"verified to stream|streaming is not supported|stream.? does not support",
        ProfileChanges(streams=False),
    ),
)
STALE_TRACE = (
    r"(invalid|corrupted).{0,20}signature|signature.{0,20}not valid|"
    r"encrypted.content.{0,80}(verif|decrypt)|thinking.{0,100}cannot be modified"
)
BAD_SCHEMA = r"schema|parameters|function_declarations"
TOOL_PLACE = r"(?:function_declarations\[|tools[.[])(\d+)(?!\d|]\.function_declarations)"
OUTPUT_LIMIT = (
    r"max_\w{0,11}tokens.{0,80}?(?:\d > |at most |less than or equal to .?|<= |\[1, )(\d{3,7})\b"
)


def says(refusal: Refusal, pattern: str) -> re.Match[str] | None:
    return re.search(pattern, refusal.evidence, re.I)


def names_field(refusal: Refusal, name: str) -> bool:
    return bool(says(refusal, rf"\b({name}|{FIELD_ALIASES.get(name, name)})\b"))


# https://github.com/openai/openai-openapi/issues/541
def route_corrections(refusal: Refusal, route: Route) -> Iterator[ProfileChanges]:
    may_move = route.wire == "completions" and not route.profile.tools_need_no_effort
    if may_move and says(refusal, r"/responses|responses api"):
        yield ProfileChanges(wire="responses")
    was_moved = route.wire == "responses" and route.endpoint and route.endpoint.wire != route.wire
    if was_moved and refusal.status in (404, 405):  # A gateway lacks that route.
        yield ProfileChanges(wire="completions", tools_need_no_effort=True)


def without_field(name: str, profile: Profile, prompt: Prompt) -> ProfileChanges:
    """A user's field may be refused for its value or its company, so only that case is learned."""
    if name not in ASKED_FIELDS and name not in prompt.parameters:
        return ProfileChanges(refused_fields=(*profile.refused_fields, name))
    cases = (*profile.refused_beside, (name, digest_of(prompt.parameters)))
    return ProfileChanges(refused_beside=cases[-MAX_REFUSED_CASES:])


def field_corrections(
    refusal: Refusal, profile: Profile, prompt: Prompt
) -> Iterator[ProfileChanges]:
    effort = profile.effort(prompt.parameters.get("reasoning_effort"))
    if effort in EFFORT_ORDER and says(
        refusal, rf"effort.{{0,200}}\b{effort}\b|\b{effort}\b.{{0,80}}(effort|values)"
    ):
        yield ProfileChanges(
            efforts=tuple(e for e in profile.efforts or EFFORT_ORDER if e != effort)
        )
    if limit := says(refusal, OUTPUT_LIMIT):
        yield ProfileChanges(output_limit=int(limit[1]))
    if says(refusal, r"temperature.{0,20}top_p.{0,20}both"):
        yield without_field("top_p", profile, prompt)
    if says(refusal, UNWANTED):
        for name in (*ADDED_FIELDS, *ASKED_FIELDS):
            if names_field(refusal, name):
                yield without_field(name, profile, prompt)
        if names_field(refusal, "max_completion_tokens"):
            yield ProfileChanges(limit_field="max_tokens")


def tool_correction(refusal: Refusal, profile: Profile, prompt: Prompt) -> ProfileChanges | None:
    """Leave out the tools whose schemas the provider blames, by their names or their places."""
    if prompt.needs_tools or refusal.status not in (400, 422) or not says(refusal, BAD_SCHEMA):
        return None
    sent = [tool for tool in prompt.tools if not profile.refuses(tool)]
    named = [
        t for t in sent if says(refusal, rf"(function|tool)\W{{1,3}}{re.escape(t.name)}['`\\\"]")
    ]
    places = set(re.findall(TOOL_PLACE, refusal.evidence))
    blamed = named or [tool for place, tool in enumerate(sent) if str(place) in places]
    digests = [digest_of(tool.text) for tool in blamed]
    return ProfileChanges(refused_tools=(*profile.refused_tools, *digests)) if blamed else None


def corrections(refusal: Refusal, route: Route, prompt: Prompt) -> Iterator[ProfileChanges]:
    """Changes to the profile that could mend the request, the likeliest first."""
    is_models_limit = refusal.kind is RefusalKind.OUTPUT_LIMIT and not refusal.stated_sizes[1]
    may_help = refusal.kind in (RefusalKind.REQUEST, RefusalKind.ADDRESS, RefusalKind.SERVER)
    if not (may_help or is_models_limit):
        return
    yield from route_corrections(refusal, route)
    for pattern, changes in SYMPTOMS:
        if says(refusal, pattern) and not (prompt.needs_tools and not changes.calls_tools):
            yield changes
    yield from field_corrections(refusal, route.profile, prompt)
    yield from filter(None, [tool_correction(refusal, route.profile, prompt)])


def prompt_correction(refusal: Refusal, prompt: Prompt) -> Prompt | None:
    """A change that mends this request only, and so is not remembered."""
    window, size = refusal.stated_sizes
    if refusal.kind is RefusalKind.OUTPUT_LIMIT and window:
        asked = asked_output_limit(prompt.parameters)
        if asked >= window:  # No answer could reach such a limit.
            rest = {k: v for k, v in prompt.parameters.items() if k not in OUTPUT_PARAMETERS}
            return replace(prompt, parameters=rest)
        if not asked:  # The limit was the pipe's own.
            room = window - (size or prompt_limit(window))
            return replace(prompt, parameters={**prompt.parameters, "max_tokens": room})
    elif says(refusal, STALE_TRACE):
        return replace(prompt, messages=[replace(m, trace=None) for m in prompt.messages])
    return None

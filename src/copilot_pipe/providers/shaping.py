"""Shaping a prompt so that a model's endpoint and template accept it, whatever its wire format."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace

from copilot_pipe.core.images import with_fitted_images
from copilot_pipe.core.json_values import Json, digest_of, dump_json
from copilot_pipe.core.markup import without_opening_thought
from copilot_pipe.core.messages import INTERRUPTED, Message, Prompt
from copilot_pipe.providers.parameters import TOOL_PARAMETERS
from copilot_pipe.providers.profiles import Profile
from copilot_pipe.providers.routes import Route

UNSEEN_IMAGE = "[An image was attached, which this model cannot see.]"
# Strict templates refuse a chat that the assistant opens, or a user who follows a tool.
OPENING = Message("user", "(The conversation begins.)")
# https://github.com/mistralai/mistral-vibe/issues/578
ACKNOWLEDGEMENT = Message("assistant", "(I have read the results.)")
RESULT_IMAGES = "The images that the tools returned:"


def shape_prompt(prompt: Prompt, route: Route, *, results_hold_images: bool) -> Prompt:
    profile = route.profile
    has_tools = profile.calls_tools or prompt.needs_tools
    messages = [as_received(message, route) for message in prompt.messages]
    messages = list(paired(messages, profile))
    if not results_hold_images:
        messages = list(with_images_after_results(messages))
    if not has_tools:
        messages = list(map(told_in_words, messages))
    system, tools = prompt.system, prompt.tools if has_tools else ()
    if profile.refused_tools and not prompt.needs_tools:
        tools = [tool for tool in tools if not profile.refuses(tool)]
    if system and not profile.has_system_role:
        system, messages = "", [Message("user", system), *messages]
    parameters = {k: v for k, v in prompt.parameters.items() if tools or k not in TOOL_PARAMETERS}
    if effort := profile.effort(parameters.pop("reasoning_effort", None)):
        parameters["reasoning_effort"] = effort
    for name in profile.refused_fields:
        parameters.pop(name, None)
    return Prompt(system, alternating(messages, profile), tools, parameters)


def trace_origin(route: Route) -> str:
    return f"{route.identity}-{route.wire}"


def trace_data(message: Message) -> Json:
    return message.trace.data if message.trace else {}


def as_received(message: Message, route: Route) -> Message:
    """The message with only what this model may and can be given."""
    if message.trace and message.trace.origin != trace_origin(route):
        message = replace(message, trace=None)
    if message.role == "assistant":  # The host trims what it stores.
        return replace(message, text=without_opening_thought(message.text).strip("\n").rstrip())
    if message.images and not route.profile.sees_images:
        return replace(message, text=f"{message.text}\n{UNSEEN_IMAGE}".strip(), images=())
    return with_fitted_images(message)


def accepted_id(call_id: str, profile: Profile, used: set[str]) -> str:
    legal = {"plain": r"[\w-]{1,40}", "nine_characters": r"[A-Za-z0-9]{9}", "verbatim": r".+"}
    if call_id in used or not re.fullmatch(legal[profile.call_ids], call_id, re.ASCII):
        call_id = digest_of(call_id, len(used))[:9]
    used.add(call_id)
    return call_id


def paired(messages: list[Message], profile: Profile) -> Iterator[Message]:
    """Each call followed by its result, in the order of the calls, under an id of its own."""
    used: set[str] = set()
    position = 0
    while position < len(messages):
        message, position = messages[position], position + 1
        if not message.calls:
            yield told_in_words(message)
            continue
        results: defaultdict[str, deque[Message]] = defaultdict(deque)
        while position < len(messages) and messages[position].role == "tool":
            results[messages[position].call_id].append(messages[position])
            position += 1
        calls = [replace(call, id=accepted_id(call.id, profile, used)) for call in message.calls]
        yield replace(message, calls=tuple(calls))
        for original, call in zip(message.calls, calls, strict=True):
            found = results[original.id]
            yield replace(
                found.popleft() if found else Message("tool", INTERRUPTED), call_id=call.id
            )


def with_images_after_results(messages: list[Message]) -> Iterator[Message]:
    for role, group in itertools.groupby(messages, lambda message: message.role):
        run = list(group)
        images = tuple(image for message in run for image in message.images)
        if role == "tool" and images:
            yield from (replace(message, images=()) for message in run)
            yield Message("user", RESULT_IMAGES, images)
        else:
            yield from run


def told_in_words(message: Message) -> Message:
    """A call or a result as plain text, for where it cannot stand as one."""
    if message.role == "tool":
        return Message("user", f"[Result of a tool]\n{message.text}", message.images)
    if not message.calls:
        return message
    calls = (f"[Called {call.name} {dump_json(call.arguments).decode()}]" for call in message.calls)
    return Message("assistant", "\n".join([message.text, *calls]).strip())


def named_in_words(message: Message) -> Message:
    """The speaker's name as text, for where a message has no field for it."""
    if not (message.name and message.text):
        return replace(message, name="") if message.name else message
    return replace(message, text=f"{message.name}: {message.text}", name="")


def alternating(messages: list[Message], profile: Profile) -> list[Message]:
    ordered: list[Message] = []
    for role, group in itertools.groupby(messages, lambda message: message.role):
        run = list(group)
        if role == "assistant" and not ordered:
            ordered.append(OPENING)
        if role == "user" and ordered and ordered[-1].role == "tool":
            ordered += [ACKNOWLEDGEMENT] if profile.answers_every_result else []
        if role != "tool" and len(run) > 1:
            run = run if len({m.name for m in run}) == 1 else list(map(named_in_words, run))
            text = "\n\n".join(message.text for message in run if message.text)
            images = tuple(image for message in run for image in message.images)
            run = [replace(run[-1], text=text, images=images)]
        ordered += run
    return ordered

"""A prompt in the form that Open WebUI's filters expect, and back."""

from __future__ import annotations

import copy
from dataclasses import replace

from copilot_pipe.core.chat_format import (
    SYSTEM_ROLES,
    chat_message,
    read_message,
    read_system,
    read_tool,
)
from copilot_pipe.core.images import image_details
from copilot_pipe.core.json_values import Json
from copilot_pipe.core.messages import Message, Prompt
from copilot_pipe.openwebui.request import ChatRequest
from copilot_pipe.providers.parameters import given_parameters
from copilot_pipe.providers.routes import Route
from copilot_pipe.providers.shaping import with_images_after_results
from copilot_pipe.providers.wires.base import function_tool


def body_for_filters(prompt: Prompt) -> Json:
    """Return a copy, because filters change the body in place."""
    messages = [{"role": "system", "content": prompt.system}] if prompt.system else []
    messages += map(chat_message, with_images_after_results(list(prompt.messages)))
    tools = {"tools": list(map(function_tool, prompt.tools))} if prompt.tools else {}
    return copy.deepcopy(prompt.parameters | tools) | {"stream": True, "messages": messages}


def added_once(before: str, after: str) -> str:
    """The host has run most filters already, so what one of them adds may be there by now."""
    head, found, tail = after.partition(before) if before else ("", "", "")
    return before if found and head.strip() in before and tail.strip() in before else after


def filtered_prompt(prompt: Prompt, body: Json, route: Route) -> Prompt:
    """Read the filters' body back. The result is the prompt itself if they changed nothing."""
    entries = ChatRequest(body).messages
    shown = list(with_images_after_results(list(prompt.messages)))
    messages = [read_message(entry) for entry in entries if entry["role"] not in SYSTEM_ROLES]
    for index, old in enumerate(shown if len(shown) == len(messages) else ()):
        messages[index] = replace(messages[index], text=added_once(old.text, messages[index].text))

    def content(message: Message) -> object:
        return message.role, message.text, message.images, image_details([message]), message.calls

    def name(message: Message) -> object:
        return message.role, tuple(call.id for call in message.calls) or message.text

    if list(map(content, messages)) != list(map(content, shown)):
        traces = {name(message): message.trace for message in shown}  # Models demand them back.
        prompt = replace(prompt, messages=[replace(m, trace=traces.get(name(m))) for m in messages])
    if (tools := body.get("tools") or []) != list(map(function_tool, prompt.tools)):
        bare = {tool.name: tool for tool in prompt.tools if tool.grammar}
        prompt = replace(prompt, tools=[bare.get(t.name, t) for t in map(read_tool, tools)])
    if (parameters := given_parameters(body, route)) != given_parameters(prompt.parameters, route):
        prompt = replace(prompt, parameters=parameters)
    system = added_once(prompt.system, read_system(entries))
    return prompt if system == prompt.system else replace(prompt, system=system)

"""Wire: the request body as it should leave, and what a provider's refusal means."""

from __future__ import annotations

import json
import re
from typing import Any

from .errors import PipeError, TooLongError
from .request import Json

SAMPLING = ("temperature", "top_p", "frequency_penalty", "presence_penalty")
PARAMETER_NAMES = {
    "completions": {name: name for name in (*SAMPLING, "max_tokens", "stop", "seed")},
    "responses": {
        "temperature": "temperature",
        "top_p": "top_p",
        "max_tokens": "max_output_tokens",
    },
    "anthropic": {
        **{name: name for name in ("temperature", "top_p", "max_tokens")},
        "stop": "stop_sequences",
    },
}
THINKING_BUDGETS = {
    "minimal": 1_024,
    "low": 1_024,
    "medium": 4_096,
    "high": 16_384,
    "xhigh": 32_768,
}
# A sub-agent runs on the chat's model, and nothing outlives the reply that started it.
WITHHELD_ARGUMENTS = {
    "task": ("model", "reasoning_effort", "context_tier", "mode"),
    "bash": ("detach", "shellId"),
}
SMALL_WINDOW = 32_000
IMAGE_CAPTION = "Attached image"
RUNTIME_NOTES = re.compile(
    r"\A<current_datetime>[^<]*</current_datetime>(\n\n|\Z)"
    r"|(\n\n)?<system_reminder>\nThe user mentioned images[^<]*</system_reminder>\Z"
)
TOO_LONG = re.compile(
    r"context[ _-]?(length|window|size|limit)|prompt is too long|max_prompt_tokens|"
    r"(prompt|input) token count|input (is )?too long|maximum (prompt|model|sequence) length|"
    r"reduce the length|model token limit|max[_-]model[_-]len|too many (input )?tokens|"
    r"(prompt|input)\b[^\"]{0,60}tokens[^\"]{0,40}(at most|exceeds|must be <=)",
    re.I,
)
STATED_WINDOW = re.compile(
    r"(?:length is|length of|limit of|context size \(|allowed \(|tokens > |at most)\s*(\d{4,})",
    re.I,
)


def read_parameters(body: Json) -> Json:
    """The chat's own parameters, under OpenAI's names."""
    given = {"max_tokens": body.get("max_completion_tokens"), **body}
    names = (*PARAMETER_NAMES["completions"], "reasoning_effort")
    parameters = {name: given[name] for name in names if given.get(name) not in (None, "", [])}
    if isinstance(parameters.get("stop"), str):
        parameters["stop"] = [parameters["stop"]]
    if "reasoning_effort" in parameters:
        parameters["reasoning_effort"] = str(parameters["reasoning_effort"]).strip().lower()
    return parameters


def summary_parameters(window: int | None) -> Json:
    """Not the chat's, which could cut it short. But a small model can ramble until it is full."""
    return {"max_tokens": window // 16} if window and window < SMALL_WINDOW else {}


def mark_as_finished(events: bytes) -> bytes:
    """The runtime would pay for more of a summary that reached its token limit."""
    events = re.sub(rb'("finish_reason": ?)"length"', rb'\1"stop"', events)
    return re.sub(rb'("stop_reason": ?)"max_tokens"', rb'\1"end_turn"', events)


def remove_runtime_additions(body: Json) -> None:
    """Leave the messages as they are on screen, so that a rebuilt session sends the same prompt."""
    for message in body.get("messages") or body.get("input") or []:
        for key in [key for key in message if key.startswith("__copilot")]:
            del message[key]
        content = message.get("content")
        if message.get("role") != "user":
            continue
        if isinstance(content, str):
            message["content"] = RUNTIME_NOTES.sub("", content)
        elif isinstance(content, list):
            for part in content:
                if "text" in part:
                    part["text"] = RUNTIME_NOTES.sub("", part["text"])
            if any("image" in part.get("type", "") for part in content):
                message["content"] = [
                    p for p in content if p.get("text") not in ("", IMAGE_CAPTION)
                ]
    for tool in body.get("tools") or []:
        function = tool.get("function", tool)
        schema = function.get("parameters") or function.get("input_schema") or {}
        for argument in WITHHELD_ARGUMENTS.get(function.get("name"), ()):
            schema.get("properties", {}).pop(argument, None)


def apply_parameters(body: Json, wire: str, parameters: Json) -> None:
    """Replace the sampling that the runtime forces on an endpoint by what the chat asked for."""
    for name in (*SAMPLING, "reasoning_effort"):
        body.pop(name, None)
    for holder in ("reasoning", "output_config"):
        body.get(holder, {}).pop("effort", None)
        if body.get(holder) == {}:
            del body[holder]
    for name, spelling in PARAMETER_NAMES[wire].items():
        if name in parameters:
            body[spelling] = parameters[name]
    effort = parameters.get("reasoning_effort")
    if wire == "anthropic":
        apply_thinking(body, effort, parameters)
    elif wire == "responses" and effort:
        body.setdefault("reasoning", {})["effort"] = effort
    elif effort:
        body["reasoning_effort"] = effort
    if wire == "completions" and "max_tokens" in body and re.match(r"o\d|gpt-[5-9]", body["model"]):
        body["max_completion_tokens"] = body.pop("max_tokens")  # OpenAI's reasoning models insist


def apply_thinking(body: Json, effort: str | None, parameters: Json) -> None:
    """Anthropic refuses thinking beside sampling, or with a budget that fills `max_tokens`."""
    thinking = body.get("thinking", {})
    if effort in THINKING_BUDGETS and thinking.get("type") == "adaptive":
        body.setdefault("output_config", {})["effort"] = effort.replace("minimal", "low")
    elif effort in THINKING_BUDGETS:
        budget = THINKING_BUDGETS[effort]
        if "max_tokens" not in parameters:
            body["max_tokens"] += budget
        budget = min(budget, body["max_tokens"] - 1)
        thinking = body["thinking"] = {**thinking, "type": "enabled", "budget_tokens": budget}
    elif effort or parameters.keys() & {"temperature", "top_p"}:
        body.pop("thinking", None)
    budget = thinking.get("budget_tokens")
    if budget is not None and not THINKING_BUDGETS["low"] <= budget < body["max_tokens"]:
        body.pop("thinking", None)


def provider_words(text: str) -> str:
    try:
        found: Any = json.loads(text)
    except json.JSONDecodeError:
        found = re.sub(r"<[^<>]{1,200}>", " ", text)  # a proxy's error page
    while isinstance(found, dict) and (key := found.keys() & {"error", "message", "detail"}):
        found = found[max(key, key=("detail", "error", "message").index)]
    return " ".join(str(found).split())[:600]


def refusal_error(source: str, status: int, text: str) -> PipeError:
    words = provider_words(text)
    if status == 413 or (status in (400, 422, 500) and TOO_LONG.search(text)):
        stated = STATED_WINDOW.search(re.sub(r"(?<=\d),(?=\d{3})", "", words))
        return TooLongError(f"{source} ({status}): {words}", int(stated[1]) if stated else None)
    advice = {401: "key", 403: "key", 402: "quota", 404: "address", 429: "rate"}.get(
        status, "other"
    )
    return PipeError(f"refused_{advice}", source=source, status=status, words=words)

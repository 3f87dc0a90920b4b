"""Anthropic's Messages API."""

from __future__ import annotations

import itertools
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import ClassVar

from copilot_pipe.core.json_values import Json, as_count, as_object, as_objects, as_text
from copilot_pipe.core.messages import Message, Prompt, last_question, split_image
from copilot_pipe.core.usage import Tokens
from copilot_pipe.providers.profiles import NO_SAMPLING
from copilot_pipe.providers.routes import Route
from copilot_pipe.providers.shaping import trace_data
from copilot_pipe.providers.wires.base import Wire, chosen_tool, described
from copilot_pipe.providers.wires.order import AnswerPart, in_order, order_trace
from copilot_pipe.providers.wires.reader import CallDraft, StreamReader

NOT_IN_MESSAGES = ("seed", "frequency_penalty", "presence_penalty", "logit_bias")
THINKING_BUDGETS = {
    "minimal": 1_024,
    "low": 1_024,
    "medium": 4_096,
    "high": 16_384,
    "xhigh": 32_768,
    "max": 49_152,
}
USAGE_NAMES = (
    "input_tokens",
    "output_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
)
DEFAULT_OUTPUT_LIMIT = 8_192  # The API demands a limit.


def text_block(text: str, phase: str = "") -> Json:
    return {"type": "text", "text": text}


def thought_blocks(message: Message) -> list[Json]:
    return list(trace_data(message).get("blocks", ()))


def anthropic_tool_choice(body: Json) -> Json | None:
    kind = {"required": "any", "none": "none"}.get(as_text(body.get("tool_choice")), "auto")
    choice: Json = {"type": "tool", "name": name} if (name := chosen_tool(body)) else {"type": kind}
    if body.pop("parallel_tool_calls", None) is False and kind != "none":
        choice["disable_parallel_tool_use"] = True
    return None if choice == {"type": "auto"} else choice


def ask_for_format(body: Json) -> str:
    """Pass a schema on. JSON without one has no field here, so it is asked for in words."""
    wanted = as_object(body.pop("response_format", None))
    if schema := as_object(wanted.get("json_schema")).get("schema"):
        output = {"format": {"type": "json_schema", "schema": schema}}
        body["output_config"] = as_object(body.get("output_config")) | output
    return "Answer with one JSON object only." if wanted.get("type") == "json_object" else ""


def content_blocks(message: Message) -> list[Json]:
    if message.role == "assistant":
        calls = [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
            for call in message.calls
        ]
        return in_order(message, thought_blocks(message), text_block, calls)
    blocks = [text_block(message.text)] if message.text.strip() else []
    for kind, data in map(split_image, message.images):
        blocks.append(
            {"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}}
        )
    if message.role == "tool":
        content = blocks if message.images else message.text
        return [{"type": "tool_result", "tool_use_id": message.call_id, "content": content}]
    return blocks


class AnthropicReader(StreamReader):
    def __init__(self, route: Route) -> None:
        super().__init__(route)
        self._usage: Json = {}
        self._open_calls: dict[str, CallDraft] = {}  # The key is the block's index.
        # The key is the block's index, and then the name of a field.
        self._thoughts: dict[str, defaultdict[str, list[str]]] = {}

    def read_event(self, event: Json) -> None:
        index = str(event.get("index"))
        kind = event.get("type")
        if kind == "message_start":
            self._read_usage(as_object(event.get("message")).get("usage"))
        elif kind == "content_block_start":
            self._open_block(index, as_object(event.get("content_block")))
        elif kind == "content_block_delta":
            self._add_to_block(index, as_object(event.get("delta")))
        elif kind == "content_block_stop":
            self.thinking_since = None
        elif kind == "message_delta":
            self._read_usage(event.get("usage"))
            if reason := as_object(event.get("delta")).get("stop_reason"):
                self.end(reason)
        elif kind == "message_stop":
            self.is_complete = True
        elif kind == "message":
            self._read_usage(event.get("usage"))
            for number, block in enumerate(as_objects(event.get("content"))):
                self._open_block(str(number), block)
            self.end(event.get("stop_reason"))

    def _read_usage(self, usage: object) -> None:
        given = as_object(usage)
        self._usage |= {name: n for name in USAGE_NAMES if (n := as_count(given.get(name)))}
        fresh, output, cached, written = (self._usage.get(name, 0) for name in USAGE_NAMES)
        thought = as_count(as_object(given.get("output_tokens_details")).get("thinking_tokens"))
        self.tokens = Tokens(fresh + cached + written, output, cached, thought, written)

    def _open_block(self, index: str, block: Json) -> None:
        if block.get("type") == "tool_use":
            self._open_calls[index] = self.add_call(
                block.get("id"), block.get("name"), block.get("input")
            )
            self.end_text()
        elif block.get("type") in ("thinking", "redacted_thinking"):
            self._thoughts[index] = defaultdict(list, type=[block["type"]])
            self.parts.append(AnswerPart("thought"))
            self.thinking_since = time.monotonic()
            self.end_text()
        else:
            self.parts.append(AnswerPart("text"))
        self._add_to_block(index, block)

    def _add_to_block(self, index: str, delta: Json) -> None:
        self.say(delta.get("text"))
        for part in self.parts[-1:]:
            part.pieces.append(as_text(delta.get("text")))
        self.think(delta.get("thinking"))
        if index in self._open_calls:
            self._open_calls[index].add(delta.get("partial_json"))
        for name in ("thinking", "signature", "data") if index in self._thoughts else ():
            if name in delta:
                self._thoughts[index][name].append(as_text(delta[name]))

    def trace(self) -> Json:
        blocks = [{k: "".join(v) for k, v in block.items()} for block in self._thoughts.values()]
        return ({"blocks": blocks} if blocks else {}) | order_trace(self.parts)


class AnthropicWire(Wire):
    headers: ClassVar[dict[str, str]] = {"anthropic-version": "2023-06-01"}
    path = "messages"
    reader = AnthropicReader

    def build(self, prompt: Prompt) -> Json:
        body = {k: v for k, v in prompt.parameters.items() if k not in NOT_IN_MESSAGES}
        asked_limit = self.output_limit(body)
        body["max_tokens"] = asked_limit or self.profile.output_limit or DEFAULT_OUTPUT_LIMIT
        body["stop_sequences"] = body.pop("stop", None)
        body["metadata"] = self.accepted({"user_id": body.pop("user", None)})
        body["tool_choice"] = anthropic_tool_choice(body)
        self._ask_for_thinking(body, prompt.messages, may_grow=not asked_limit)
        system = "\n\n".join(filter(None, [prompt.system, ask_for_format(body)]))
        system_blocks = [text_block(system)] if system else []
        tools = [
            {"name": tool.name, "description": described(tool), "input_schema": tool.parameters}
            | ({"strict": True} if tool.strict else {})
            for tool in prompt.tools
        ]
        messages: list[Json] = []
        for by_model, run in itertools.groupby(prompt.messages, lambda m: m.role == "assistant"):
            blocks = [block for message in run for block in content_blocks(message)]
            messages.append({"role": "assistant" if by_model else "user", "content": blocks})
        for marked in (*tools[-1:], *system_blocks, *messages[-1]["content"][-1:]):
            marked.update(self.accepted({"cache_control": {"type": "ephemeral"}}))
        return body | {"system": system_blocks, "tools": tools, "messages": messages}

    def _ask_for_thinking(self, body: Json, messages: Sequence[Message], *, may_grow: bool) -> None:
        """The API refuses thinking beside sampling, a forced tool, or a call that had none."""
        effort = body.pop("reasoning_effort", None)
        is_forced = as_object(body["tool_choice"]).get("type") in ("any", "tool")
        if effort == "none":  # Claude 5 thinks unless it is told not to.
            body.setdefault("thinking", {"type": "disabled"})
        elif effort in THINKING_BUDGETS and self.profile.adaptive_thinking:
            level = {"effort": effort.replace("minimal", "low")}
            body["output_config"] = level | as_object(body.get("output_config"))
        if effort in THINKING_BUDGETS and "thinking" not in body and not is_forced:
            budget = THINKING_BUDGETS[effort]
            turn = (m for m in messages[last_question(messages) :] if m.role == "assistant")
            began_without = any(
                not thought_blocks(message) for message in itertools.islice(turn, 1)
            )
            if self.profile.adaptive_thinking:
                body["thinking"] = self.accepted({"type": "adaptive", "display": "summarized"})
            elif not began_without:
                if may_grow and not self.profile.output_limit:
                    body["max_tokens"] += budget
                budget = min(budget, body["max_tokens"] * 3 // 4)
                if budget >= THINKING_BUDGETS["low"]:
                    body["thinking"] = {"type": "enabled", "budget_tokens": budget}
        if self.profile.thinks_unasked and "thinking" not in body and not is_forced:
            body["thinking"] = self.accepted({"type": "adaptive", "display": "summarized"})
        thinks = as_object(body.get("thinking")).get("type") in ("enabled", "adaptive")
        for name in NO_SAMPLING if thinks and "thinking" not in self.profile.refused_fields else ():
            body.pop(name, None)

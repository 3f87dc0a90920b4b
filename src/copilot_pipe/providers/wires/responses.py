"""OpenAI's Responses API."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence

from copilot_pipe.core.images import detail_of
from copilot_pipe.core.json_values import Json, as_object, as_objects, as_text, dump_json
from copilot_pipe.core.messages import Call, Message, Prompt, ToolSpec
from copilot_pipe.providers.refusals import Refusal
from copilot_pipe.providers.routes import Route
from copilot_pipe.providers.shaping import trace_data
from copilot_pipe.providers.wires.base import Wire, chosen_tool
from copilot_pipe.providers.wires.order import AnswerPart, in_order, order_trace
from copilot_pipe.providers.wires.reader import StreamReader, openai_tokens, without_blanks

NOT_IN_RESPONSES = ("stop", "seed", "frequency_penalty", "presence_penalty", "logit_bias")


def answer_items(message: Message, calls: list[Json]) -> list[Json]:
    def as_item(text: str, phase: str) -> Json:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        item = {"type": "message", "role": "assistant", "content": content}
        return item | ({"phase": phase} if phase else {})

    return in_order(message, trace_data(message).get("items", []), as_item, calls)


def responses_tool(tool: ToolSpec) -> Json:
    named = {"name": tool.name, "description": tool.description}
    if tool.grammar:
        return {"type": "custom", **named, "format": {"type": "grammar", **tool.grammar}}
    return {
        "type": "function",
        **named,
        "parameters": tool.parameters,
        "strict": bool(tool.strict),
    }


def call_item(call: Call, bare_tools: set[str]) -> Json:
    item = {"type": "function_call", "arguments": dump_json(call.arguments).decode()}
    if call.name in bare_tools:
        item = {"type": "custom_tool_call", "input": str(call.arguments.get("input"))}
    return {**item, "call_id": call.id, "name": call.name}


def input_items(messages: Sequence[Message], bare_tools: set[str]) -> Iterator[Json]:
    kinds: dict[str, str] = {}
    for message in messages:
        parts: list[Json] = [{"type": "input_text", "text": message.text}] if message.text else []
        parts += [
            {"type": "input_image", "image_url": url, "detail": detail_of(url) or "auto"}
            for url in message.images
        ]
        if message.role == "user":
            yield {"type": "message", "role": "user", "content": parts}
        elif message.role == "tool":
            kind, output = kinds[message.call_id], parts if message.images else message.text
            yield {"type": f"{kind}_output", "call_id": message.call_id, "output": output}
        else:
            calls = [call_item(call, bare_tools) for call in message.calls]
            kinds |= {call["call_id"]: call["type"] for call in calls}
            yield from answer_items(message, calls)


class ResponsesReader(StreamReader):
    def __init__(self, route: Route) -> None:
        super().__init__(route)
        self._reasoning: list[Json] = []
        self._finished_items = 0
        self._streamed: set[str] = set()  # The open item has sent these kinds as deltas.

    def read_event(self, event: Json) -> None:
        kind = as_text(event.get("type")).removeprefix("response.")
        if kind in ("output_text.delta", "refusal.delta"):
            self._streamed.add("message")
            self.say(event.get("delta"))
        elif kind in ("reasoning_summary_text.delta", "reasoning_text.delta", "reasoning.delta"):
            self._streamed.add("reasoning")
            self.think(event.get("delta"))
        elif kind == "reasoning_summary_part.added" and event.get("summary_index"):
            self.think("\n\n")
        elif kind in ("function_call_arguments.delta", "custom_tool_call_input.delta"):
            # The finished item has the arguments whole.
            self.hidden_steps += bool(event.get("delta"))
        elif (
            kind == "output_item.added" and as_object(event.get("item")).get("type") == "reasoning"
        ):
            self.thinking_since = time.monotonic()
        elif kind == "output_item.done":
            self.thinking_since = None
            self.hidden_steps += 1
            self._read_item(as_object(event.get("item")))
        elif kind in ("completed", "incomplete", "failed", "done"):
            self._read_response(as_object(event.get("response")))
        elif kind == "" and "output" in event:
            self._read_response(event)

    def _read_item(self, item: Json) -> None:
        self._finished_items += 1
        kind = as_text(item.get("type"))
        parts = as_objects(item.get("summary")) + as_objects(item.get("content"))
        for part in () if kind in self._streamed else parts:
            (self.say if kind == "message" else self.think)(part.get("text") or part.get("refusal"))
        self._streamed.discard(kind)
        if kind == "message":
            texts = [as_text(part.get("text") or part.get("refusal")) for part in parts]
            self.parts.append(AnswerPart("text", texts, as_text(item.get("phase"))))
            self.end_text()
        elif kind == "reasoning" and (item.get("encrypted_content") or item.get("content")):
            # With nothing stored at the provider, an item that is only an id would be refused.
            kept = without_blanks(
                {key: item.get(key) for key in ("id", "encrypted_content", "content")}
            )
            self._reasoning.append({"type": kind, "summary": item.get("summary") or [], **kept})
            self.parts.append(AnswerPart("thought"))
        elif kind in ("function_call", "custom_tool_call"):
            given = (
                item.get("arguments") if kind == "function_call" else {"input": item.get("input")}
            )
            self.add_call(item.get("call_id"), item.get("name"), given)

    def _read_response(self, response: Json) -> None:
        self.tokens = openai_tokens(
            as_object(response.get("usage")), "input_tokens", "output_tokens"
        )
        if response.get("error") or response.get("status") == "failed":
            raise Refusal.in_reply(response.get("error") or {"code": 502})
        for item in () if self._finished_items else as_objects(response.get("output")):
            self._read_item(item)
        self.end(as_object(response.get("incomplete_details")).get("reason"))

    def trace(self) -> Json:
        return ({"items": self._reasoning} if self._reasoning else {}) | order_trace(self.parts)


class ResponsesWire(Wire):
    takes_detail = True
    path = "responses"
    reader = ResponsesReader

    def build(self, prompt: Prompt) -> Json:
        body = {k: v for k, v in prompt.parameters.items() if k not in NOT_IN_RESPONSES}
        body["max_output_tokens"] = self.output_limit(body) or body.get("max_output_tokens")
        effort = body.pop("reasoning_effort", None)
        summary = "auto" if effort or self.profile.reasons else None
        reasoning = self.accepted({"summary": summary, "effort": effort})
        body["reasoning"] = reasoning | as_object(body.get("reasoning"))
        if name := chosen_tool(body):
            body["tool_choice"] = {"type": "function", "name": name}
        if wanted := as_object(body.pop("response_format", None)):
            wanted = {"type": wanted.get("type"), **as_object(wanted.get("json_schema"))}
            body["text"] = {**as_object(body.get("text")), "format": wanted}
        bare = {tool.name for tool in prompt.tools if tool.grammar}
        return {
            "instructions": prompt.system or None,
            "input": list(input_items(prompt.messages, bare)),
            "tools": list(map(responses_tool, prompt.tools)),
            "store": False,
            "include": None if self.profile.reasons is False else ["reasoning.encrypted_content"],
        } | body

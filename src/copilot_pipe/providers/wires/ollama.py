"""Ollama's own API. Only it takes `num_ctx`, and can be told not to cut a prompt."""

from __future__ import annotations

from copilot_pipe.core.json_values import Json, as_count, as_object, as_objects, as_text
from copilot_pipe.core.messages import Message, Prompt, split_image
from copilot_pipe.core.usage import Tokens
from copilot_pipe.providers.parameters import TOOL_PARAMETERS
from copilot_pipe.providers.routes import Route
from copilot_pipe.providers.shaping import trace_data
from copilot_pipe.providers.wires.base import Wire, function_tool
from copilot_pipe.providers.wires.reader import StreamReader

OLLAMA_FIELDS = ("format", "keep_alive", "think")  # All other parameters are options.


class OllamaReader(StreamReader):
    json_lines = True

    def __init__(self, route: Route) -> None:
        super().__init__(route)
        self._thinking: list[str] = []

    def read_event(self, event: Json) -> None:
        message = as_object(event.get("message"))
        self._thinking.append(as_text(message.get("thinking")))
        self.think(message.get("thinking"))
        self.say(message.get("content"))
        for call in as_objects(message.get("tool_calls")):
            function = as_object(call.get("function"))
            self.add_call(call.get("id"), function.get("name"), function.get("arguments"))
        if event.get("done"):
            self.tokens = Tokens(
                as_count(event.get("prompt_eval_count")), as_count(event.get("eval_count"))
            )
            self.end(event.get("done_reason"))

    def trace(self) -> Json:
        return {"thinking": text} if (text := "".join(self._thinking)) else {}


# https://github.com/ollama/ollama/issues/5356
class OllamaWire(Wire):
    results_hold_images = False
    path = "api/chat"
    reader = OllamaReader

    def build(self, prompt: Prompt) -> Json:
        options = {k: v for k, v in prompt.parameters.items() if k not in TOOL_PARAMETERS}
        options |= as_object(options.pop("options", None))
        options["num_predict"] = self.output_limit(options) or options.get("num_predict")
        body = {name: options.pop(name, None) for name in OLLAMA_FIELDS}
        if effort := options.pop("reasoning_effort", None):
            body["think"] = effort != "none" and effort
        if wanted := as_object(options.pop("response_format", None)):
            any_json = "json" if wanted.get("type") == "json_object" else None
            body["format"] = as_object(wanted.get("json_schema")).get("schema") or any_json
        messages = [{"role": "system", "content": prompt.system}] if prompt.system else []
        return body | {
            "messages": [*messages, *map(self._message, prompt.messages)],
            "tools": list(map(function_tool, prompt.tools)),
            "options": self.accepted(options),
            "truncate": False,
        }

    def _message(self, message: Message) -> Json:
        calls = [
            {"id": call.id, "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.calls
        ]
        images = [split_image(url)[1] for url in message.images]
        parts = {"images": images, "tool_calls": calls, "tool_call_id": message.call_id or None}
        return {
            "role": message.role,
            "content": message.text,
            **trace_data(message),
            **self.accepted(parts),
        }

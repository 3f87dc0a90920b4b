"""Messages and tools in OpenAI's chat format, which the host and the runtime both use."""

from __future__ import annotations

import json
from dataclasses import replace

from copilot_pipe.core.errors import RequestError
from copilot_pipe.core.images import detail_of, with_detail
from copilot_pipe.core.json_values import (
    Json,
    as_object,
    as_objects,
    as_text,
    dump_json,
    well_formed,
)
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import (
    IMAGE_URL,
    UNANSWERED,
    Call,
    Message,
    ToolSpec,
    call_arguments,
)
from copilot_pipe.core.schemas import tool_schema

SYSTEM_ROLES = ("system", "developer")
TEXT_SCHEMA = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


def read_content(content: object) -> tuple[str, tuple[str, ...]]:
    """Text and images. An image that is only an address stays text: we fetch nothing."""
    if not isinstance(content, list):
        return well_formed(str(content or "")), ()
    texts, images = [], []
    for part in (p if isinstance(p, dict) else {"text": str(p)} for p in content):
        image = part.get("image_url")
        url = as_text(image) or as_text(as_object(image).get("url"))
        if IMAGE_URL.match(url):
            images.append(with_detail(url, as_text(as_object(image).get("detail"))))
        elif text := part.get("text") or url:
            texts.append(str(text))
        elif part.get("type") not in ("text", "input_text", "output_text"):
            raise RequestError(Say.bad_part, kind=part.get("type"))
    return well_formed("\n".join(texts)), tuple(images)


def read_call(call: Json) -> Call:
    function = as_object(call.get("function") or call.get("custom"))
    arguments = call_arguments(function.get("arguments", function.get("input")))
    return Call(str(call.get("id")), str(function.get("name")), arguments)


def chat_call(call: Call) -> Json:
    function = {"name": call.name, "arguments": dump_json(call.arguments).decode()}
    return {"id": call.id, "type": "function", "function": function}


def image_part(url: str) -> Json:
    detail = {"detail": detail_of(url)} if detail_of(url) else {}
    return {"type": "image_url", "image_url": {"url": url, **detail}}


def chat_message(message: Message) -> Json:
    entry: Json = {"role": message.role, "content": message.text}
    if message.name:
        entry["name"] = message.name
    if message.role == "tool":
        entry["tool_call_id"] = message.call_id
    if message.images:
        entry["content"] = [{"type": "text", "text": message.text}] if message.text else []
        entry["content"] += map(image_part, message.images)
    return entry | ({"tool_calls": list(map(chat_call, message.calls))} if message.calls else {})


def failure_result(reason: str) -> str:
    """A failed call's result, in the form that the host's own tools use."""
    return well_formed(json.dumps({"error": reason}, ensure_ascii=False))


def read_message(entry: Json) -> Message:
    text, images = read_content(entry.get("content"))
    name = well_formed(as_text(entry.get("name")))
    if entry["role"] == "user":
        return Message("user", text, images, name=name)
    if entry["role"] == "tool":
        # The host hands back only a result's text, so a failure is known by its form.
        failed = text.startswith((UNANSWERED, '{"error":'))
        return Message("tool", text, images, call_id=str(entry.get("tool_call_id")), failed=failed)
    calls = tuple(map(read_call, as_objects(entry.get("tool_calls"))))
    return Message("assistant", text, calls=calls, name=name)


def read_system(entries: list[Json]) -> str:
    texts = (read_content(e.get("content"))[0] for e in entries if e["role"] in SYSTEM_ROLES)
    return "\n\n".join(texts)


def read_tool(entry: Json) -> ToolSpec:
    tool = as_object(entry.get("function") or entry.get("custom"))
    if not as_text(tool.get("name")):
        raise RequestError(Say.bad_tools)
    spec = ToolSpec(tool["name"], as_text(tool.get("description")), TEXT_SCHEMA)
    if "custom" in entry:
        return replace(spec, grammar=as_object(as_object(tool.get("format")).get("grammar")))
    return replace(spec, parameters=tool_schema(tool.get("parameters")), strict=tool.get("strict"))

"""Session log: messages in the runtime's storage format, the only way to give it a history."""

from __future__ import annotations

import json
import re
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from .history import IMAGE_URL, Message
from .install import RUNTIME_VERSION
from .request import Json


def image_attachments(message: Message) -> list[Any]:
    heads = filter(None, map(IMAGE_URL.match, message.images))
    return [{"type": "blob", "mimeType": h[1], "data": h.string[h.end() :]} for h in heads]


def message_events(messages: list[Message]) -> Iterator[tuple[str, Json]]:
    """Providers refuse a call without its result, and ids that repeat or hold odd characters."""
    used: set[str] = set()
    for index, message in enumerate(messages):
        if message.role == "user":
            yield (
                "user.message",
                {"content": message.text, "attachments": image_attachments(message)},
            )
        if message.role != "assistant":
            continue
        results: dict[str, str] = {}
        position = index + 1
        while position < len(messages) and messages[position].role == "tool":
            results[messages[position].call_id] = messages[position].text
            position += 1
        requests, completions = [], []
        for number, call in enumerate(message.calls):
            usable = call.id not in used and re.fullmatch(r"[\w-]{1,40}", call.id, re.ASCII)
            call_id = call.id if usable else f"call_seed_{index}_{number}"
            used.add(call_id)
            result = {"content": results.get(call.id, "Error: interrupted before it finished.")}
            requests.append({"toolCallId": call_id, "name": call.name, "arguments": call.arguments})
            completions.append({"toolCallId": call_id, "success": True, "result": result})
        reply = {"messageId": str(uuid.uuid4()), "content": message.text, "toolRequests": requests}
        yield "assistant.message", reply
        for completion in completions:
            yield "tool.execution_complete", completion


def session_log(session_id: str, messages: list[Message]) -> str:
    now = datetime.now(UTC).isoformat()
    start = {"sessionId": session_id, "version": 1, "producer": "open-webui", "startTime": now}
    lines, parent = [], None
    for kind, data in (
        ("session.start", {**start, "copilotVersion": RUNTIME_VERSION}),
        *message_events(messages),
    ):
        event = {"type": kind, "id": str(uuid.uuid4()), "parentId": parent, "timestamp": now}
        lines.append(json.dumps({**event, "data": data}) + "\n")
        parent = event["id"]
    return "".join(lines)

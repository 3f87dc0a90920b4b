"""Giving a session on an official model the chat's history.

The SDK has no call that imports one. A session is resumed from a log that we write in the format
of the pinned runtime, which tests/runtime/test_official.py checks against a plain session.
"""

from __future__ import annotations

import itertools
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from copilot_pipe.core.json_values import Json, as_objects, dump_json
from copilot_pipe.core.messages import Message, split_image
from copilot_pipe.providers.shaping import trace_data
from copilot_pipe.providers.wires.anthropic import text_block, thought_blocks
from copilot_pipe.providers.wires.order import in_order
from copilot_pipe.providers.wires.responses import answer_items
from copilot_pipe.sdk.install import RUNTIME_VERSION
from copilot_pipe.sdk.session_config import SessionConfig

SEED_TIME = "2000-01-01T00:00:00.000Z"  # A fixed time gives a chat always the same log.
CALL_ITEMS = ("function_call", "custom_tool_call")


def image_blobs(message: Message, kind: str) -> list[Any]:
    images = map(split_image, message.images)
    return [{"type": kind, "mimeType": media_type, "data": data} for media_type, data in images]


def message_event(message: Message, event_id: str, model: str) -> tuple[str, Json]:
    if message.role == "user":
        attachments = image_blobs(message, "blob")
        return "user.message", {"content": message.text, "attachments": attachments}
    if message.role == "tool":
        result = {"content": message.text, "binaryResultsForLlm": image_blobs(message, "image")}
        done = {"toolCallId": message.call_id, "success": True, "result": result}
        return "tool.execution_complete", done
    calls = [{"toolCallId": c.id, "name": c.name, "arguments": c.arguments} for c in message.calls]
    answer: Json = {"messageId": event_id, "content": message.text, "toolRequests": calls}
    # Without its origin, the runtime takes reasoning for another model's and drops it.
    answer |= {"model": model, "providerId": "copilot"}
    if message.trace and (blocks := message.trace.data.get("blocks")):
        answer["reasoningBlocks"] = {"provider": "anthropic-messages", "blocks": blocks}
    return "assistant.message", answer


# https://github.com/github/copilot-sdk/issues/886
def write_seed(folder: Path, config: SessionConfig) -> None:
    """Write the history as a session log. The folder's name is the session's id. It blocks."""
    ids = [str(uuid.UUID(int=number, version=4)) for number in range(len(config.history) + 1)]
    start = {"sessionId": folder.name, "version": 1, "producer": "copilot-agent"}
    start |= {"copilotVersion": RUNTIME_VERSION, "startTime": SEED_TIME}
    events = [("session.start", start)]
    events += map(message_event, config.history, ids[1:], itertools.repeat(config.model))
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "events.jsonl").open("wb") as file:
        for (kind, data), event_id, parent in zip(events, ids, [None, *ids], strict=False):
            place = {"id": event_id, "parentId": parent, "timestamp": SEED_TIME}
            file.write(dump_json({"type": kind, "data": data, **place}) + b"\n")


def restore_reasoning(body: Json, history: Sequence[Message]) -> bool:
    """Put back the reasoning that the runtime drops or reorders, and tell if there was any."""
    answers = [message for message in history if message.role == "assistant"]
    if not any(m.trace and m.trace.data.keys() & {"items", "fields", "order"} for m in answers):
        return False
    if "input" in body:
        body["input"] = list(with_reasoning_items(body["input"], iter(answers)))
        return True
    entries = (entry for entry in body["messages"] if entry["role"] == "assistant")
    for entry, answer in zip(entries, answers, strict=False):
        trace = trace_data(answer)
        entry |= trace.get("fields", {})
        if "order" in trace:
            calls = [b for b in as_objects(entry["content"]) if b["type"] == "tool_use"]
            entry["content"] = in_order(answer, thought_blocks(answer), text_block, calls)
    return True


def with_reasoning_items(items: list[Json], answers: Iterator[Message]) -> Iterator[Json]:
    def is_by_model(item: Json) -> bool:
        return item.get("role") == "assistant" or item.get("type") in (*CALL_ITEMS, "reasoning")

    for by_model, run in itertools.groupby(items, is_by_model):
        answer = next(answers, None) if by_model else None
        trace = trace_data(answer) if answer else {}
        if answer and "order" in trace:
            yield from answer_items(answer, [i for i in run if i.get("type") in CALL_ITEMS])
        else:
            yield from (*trace.get("items", ()), *run)

"""A reply's parts, and the items in which the host stores and shows them."""

from __future__ import annotations

import itertools
import re
import uuid
from collections.abc import Mapping
from typing import Any, Literal

from copilot_pipe.core.json_values import Json
from copilot_pipe.core.messages import INTERRUPTED, ToolOutput

PartKind = Literal[
    "content",
    "reasoning_content",
    "tool_calls",
    "item",
    "event",
    "attachments",
    "usage",
    "error",
]
Part = tuple[PartKind, Any]
# The page shows the text of an item whose type it does not know, and no model is sent it.
LIVE_OUTPUT = "copilot:output"
NOTICE_ITEM = "copilot:notice"
LIVE_LINES = 10
LIVE_COLUMNS = 200
TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b\x0c\x0e-\x1f]")


def result_item(call_id: str, result: ToolOutput) -> Json:
    """A tool's result as an item of the host's output."""
    item: Json = {"type": "function_call_output", "id": f"fco_{call_id}", "call_id": call_id}
    item["status"] = "failed" if result.failed else "completed"
    item["output"] = [{"type": "input_text", "text": result.text}]
    shown = {"files": list(result.files), "embeds": list(result.embeds)}
    return item | {name: value for name, value in shown.items() if value}


def joined(parts: list[Part]) -> tuple[Json, Json, list[Json]]:
    """Join the parts into a message, a dict with the error and usage, and the host's items."""
    message: Json = {"role": "assistant", "content": ""}
    result: Json = {}
    output: dict[str, Json] = {}  # The keys are the items' ids.
    for kind, run in itertools.groupby(parts, lambda part: part[0]):
        values = [value for _, value in run]
        if kind == "item":
            output |= {item["id"]: item for item in values}
        elif kind in ("error", "usage", "tool_calls"):
            (message if kind == "tool_calls" else result)[kind] = values[-1]
        else:
            message[kind] = message.get(kind, "") + "".join(values)
            item = text_item("message" if kind == "content" else "reasoning", "".join(values))
            output[item["id"]] = item
    return message, result, list(output.values())


def text_item(kind: str, text: str) -> Json:
    item = {"type": kind, "id": uuid.uuid4().hex, "status": "completed", "role": "assistant"}
    return {**item, "content": [{"type": "output_text", "text": text}]}


def latest_lines(printed: str) -> str:
    """Return the last lines as a terminal shows them, where a progress bar overwrites its line."""
    lines = TERMINAL_CODES.sub("", printed).rstrip().split("\n")[-LIVE_LINES:]
    return "\n".join(line.rstrip("\r").rpartition("\r")[2][-LIVE_COLUMNS:] for line in lines)


def interrupted_result(printed: str) -> ToolOutput:
    return ToolOutput(INTERRUPTED + (printed and f" It had printed:\n{printed}"), failed=True)


# https://github.com/open-webui/open-webui/pull/24798
def as_interrupted(items: list[Json], printed: Mapping[str, str]) -> list[Json]:
    """Give each running call a result, or the host would drop it from the history."""
    answered = {item["call_id"] for item in items if item["type"] == "function_call_output"}
    marked, results = [], []
    for item in items:
        if is_running := item["type"] == "function_call" and item["call_id"] not in answered:
            call_id = item["call_id"]
            results.append(result_item(call_id, interrupted_result(printed.get(call_id, ""))))
        marked.append(item | {"status": "failed"} if is_running else item)
    # Nothing may stand between the results of one answer.
    return sorted([*marked, *results], key=lambda item: item["type"] == LIVE_OUTPUT)

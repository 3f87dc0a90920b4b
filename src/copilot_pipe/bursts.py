"""Bursts: text deltas that arrive together are handed to the runtime as one.

Each delta costs two events through the SDK, on the host's event loop. Nothing is held back: only
what a single read returned is joined.
"""

from __future__ import annotations

import json
import re
from typing import Any

from .request import Json

EVENT_END = re.compile(rb"(?<=\n\n)|(?<=\r\n\r\n)")
ONE_DATA_LINE = re.compile(rb"(event: ?[\w.]+\r?\n)?data: ?(\{.*\})\r?\n\r?\n")


def text_slot(event: Any) -> tuple[object, Json, str] | None:
    """For an event that only adds text: which text it adds to, and where it holds it."""
    match event:
        case {"choices": [{"delta": {"content": str()} as delta} as choice]}:
            others = (value for key, value in delta.items() if key not in ("content", "role"))
            if not (any(others) or choice.get("finish_reason") or event.get("usage")):
                return choice.get("index"), delta, "content"
        case {"type": "content_block_delta", "delta": {"type": "text_delta", "text": str()}}:
            return event.get("index"), event["delta"], "text"
        case {"type": "response.output_text.delta", "delta": str()}:
            return (event.get("output_index"), event.get("content_index")), event, "delta"
    return None


class BurstJoiner:
    def __init__(self) -> None:
        self.unfinished = b""

    def join(self, chunk: bytes) -> bytes:
        *events, self.unfinished = EVENT_END.split(self.unfinished + chunk)
        if len(events) < 2:
            return b"".join(events)
        joined: list[Any] = []  # untouched bytes, or (event line, event, slot) to add text to
        for raw in events:
            found = ONE_DATA_LINE.fullmatch(raw)
            try:
                event = json.loads(found[2]) if found else None
            except ValueError:  # the runtime's to judge
                event = None
            if not found or not (slot := text_slot(event)):
                joined.append(raw)
            elif joined and isinstance(joined[-1], tuple) and joined[-1][2][0] == slot[0]:
                joined[-1][2][1][slot[2]] += slot[1][slot[2]]
            else:
                joined.append((found[1] or b"", event, slot))
        return b"".join(
            b"%sdata: %s\n\n" % (item[0], json.dumps(item[1]).encode())
            if isinstance(item, tuple)
            else item
            for item in joined
        )

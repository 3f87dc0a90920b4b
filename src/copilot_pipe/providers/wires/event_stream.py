"""Cutting a reply's bytes into events: server-sent events, JSON lines, or one whole body."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from copilot_pipe.core.json_values import Json, as_object, as_objects, parse_json

MAX_EVENT_BYTES = 32_000_000
STREAM_FIELDS = (b"data:", b"event:", b"id:", b"retry:", b":")


class EventSplitter:
    def __init__(self, *, json_lines: bool = False) -> None:
        self._json_lines = json_lines
        self._unfinished = bytearray()
        self._after_return = False
        self._is_error = False  # The current event's name says so.
        self._data = bytearray()  # An event's data can be spread over several lines.
        self.other_text = bytearray()  # What is no event is a whole JSON body, or a proxy's page.

    @property
    def held_bytes(self) -> int:
        return len(self._unfinished) + len(self._data) + len(self.other_text)

    def feed(self, chunk: bytes) -> Iterator[Json | None]:
        """The events that this chunk completes. None stands for `[DONE]`."""
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
        if end:
            # A chunk can begin with the other half of the last one's line break.
            is_half = self._after_return and not self._unfinished and chunk.startswith(b"\n")
            self._after_return = chunk.endswith(b"\r")
            lines = bytes(self._unfinished + chunk[is_half:end]).splitlines()
            self._unfinished.clear()
            for line in lines:
                yield from self._read_line(line.removeprefix(b"\xef\xbb\xbf"))
        self._unfinished += chunk[end:]

    def finish(self) -> Iterator[Json | None]:
        yield from self.feed(b"\n")
        yield from self._flush()
        whole = parse_json(bytes(self.other_text))
        yield from as_objects(whole if isinstance(whole, list) else [whole])

    def _read_line(self, line: bytes) -> Iterator[Json | None]:
        # https://github.com/ggml-org/llama.cpp/pull/16109
        is_data = line.startswith((b"data:", b"error:"))
        data = line.partition(b":")[2].strip() if is_data else line
        if data == b"[DONE]":
            yield from self._flush()
            yield None
        elif (
            (is_data or self._json_lines)
            and not self._data
            and isinstance(event := parse_event(data), dict)
        ):
            yield as_error(event) if self._is_error or line.startswith(b"error:") else event
        elif is_data:
            self._data += data
        elif not line or line.startswith(b"event:"):
            yield from self._flush()
            self._is_error = line.partition(b":")[2].strip() == b"error"
        elif not line.startswith(STREAM_FIELDS):
            self.other_text += line + b" "

    def _flush(self) -> Iterator[Json]:
        if data := bytes(self._data):
            event = parse_event(data)
            if self._is_error:
                event = as_error(event or data.decode(errors="replace"))
            yield from as_objects([event])
        self._data.clear()


def as_error(event: object) -> Json:
    """The event in the shape that most providers give an error, unless it has it."""
    fields = as_object(event)
    return fields if fields.get("error") else fields | {"error": event}


def parse_event(data: bytes) -> Any:
    return parse_json(data.decode(errors="replace"))

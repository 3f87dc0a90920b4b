"""The parts of messages that the host does not hand back: reasoning, signatures, tools' images."""

from __future__ import annotations

from dataclasses import replace

from pydantic import BaseModel

from copilot_pipe.core.branch import Branch
from copilot_pipe.core.chat_store import ChatStore
from copilot_pipe.core.disk import read_record
from copilot_pipe.core.json_values import Json
from copilot_pipe.core.messages import Trace


class HiddenParts(BaseModel):
    origin: str = ""
    trace: Json = {}
    images: list[str] = []


def save_hidden_parts(store: ChatStore, history: Branch, start: int) -> None:
    keys = history.hidden_part_keys()
    for message, key in zip(history.messages[start:], keys[start:], strict=True):
        if trace := message.trace:
            store.write(f"unseen-{key}", HiddenParts(origin=trace.origin, trace=trace.data))
        elif message.role == "tool" and message.images:
            store.write(f"unseen-{key}", HiddenParts(images=list(message.images)))


def restore_hidden_parts(store: ChatStore, history: Branch) -> None:
    messages = history.messages
    if store.is_new and len(messages) > 1:  # The chat may be a fork of another.
        wanted = {f"unseen-{key}.json" for key in history.hidden_part_keys()}
        for path in [path for path in store.siblings("unseen-") if path.name in wanted]:
            if parts := read_record(path, HiddenParts):
                store.write(path.stem, parts)
    saved = store.names("unseen-")
    for index, key in enumerate(history.hidden_part_keys() if saved else ()):
        if key in saved and (parts := store.read(f"unseen-{key}", HiddenParts)):
            trace = Trace(parts.origin, parts.trace) if parts.trace else None
            messages[index] = replace(messages[index], trace=trace, images=tuple(parts.images))


def forget_traces(store: ChatStore, origin: str) -> None:
    for key in store.names("unseen-"):
        if (parts := store.read(f"unseen-{key}", HiddenParts)) and parts.origin == origin:
            (store.folder / f"unseen-{key}.json").unlink(missing_ok=True)

"""The parts of messages that the host does not hand back: reasoning, signatures, tools' images."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pydantic import BaseModel

from copilot_pipe.core.json_values import Json, digest_of
from copilot_pipe.core.messages import History, Message, Trace
from copilot_pipe.storage.chats import ChatStore
from copilot_pipe.storage.disk import read_record


class UnseenParts(BaseModel):
    origin: str = ""
    trace: Json = {}
    images: list[str] = []


def unseen_keys(messages: Sequence[Message]) -> Iterator[str]:
    """A name for each message. It changes when the message or an earlier question is edited."""
    questions = ""
    for message in messages:
        if message.role == "user":
            questions = digest_of(questions, message.lasting_text)
        calls = [call.id for call in message.calls] or message.call_id
        yield digest_of(questions, message.role, calls or message.lasting_text)


def save_unseen(store: ChatStore, messages: Sequence[Message], start: int) -> None:
    for message, key in itertools.islice(
        zip(messages, unseen_keys(messages), strict=True), start, None
    ):
        if trace := message.trace:
            store.write(f"unseen-{key}", UnseenParts(origin=trace.origin, trace=trace.data))
        elif message.role == "tool" and message.images:
            store.write(f"unseen-{key}", UnseenParts(images=list(message.images)))


def restore_unseen(store: ChatStore, history: History) -> None:
    messages = history.messages
    if store.is_new and len(messages) > 1:  # a fork
        wanted = {f"unseen-{key}.json" for key in unseen_keys(messages)}
        for path in [path for path in store.siblings("unseen-") if path.name in wanted]:
            if parts := read_record(path, UnseenParts):
                store.write(path.stem, parts)
    saved = store.names("unseen-")
    for place, key in enumerate(unseen_keys(messages) if saved else ()):
        if key in saved and (parts := store.read(f"unseen-{key}", UnseenParts)):
            trace = Trace(parts.origin, parts.trace) if parts.trace else None
            messages[place] = replace(messages[place], trace=trace, images=tuple(parts.images))


def forget_traces(store: ChatStore, origin: str) -> None:
    for key in store.names("unseen-"):
        if (parts := store.read(f"unseen-{key}", UnseenParts)) and parts.origin == origin:
            (store.folder / f"unseen-{key}.json").unlink(missing_ok=True)

"""Reading a model's reply within limits."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator

import aiohttp

from copilot_pipe.core.concurrency import in_thread_if_large
from copilot_pipe.core.errors import BrokenStreamError, SourceError
from copilot_pipe.core.json_values import Json
from copilot_pipe.core.languages.english import Say
from copilot_pipe.providers.refusals import ERROR_BYTES, Refusal
from copilot_pipe.providers.wires.event_stream import MAX_EVENT_BYTES, EventSplitter
from copilot_pipe.providers.wires.reader import Piece, StreamReader

MAX_REPLY_CHARACTERS = 8_000_000
MAX_STREAM_BYTES = 256_000_000  # A few characters can come in an event of hundreds of bytes.
MAX_CALLS = 256


async def read_reply(
    response: aiohttp.ClientResponse,
    reader: StreamReader,
    on_progress: Callable[[list[Piece]], None],
    copy: bytearray | None = None,
) -> None:
    """Feed the reply to the reader. Keep-alives and empty deltas do not count as progress."""
    splitter, received = EventSplitter(json_lines=reader.json_lines), 0

    async def take(events: Iterator[Json | None], size: int) -> None:
        before = reader.characters + reader.hidden_steps
        found = await in_thread_if_large(size, lambda: list(events))
        try:
            await in_thread_if_large(size, lambda: reader.read(found))
        finally:
            pieces = reader.take_pieces()
            if before < reader.characters + reader.hidden_steps <= MAX_REPLY_CHARACTERS:
                on_progress(pieces)
        if (
            reader.characters > MAX_REPLY_CHARACTERS
            or splitter.held_bytes > MAX_EVENT_BYTES
            or received > MAX_STREAM_BYTES
            or len(reader.drafts) > MAX_CALLS
        ):
            raise SourceError(Say.reply_too_large, reader.route.source.label).with_status(502)

    try:
        async for chunk in response.content.iter_any():
            received += len(chunk)
            if copy is not None:
                copy += chunk
            await take(splitter.feed(chunk), len(chunk) + splitter.held_bytes)
            # A full buffer would be read without ever yielding to the event loop.
            await asyncio.sleep(0)
    except aiohttp.ClientError:
        if not reader.is_complete:
            raise BrokenStreamError(Say.stream_cut, reader.route.source.label) from None
    await take(splitter.finish(), splitter.held_bytes)
    if reader.failure:
        raise reader.failure
    if not reader.is_complete:
        if splitter.other_text.strip():
            raise Refusal(
                response.status, splitter.other_text[:ERROR_BYTES].decode(errors="replace")
            )
        raise BrokenStreamError(Say.stream_cut, reader.route.source.label)

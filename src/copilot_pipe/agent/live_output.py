"""Showing what a command prints while it runs."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from copilot_pipe.openwebui.reply import Reply

# Each call runs in a task of its own. A sub-agent's calls inherit the card of their `task` call.
RUNNING_CARD = ContextVar("running_card", default="")
LIVE_SECONDS = 0.5


@contextlib.contextmanager
def showing_output(reply: Reply, read: Callable[[], str]) -> Iterator[None]:
    """If the wait is cut short, the call's result holds what was printed."""
    card = RUNNING_CARD.get()

    async def watch() -> None:
        while card:
            await asyncio.sleep(LIVE_SECONDS)
            reply.show_printed(card, read())

    watching = asyncio.create_task(watch())
    try:
        yield
        reply.printed.pop(card, None)
    except asyncio.CancelledError:
        reply.printed[card] = read()
        raise
    finally:
        watching.cancel()

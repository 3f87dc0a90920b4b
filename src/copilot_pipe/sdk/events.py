"""What the runtime asks of the pipe while it follows an agent."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass

from copilot_pipe.core.concurrency import Result
from copilot_pipe.core.messages import Message
from copilot_pipe.providers.attempt import PreparedRequest

MAIN_AGENT = ""  # A sub-agent has the id that the runtime gave it.


@dataclass(frozen=True, repr=False)
class ModelCall:
    """The runtime waits for the model's response. An empty response refuses the request."""

    request: PreparedRequest
    response: asyncio.Future[bytes]


@dataclass(frozen=True, repr=False)
class ToolCall:
    call_id: str
    result: asyncio.Future[Message]


RuntimeRequest = ModelCall | ToolCall


def set_if_pending(future: asyncio.Future[Result], value: Result) -> None:
    """Set the result, unless the SDK has cancelled the future because the runtime gave up."""
    if not future.done():
        future.set_result(value)

"""What the tools and the system prompt would take of the next request. No model is asked."""

from __future__ import annotations

from dataclasses import replace

from copilot_pipe.agent.context import tool_context
from copilot_pipe.chat.answers import equipped_agent
from copilot_pipe.chat.command import Invocation
from copilot_pipe.chat.open_chat import OpenChat
from copilot_pipe.compaction.conversation import ChatMeasure

# Within so many tokens the last request's figure stands, so that it agrees with that reply's.
SAME_OVERHEAD = 200
ATTACHMENT_KEYS = ("files", "sources", "user_message")


async def next_overhead(invocation: Invocation, chat: OpenChat) -> int:
    """The agent is set up as for a reply, but takes no new attachment and clears no task list."""
    request = chat.context.request
    metadata = {key: v for key, v in request.metadata.items() if key not in ATTACHMENT_KEYS}
    given = replace(chat.context, request=replace(request, files=[], metadata=metadata))
    async with invocation.open_workspace() as workspace:
        context = replace(tool_context(given, workspace), messages=[])
        async with equipped_agent(chat, invocation.worker, context, invocation.features) as (
            turn,
            _,
        ):
            overhead, last = turn.overhead(), chat.conversation.measure
    is_as_last = last != ChatMeasure() and abs(overhead - last.overhead) <= SAME_OVERHEAD
    return last.overhead if is_as_last else overhead

"""The tool `recall`, which the model has while a summary is in use."""

from __future__ import annotations

from dataclasses import replace

from pydantic import BaseModel

from copilot_pipe.agent.tool import typed_tool
from copilot_pipe.agent.toolset import Contribution
from copilot_pipe.chat.open_chat import OpenChat
from copilot_pipe.clients.inlets import Inlets, host_ids_of
from copilot_pipe.compaction.search import RECALL, recalled_passages
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.messages import ToolOutput


class Recall(BaseModel, coerce_numbers_to_str=True):
    query: str


def recall_feature(chat: OpenChat) -> Contribution:
    inlets = Inlets(chat.context, chat.route, host_ids_of(chat.route))

    def covered() -> int:
        return chat.conversation.summary.covers if chat.conversation.summary else 0

    async def recall(given: Recall) -> ToolOutput:
        found = await in_thread(recalled_passages, chat.messages[: covered()], given.query)
        text = "\n\n".join(found) or "Nothing matches. Try other words."
        return ToolOutput(await inlets.passed_text(text))

    description = (
        "Search the original messages behind the summary by keywords, and get the matching "
        "passages word for word, oldest first. Use it for details that the summary lacks."
    )
    tool = typed_tool(RECALL, description, Recall, recall, effect="none")
    return Contribution([replace(tool, is_offered=lambda: covered() > 0)])

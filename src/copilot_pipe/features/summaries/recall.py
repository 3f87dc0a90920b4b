"""The tool `recall`, which gives back what a summary or a clearing has taken out of view."""

from dataclasses import replace

from pydantic import BaseModel

from copilot_pipe.agent.tool import typed_tool
from copilot_pipe.agent.toolset import Contribution, Toolset
from copilot_pipe.chat.open_chat import OpenChat
from copilot_pipe.chat.turn import RUNNING_CONVERSATION
from copilot_pipe.clients.inlets import Inlets, host_ids_of
from copilot_pipe.compaction.conversation import Conversation
from copilot_pipe.compaction.search import RECALL, recalled_passages
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.messages import ToolOutput
from copilot_pipe.sdk.agent_session import DELEGATION_TOOL


class Recall(BaseModel, coerce_numbers_to_str=True):
    query: str = ""
    message: int = 0


def recall_feature(chat: OpenChat, toolset: Toolset) -> Contribution:
    inlets = Inlets(chat.context, chat.route, host_ids_of(chat.route))

    def hidden(conversation: Conversation) -> int:
        return max(conversation.summary.covers if conversation.summary else 0, conversation.cleared)

    async def recall(given: Recall) -> ToolOutput:
        conversation = RUNNING_CONVERSATION.get()
        messages = conversation.history.messages
        if 0 < given.message <= len(messages) and messages[given.message - 1].role == "tool":
            return ToolOutput((result := messages[given.message - 1]).text, result.images)
        found = await in_thread(recalled_passages, messages[: hidden(conversation)], given.query)
        text = "\n\n".join(found) or "Nothing matches. Try other words."
        return ToolOutput(await inlets.passed_text(text))

    description = (
        "Get a cleared result back word for word by its message number, or search by keywords "
        "what was cleared or summarised."
    )
    # An official model's sub-agent has only the tools that its session was opened with.
    is_for_subagents = (
        chat.config.infinite_sessions["enabled"]
        and not chat.route.is_byok_model
        and DELEGATION_TOOL in toolset.tools
    )
    tool = typed_tool(RECALL, description, Recall, recall, effect="none")
    return Contribution(
        [replace(tool, is_offered=lambda: is_for_subagents or hidden(chat.conversation) > 0)]
    )

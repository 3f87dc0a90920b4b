"""The host's tasks around commands: those that are skipped, and the title that comes later."""

from __future__ import annotations

from copilot_pipe.chat.worker import Worker
from copilot_pipe.openwebui.context import RequestContext
from copilot_pipe.openwebui.history import CommandSyntax, VisibleChat, match_command
from copilot_pipe.openwebui.request import ChatRequest

SKIPPED_AFTER_COMMAND = (
    "title_generation",
    "tags_generation",
    "follow_up_generation",
    "query_generation",
)
# Open WebUI asks for the title while the first reply is still on its way.
SKIPPED_AFTER_ERROR = ("tags_generation", "follow_up_generation")


def is_needless_task(request: ChatRequest, syntax: CommandSyntax) -> bool:
    """Commands and refused messages are free, so the tasks that follow them must be free too."""
    if request.task in SKIPPED_AFTER_COMMAND and match_command(request.typed, syntax):
        return True
    has_failed = any(message.get("error") for message in request.task_branch[-1:])
    return request.task in SKIPPED_AFTER_ERROR and has_failed


def name_chat_begun_by_commands(
    context: RequestContext, worker: Worker, visible: VisibleChat
) -> None:
    """Open WebUI names a chat only at its first message, and a command makes a poor title."""
    request, chats, earlier = context.request, context.host.chats, visible.history.turns[:-1]

    async def rename() -> None:
        if match_command(await chats.title(request.chat_id), worker.chats.syntax):
            await chats.retitle(request)

    can_name = request.is_saved and request.is_for_chosen_model and request.typed.strip()
    if can_name and earlier and all(turn.command for turn in earlier):
        worker.background_tasks.add(rename())

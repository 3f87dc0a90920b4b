"""The choice made with `/models`. It holds for whoever typed it, on that menu entry alone.

A request does not say which entries the earlier messages went to. The host stores that for a saved
chat. In any other chat, each reply leaves a record for the next. Without either, the menu decides.
"""

from __future__ import annotations

from itertools import takewhile

from pydantic import BaseModel

from copilot_pipe.chat.chat_state import open_store
from copilot_pipe.config.parsing import unquoted
from copilot_pipe.core.branch import Branch
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.json_values import digest_of
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.text import Text
from copilot_pipe.openwebui.context import RequestContext
from copilot_pipe.openwebui.history import (
    CommandSyntax,
    VisibleChat,
    read_entries,
)
from copilot_pipe.openwebui.menu_entries import exchanges_on_entry, is_side_by_side
from copilot_pipe.openwebui.request import ChatRequest
from copilot_pipe.providers.model_ids import PLACEHOLDER_IDS


class ChoiceRecord(BaseModel):
    entry: str
    model: str  # Blank means that the menu's model answers.


def chosen_name(argument: str) -> str:
    """The model's id. It is blank for `default`."""
    name = "-".join(unquoted(argument).split())
    return "" if name.lower() == "default" else name


async def own_model_choice(
    context: RequestContext, visible: VisibleChat, syntax: CommandSyntax
) -> str:
    """Give the choice that holds for this request. Every reply calls this, to pass it on."""
    request = context.request
    if request.task:
        visible = await in_thread(read_entries, request.task_branch, syntax)
    is_in_channel = request.chat_id.startswith("channel:")  # No notice would name the model there.
    if is_in_channel or not (visible.latest_argument("models") and request.entry):
        return ""
    if stored := await context.host.chats.stored_messages(request):
        exchanges = await in_thread(exchanges_on_entry, request, stored)
        visible = await in_thread(read_entries, exchanges, syntax)
        return chosen_name(visible.latest_argument("models"))
    name = chosen_name(visible.latest_argument("models"))
    if request.is_api_call and request.model_id in PLACEHOLDER_IDS:
        return name  # Such an entry stands for the caller's own models, and names no other.
    return await passed_on(context, visible.history, name)


async def passed_on(context: RequestContext, history: Branch, name: str) -> str:
    """Keep the name if the replies before this one had it, on the same entry."""
    request, store = context.request, await open_store(context, Branch())
    names = earlier_records(request, history)
    records = await in_thread(lambda: [store.read(record, ChoiceRecord) for record in names])
    holds = all(record == ChoiceRecord(entry=request.entry, model=name) for record in records)
    if name and not holds and (not records[0] or records[0].model):
        context.reply.notice(Text(Say.own_model_ended, model=name))
    if not request.task:
        await record_choice(context, history, name if holds else "")
    return name if holds else ""


async def record_choice(context: RequestContext, history: Branch, name: str) -> None:
    request, store = context.request, await open_store(context, Branch())
    reply = (
        request.metadata.get("message_id") if request.question.get("id") else history.turns_key()
    )
    await in_thread(store.write, record_name(reply), ChoiceRecord(entry=request.entry, model=name))


def earlier_records(request: ChatRequest, history: Branch) -> list[str]:
    """Name the records of the previous reply, and of the earlier replies to this question."""
    question = request.question
    if not question.get("id"):
        return [record_name(history.turns_key(-1))]
    replies = [] if is_side_by_side(question) else list(question.get("childrenIds") or ())
    own = request.metadata.get("message_id") or next(reversed(replies), "")  # A task has no id.
    earlier = takewhile(lambda reply: reply != own, replies)
    return list(map(record_name, [question.get("parentId"), *earlier]))


def record_name(reply: object) -> str:
    return f"choice-{digest_of(reply)}"

"""Reading from a saved chat which entry of the model menu each message was sent to."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile

from copilot_pipe.core.json_values import Json, as_object, as_objects, as_text
from copilot_pipe.openwebui.request import ChatRequest


def is_side_by_side(question: Json) -> bool:
    return len(question.get("models") or ()) > 1


def exchanges_on_entry(request: ChatRequest, stored: Json) -> list[Json]:
    """Give the user's questions and replies on this branch, since they last used another entry."""
    own_id = None if request.task else request.metadata.get("message_id")
    own = as_object(stored.get(as_text(own_id)))
    entry = own.get("model") or request.entry  # An arena or a filter may have replaced the entry.
    exchanges: list[Json] = []
    for question, shown in branch_upwards(stored, request.question_id, own):
        is_past = question.get("id") != request.question_id
        if is_past and question.get("user_id") != request.user_id:
            continue  # What others pick in a shared chat neither makes nor ends a choice.
        replies = [stored[child] for child in question.get("childrenIds") or () if child in stored]
        if is_side_by_side(question) and entry in question["models"]:
            replies = [reply for reply in replies if reply.get("model") == entry]
            shown = shown if shown.get("model") == entry else next(reversed(replies), {})
        if is_past and shown.get("model") != entry:
            break
        if is_past:
            asked = {"role": "user", "content": question.get("content")}
            exchanges += [{"role": "assistant", "content": reply_text(shown)}, asked]
        if any(reply.get("model") != entry for reply in replies_before(shown, replies)):
            break  # The question was regenerated after a visit to another entry.
    # The current question stands last, so that the reply before it counts as given.
    return [*reversed(exchanges), {"role": "user", "content": ""}]


def branch_upwards(stored: Json, question_id: str, reply: Json) -> Iterator[tuple[Json, Json]]:
    """Give each question with the reply that the branch shows, the latest first."""
    message, seen = as_object(stored.get(question_id)), set[int]()
    while message and id(message) not in seen:  # An imported chat may hold a circle.
        seen.add(id(message))
        if message.get("role") == "user":
            yield message, reply
        reply = message if message.get("role") == "assistant" else {}
        message = as_object(stored.get(as_text(message.get("parentId"))))


def replies_before(shown: Json, replies: list[Json]) -> Iterator[Json]:
    return takewhile(lambda reply: reply is not shown, replies)


def reply_text(reply: Json) -> str:
    items = (item for item in as_objects(reply.get("output")) if item.get("type") == "message")
    parts = (part for item in items for part in as_objects(item.get("content")))
    return "".join(as_text(part.get("text")) for part in parts) or as_text(reply.get("content"))

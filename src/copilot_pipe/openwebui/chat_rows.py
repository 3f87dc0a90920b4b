"""The host's saved chats."""

from __future__ import annotations

import asyncio
import itertools
from typing import Any

from copilot_pipe.core.json_values import Json, as_object, as_objects
from copilot_pipe.core.messages import INTERRUPTED, ToolOutput
from copilot_pipe.openwebui.host import host_abilities, host_env, host_query
from copilot_pipe.openwebui.request import ChatRequest

STORING_POLLS = 50


@host_query
async def host_lost_chat(chat_id: str) -> bool:
    if not host_env():
        return False
    from open_webui.models.chats import Chats

    # Unlike get_chat_by_id, this raises when the database fails instead of answering None.
    return await Chats.get_chat_title_by_id(chat_id) is None


@host_query
async def host_save_tasks(request: ChatRequest, tasks: list[Json]) -> None:
    if host_env() and request.is_saved:
        from open_webui.models.chats import Chats

        await Chats.update_chat_tasks_by_id(request.chat_id, tasks)


@host_query
async def host_update_reply(request: ChatRequest, fields: Json) -> None:
    """Store fields of the reply that the host will not take from our stream."""
    if host_env() and request.is_saved and request.is_displayed:
        from open_webui.models.chats import Chats

        place = (request.chat_id, request.metadata["message_id"])
        await Chats.upsert_message_to_chat_by_id_and_message_id(*place, fields)


@host_query
async def host_stored_reply(request: ChatRequest) -> Json:
    if not (host_env() and request.is_saved and request.is_displayed):
        return {}
    from open_webui.models.chats import Chats

    # Not the message's own row, to whose usage the host adds the whole sum at every save.
    stored = await Chats.get_chat_by_id(request.chat_id)
    history = as_object(as_object(stored.chat if stored else None).get("history"))
    return as_object(as_object(history.get("messages")).get(request.metadata["message_id"]))


async def host_emit_unstored(request: ChatRequest, event: Json) -> None:
    emit = request.emit
    if host_env():
        from open_webui.socket.main import get_event_emitter

        emit = await get_event_emitter(request.metadata, update_db=False)
    if emit:
        await emit(event)


async def host_show_attachments(
    request: ChatRequest, attachments: dict[str, list[Any]], shown: dict[str, list[Any]]
) -> None:
    """The page replaces a reply's list with each event, while the host would store them all."""
    for kind, items in attachments.items():
        if items == shown[kind]:
            continue
        await host_update_reply(request, {kind: items})
        page_adds = kind == "files" and request.chat_id.startswith("temporary:")
        sent = [item for item in items if not (page_adds and item in shown[kind])]
        await host_emit_unstored(request, {"type": kind, "data": {kind: sent}})


def result_item(call_id: str, result: ToolOutput) -> Json:
    """A tool's result as an item of the host's output."""
    item: Json = {"type": "function_call_output", "id": f"fco_{call_id}", "call_id": call_id}
    item["status"] = "failed" if result.failed else "completed"
    item["output"] = [{"type": "input_text", "text": result.text}]
    shown = {"files": list(result.files), "embeds": list(result.embeds)}
    return item | {name: value for name, value in shown.items() if value}


async def host_keep_stopped(request: ChatRequest, output: list[Json]) -> None:
    """Of a stopped reply that does not stream, the host itself keeps nothing."""
    if request.is_displayed and output:
        earlier = await host_stored_reply(request) if request.is_continuation else {}
        await host_show_output(request, [*as_objects(earlier.get("output")), *output])


async def host_show_output(request: ChatRequest, output: list[Json]) -> None:
    await host_update_reply(request, {"output": output, "done": True})
    await host_emit_unstored(request, {"type": "chat:completion", "data": {"output": output}})


async def host_mark_interrupted(request: ChatRequest) -> None:
    """After Stop the host shows a running call as a success, and leaves it out of the history."""
    for _ in range(STORING_POLLS):
        await asyncio.sleep(0.1)
        if (stored := await host_stored_reply(request)).get("done"):
            break
    else:
        return
    items, output = as_objects(stored.get("output")), []
    answered = {item.get("call_id") for item in items if item.get("type") == "function_call_output"}
    status = "failed" if host_abilities().marks_failed_cards else "completed"
    is_open = [
        item.get("type") == "function_call" and item["call_id"] not in answered for item in items
    ]
    for item, was_running in zip(items, is_open, strict=True):
        output.append(item | {"status": status} if was_running else item)
    interrupted = ToolOutput(INTERRUPTED, failed=True)
    output += [
        result_item(item["call_id"], interrupted) for item in itertools.compress(items, is_open)
    ]
    await host_show_output(request, output)

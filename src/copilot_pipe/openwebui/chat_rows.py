"""The host's saved chats."""

from __future__ import annotations

from copilot_pipe.core.json_values import Json, as_object
from copilot_pipe.openwebui.host import host_env, host_query
from copilot_pipe.openwebui.request import ChatRequest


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

    place = (request.chat_id, request.metadata["message_id"])
    return as_object(await Chats.get_message_by_id_and_message_id(*place))

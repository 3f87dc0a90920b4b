"""The host's saved chats."""

from __future__ import annotations

from typing import Any

from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.json_values import Json, as_object, as_objects, as_text, parse_json
from copilot_pipe.openwebui.names import webui
from copilot_pipe.openwebui.queries import (
    WebUIPart,
    host_query,
    host_user,
    run_statement,
    uninterrupted,
)
from copilot_pipe.openwebui.request import ChatRequest, attachment_names

LONGEST_TITLE = 100


def chat_messages(chat: Any) -> Json:
    history = as_object(as_object(chat.chat if chat else None).get("history"))
    return as_object(history.get("messages"))


class HostChats:
    async def is_deleted(self, chat_id: str) -> bool:
        return False

    async def titles(self, user_id: str) -> dict[str, str]:
        """Map the id of each of the user's chats to its title."""
        return {}

    async def owner(self, request: ChatRequest) -> str:
        """Give the id of the chat's owner if the user may write in it, and else the user's own."""
        return request.user_id

    async def stored_messages(self, request: ChatRequest) -> Json:
        """Give all messages of the saved chat by id, if the request's question is among them."""
        return {}

    async def own_chat(self, request: ChatRequest, chat_id: str) -> tuple[str, str] | None:
        """Give its title and the id of the last message on screen, if the chat is the user's."""
        return None

    async def originals(self, user_id: str, chat_id: str) -> dict[str, str]:
        """Map the user's clones and forks, or only the one named, to their originals."""
        return {}

    async def attachments(self, chat_id: str, last_id: str) -> dict[str, str] | None:
        """Name by id the files attached on the branch that ends there, or else in the chat."""
        return None

    async def branches(self, chat_id: str) -> dict[str, list[Json]]:
        """Give each branch as the host would send it, under the id of its last message."""
        return {}

    async def save_tasks(self, request: ChatRequest, tasks: list[Json]) -> None:
        """Store the chat's task list."""

    async def title(self, chat_id: str) -> str:
        return ""

    async def retitle(self, request: ChatRequest) -> None:
        """Name the chat as Open WebUI would if this message were its first."""

    async def stored_reply(self, request: ChatRequest) -> Json:
        return {}

    async def update_reply(self, request: ChatRequest, fields: Json) -> None:
        """Store fields of the reply that the host will not take from our stream."""

    async def emit_unstored(self, request: ChatRequest, kind: str, data: object) -> None:
        if request.emit:
            await request.emit({"type": kind, "data": data})


class WebUIChats(WebUIPart, HostChats):
    @host_query
    async def is_deleted(self, chat_id: str) -> bool:
        # Unlike get_chat_by_id, this raises when the database fails instead of answering None.
        return await webui.Chats.get_chat_title_by_id(chat_id) is None

    @host_query
    async def titles(self, user_id: str) -> dict[str, str]:
        from sqlalchemy import select

        rows = await run_statement(
            select(webui.Chat.id, webui.Chat.title).where(webui.Chat.user_id == user_id)
        )
        return {chat_id: title or "" for chat_id, title in rows}

    @host_query
    async def owner(self, request: ChatRequest) -> str:
        chat_id, chat = request.chat_id, None
        if not await webui.Chats.is_chat_owner(chat_id, request.user_id):
            chat = await webui.Chats.get_accessible_chat_by_id(
                chat_id, host_user(request), permission="write"
            )
        return str(chat.user_id) if chat else request.user_id

    @host_query
    async def stored_messages(self, request: ChatRequest) -> Json:
        if not (request.is_saved and request.question_id):
            return {}
        # The messages' own rows do not say which entries stood side by side.
        chat = await webui.Chats.get_chat_by_id(request.chat_id)
        if request.question_id not in (messages := chat_messages(chat)):
            return {}
        # A message that names no author is the owner's.
        return {key: {"user_id": chat.user_id} | as_object(one) for key, one in messages.items()}

    @host_query
    async def own_chat(self, request: ChatRequest, chat_id: str) -> tuple[str, str] | None:
        chat = await webui.Chats.get_chat_by_id_and_user_id(chat_id, request.user_id)
        return (
            (chat.title, str(as_object(chat.chat.get("history")).get("currentId")))
            if chat
            else None
        )

    @host_query
    async def originals(self, user_id: str, chat_id: str) -> dict[str, str]:
        from sqlalchemy import select

        query = select(webui.Chat.id, webui.Chat.chat["originalChatId"].as_string())
        chosen = webui.Chat.id == chat_id if chat_id else webui.Chat.user_id == user_id
        rows = await run_statement(query.where(chosen))
        return {copy: original for copy, original in rows if original}

    @host_query
    async def attachments(self, chat_id: str, last_id: str) -> dict[str, str] | None:
        messages = await webui.Chats.get_messages_map_by_chat_id(chat_id) or {}
        branch = webui.get_message_list(messages, last_id) if last_id else messages.values()
        questions = (message for message in branch if message.get("role") == "user")
        entries = (entry for question in questions for entry in as_objects(question.get("files")))
        return attachment_names(entries) if branch else None

    @host_query
    async def branches(self, chat_id: str) -> dict[str, list[Json]]:
        def replay(last_id: str) -> list[Json]:
            return list(
                webui.process_messages_with_output(webui.get_message_list(messages, last_id))
            )

        messages = await webui.Chats.get_messages_map_by_chat_id(chat_id) or {}
        last_ids = messages.keys() - {message.get("parentId") for message in messages.values()}
        return await in_thread(lambda: {last_id: replay(last_id) for last_id in last_ids})

    @host_query
    async def save_tasks(self, request: ChatRequest, tasks: list[Json]) -> None:
        if request.is_saved:
            await webui.Chats.update_chat_tasks_by_id(request.chat_id, tasks)

    @host_query
    async def title(self, chat_id: str) -> str:
        return as_text(await webui.Chats.get_chat_title_by_id(chat_id))

    @uninterrupted
    async def retitle(self, request: ChatRequest) -> None:
        answer, chat_id = None, request.chat_id
        page = as_object(as_object(request.user.get("settings")).get("ui"))
        if as_object(page.get("title")).get("auto") is not False:
            messages = [{"role": "user", "content": request.typed}]
            form = {"model": request.metadata["model"]["id"], "messages": messages}
            form |= {"chat_id": chat_id, "branch": request.messages}  # The task brings both back.
            answer = await webui.generate_title(request.http, form, host_user(request))
        choice = next(iter(as_objects(as_object(answer).get("choices"))), {})
        text = as_text(as_object(choice.get("message")).get("content"))
        generated = as_object(parse_json(text[text.find("{") : text.rfind("}") + 1])).get("title")
        title = (as_text(generated) or request.typed)[:LONGEST_TITLE]
        await webui.Chats.update_chat_title_by_id(chat_id, title)
        await self.emit_unstored(request, "chat:title", title)

    @host_query
    async def stored_reply(self, request: ChatRequest) -> Json:
        if not (request.is_saved and request.is_displayed):
            return {}
        # The message's own row will not do, because the host adds to its usage at every save.
        messages = chat_messages(await webui.Chats.get_chat_by_id(request.chat_id))
        return as_object(messages.get(request.metadata["message_id"]))

    @host_query
    async def update_reply(self, request: ChatRequest, fields: Json) -> None:
        if request.is_saved and request.is_displayed:
            place = (request.chat_id, request.metadata["message_id"])
            await webui.Chats.upsert_message_to_chat_by_id_and_message_id(*place, fields)

    async def emit_unstored(self, request: ChatRequest, kind: str, data: object) -> None:
        if emit := await webui.get_event_emitter(request.metadata, update_db=False):
            await emit({"type": kind, "data": data})

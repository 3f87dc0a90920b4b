"""Reaching a saved chat after a reply has ended: amending it, notifying its user, waking it."""

from __future__ import annotations

import copy
import sys
import time
import uuid
from typing import Any

from pydantic import BaseModel

from copilot_pipe.core.json_values import Json, as_object, as_objects, as_text
from copilot_pipe.openwebui.chat_rows import chat_messages
from copilot_pipe.openwebui.names import webui
from copilot_pipe.openwebui.output_items import NOTICE_ITEM, text_item
from copilot_pipe.openwebui.queries import WebUIPart, host_query, uninterrupted
from copilot_pipe.openwebui.reply import HIDDEN_STATUS
from copilot_pipe.openwebui.request import WAKING_JOB, ChatRequest

# A message that wakes the model has the settings of the one that asked for that.
REPEATED_SETTINGS = (
    *("tool_ids", "skill_ids", "filter_ids", "features", "files", "variables", "terminal_id"),
)


class ReplyPlace(BaseModel):
    user_id: str
    chat_id: str
    message_id: str
    task_id: str = ""
    language: str = "en"


def place_of_reply(request: ChatRequest) -> ReplyPlace:
    ids = {key: as_text(request.metadata.get(key)) for key in ("message_id", "task_id")}
    return ReplyPlace(
        user_id=request.user_id, chat_id=request.chat_id, language=request.language, **ids
    )


def last_on_branch(history: Json, start: str) -> Json:
    """Follow the branch on screen if the message is on it, and otherwise the newest below it."""
    messages = as_object(history.get("messages"))
    shown = {one.get("id") for one in webui.get_message_list(messages, history.get("currentId"))}
    last = as_object(messages.get(start))
    for _ in messages:
        if not (children := [one for one in last.get("childrenIds") or () if one in messages]):
            break
        last = messages[next((one for one in children if one in shown), children[-1])]
    return last


class HostLater:
    async def is_busy(self, place: ReplyPlace) -> bool:
        """Tell whether a reply is being written in the chat."""
        return False

    async def tell(self, place: ReplyPlace, words: str, markdown: str) -> None:
        """Add a note to the end of the reply's branch, and notify the user as a reply would."""

    async def wake(self, request: ChatRequest, text: str, job_id: str) -> bool:
        """Send a message on the reply's branch, if that is on screen. Tell whether it was sent."""
        return False

    async def restore_reply(self, place: ReplyPlace, output: list[Json], words: str) -> None:
        """Store what a reply had shown, unless the host has done so."""


class WebUILater(WebUIPart, HostLater):
    @property
    def _app(self) -> Any:
        return sys.modules["open_webui.main"].app

    @host_query
    async def is_busy(self, place: ReplyPlace) -> bool:
        if await webui.has_active_tasks(self._app.state.redis, place.chat_id):
            return True
        _, last = await self._last_message(place)
        return last.get("done") is False

    @host_query
    async def tell(self, place: ReplyPlace, words: str, markdown: str) -> None:
        chat, last = await self._last_message(place)
        if last.get("role") != "assistant":  # The reply itself may have been deleted.
            last = as_object(chat_messages(chat).get(place.message_id))
        if last:
            earlier = as_objects(last.get("output")) or [
                text_item("message", as_text(last.get("content")))
            ]
            fields = {"output": [*earlier, text_item(NOTICE_ITEM, markdown)]}
            await self._amend(place, last["id"], fields, "chat:completion")
        if chat:
            await self._notify(place, chat.title, words)

    @uninterrupted
    async def wake(self, request: ChatRequest, text: str, job_id: str) -> bool:
        from starlette.requests import Request

        chat, last = await self._last_message(place := place_of_reply(request))
        if not chat or last.get("id") != as_object(chat.chat.get("history")).get("currentId"):
            return False  # The user has left that branch.
        user, given = await webui.Users.get_user_by_id(request.user_id), request.metadata
        if not (
            last.get("role") == "assistant" and user and user.role in webui.VERIFIED_USER_ROLES
        ):
            return False
        question = {"id": str(uuid.uuid4()), "parentId": last["id"], "childrenIds": []}
        question |= {"role": "user", "content": text, "timestamp": int(time.time())}
        question["meta"] = {
            "internal": True,
            "type": "timer",
        }  # The page shows it as the host's own.
        context = as_object(given.get("chat_context"))
        form = {name: given[name] for name in REPEATED_SETTINGS if given.get(name)} | {
            "model": request.entry,
            "params": context.get("params") or {},
            "messages": [*as_objects(context.get("messages")), {"role": "user", "content": text}],
            "chat_variables": context.get("chat_variables"),
            "stream": True,
            "chat_id": request.chat_id,
            "id": str(uuid.uuid4()),
            "parent_id": last["id"],
            "user_message": question,
            "session_id": given.get("session_id") or f"automation:{job_id}",
            "background_tasks": {},
        }
        state = {
            "token": None,
            "enable_api_keys": False,
            "chat_context": context,
            WAKING_JOB: job_id,
        }
        scope = {"type": "http", "method": "POST", "path": "/", "query_string": b"", "headers": []}
        http = Request(scope | {"app": self._app, "state": state, "server": ("127.0.0.1", 80)})
        await self._app.state.CHAT_COMPLETION_HANDLER(http, copy.deepcopy(form), user=user)
        # An open page knows no such message.
        await self._emit(place, str(form["id"]), "chat:reload", {})
        return True

    @host_query
    async def restore_reply(self, place: ReplyPlace, output: list[Json], words: str) -> None:
        chat = await webui.Chats.get_chat_by_id(place.chat_id)
        stored = as_object(chat_messages(chat).get(place.message_id))
        if not stored or stored.get("done"):
            return
        statuses = [*as_objects(stored.get("statusHistory")), HIDDEN_STATUS]
        fields = {"output": output, "done": True, "error": {"content": words}}
        if place.task_id and self._app.state.redis:  # Redis would go on showing it as running.
            await webui.redis_cleanup_task(self._app.state.redis, place.task_id, place.chat_id)
        await self._amend(
            place, place.message_id, fields | {"statusHistory": statuses}, "chat:reload"
        )

    async def _last_message(self, place: ReplyPlace) -> tuple[Any, Json]:
        chat = await webui.Chats.get_chat_by_id(place.chat_id)
        return chat, last_on_branch(as_object(chat and chat.chat.get("history")), place.message_id)

    async def _amend(self, place: ReplyPlace, message_id: str, fields: Json, event: str) -> None:
        await webui.Chats.upsert_message_to_chat_by_id_and_message_id(
            place.chat_id, message_id, dict(fields)
        )
        await self._emit(place, message_id, event, fields)

    async def _emit(self, place: ReplyPlace, message_id: str, kind: str, data: Json) -> None:
        ids = {"user_id": place.user_id, "chat_id": place.chat_id, "message_id": message_id}
        if emit := await webui.get_event_emitter(ids, update_db=False):
            await emit({"type": kind, "data": data})

    async def _notify(self, place: ReplyPlace, title: str, words: str) -> None:
        """The first event gives a toast, and the second reaches the user's webhooks."""
        await self._emit(
            place, "", "chat:completion", {"done": True, "title": title, "content": words}
        )
        url = f"{await webui.Config.get('webui.url') or ''}/c/{place.chat_id}"
        await webui.publish_event(
            self._app,
            webui.EVENTS.CHAT_FINISHED,
            actor=await webui.Users.get_user_by_id(place.user_id),
            subject_id=place.chat_id,
            subject_type="chat",
            data=place.model_dump(include={"user_id", "chat_id", "message_id"})
            | {"title": title, "url": url, "message": words},
            message=title,
        )

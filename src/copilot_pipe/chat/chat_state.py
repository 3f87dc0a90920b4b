"""Opening a chat's store, and recording what the chat has spent."""

from __future__ import annotations

import os
from dataclasses import replace

from pydantic import BaseModel, ValidationError

from copilot_pipe.config.settings import Settings
from copilot_pipe.core.branch import Branch
from copilot_pipe.core.chat_store import ChatStore
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.disk import path_name
from copilot_pipe.core.errors import log
from copilot_pipe.core.json_values import as_object
from copilot_pipe.core.usage import Totals, Usage
from copilot_pipe.openwebui.context import RequestContext
from copilot_pipe.openwebui.request import ChatRequest
from copilot_pipe.workspace.copies import has_inherited
from copilot_pipe.workspace.places import open_saved_store, open_unsaved_store, saved_store
from copilot_pipe.workspace.quota import UserStorage

MEASURE_PREFIX = "measure-"


class Spending(BaseModel):
    parts: dict[str, Totals]


def record_chat_usage(store: ChatStore, usage: Usage) -> None:
    with (store.folder / "usage.jsonl").open("a") as totals:
        # The leading break keeps this line whole after one that a crash tore.
        totals.write("\n" + Spending(parts=usage.parts).model_dump_json())
        totals.flush()
        os.fsync(totals.fileno())
    store.folder.touch()


def read_chat_usage(store: ChatStore) -> Usage:
    path, usage = store.folder / "usage.jsonl", Usage()
    for line in filter(None, path.read_bytes().splitlines() if path.exists() else ()):
        try:
            for kind, counts in Spending.model_validate_json(line).parts.items():
                usage.parts[kind] += counts
        except ValidationError:
            log.warning("A damaged line of %s is left out", path)
    return usage


def user_storage(settings: Settings, user: str) -> UserStorage:
    """The user is given by the `path_name` of their id."""
    limits = settings.admin.WORKSPACE_MB, settings.admin.USER_STORAGE_MB
    usual = settings.shared.admin.WORKSPACE_MB
    return UserStorage(settings.data_dir, settings.state_dir, user, *limits, usual)


def unsaved_names(request: ChatRequest, history: Branch) -> tuple[str, ...]:
    """Name the first message, the previous reply and this reply. An API call names the first."""
    question, tab = as_object(request.metadata.get("user_message")), request.chat_id
    if not question.get("id"):
        return (tab + "".join(history.digests[:2]),)
    reply = f"{tab} {request.metadata.get('message_id')}" if request.is_displayed else ""
    return f"{tab} {question['id']}", f"{tab} {question.get('parentId')}", reply


async def open_store(context: RequestContext, history: Branch) -> ChatStore:
    """A shared chat has one store, which is its owner's."""
    request, user = context.request, path_name(context.request.user_id)
    own = user_storage(context.settings, user)

    def has_own_store() -> bool:
        """Whoever has worked in a store keeps it. That also spares the owner a query."""
        store = saved_store(own, request.chat_id)
        return has_inherited(store) or any(store.workspace.glob("[!.]*"))

    is_own = not request.is_saved or await in_thread(has_own_store)
    owner = user if is_own else path_name(await context.host.chats.owner(request))

    def open_folders() -> ChatStore:
        if not request.is_saved:
            store = open_unsaved_store(own, *unsaved_names(request, history))
        elif owner == user:
            store = open_saved_store(own, request.chat_id)
        else:
            store = replace(open_saved_store(replace(own, user=owner), request.chat_id), guest=user)
        return replace(store, is_new=not store.names(MEASURE_PREFIX))

    return await in_thread(open_folders)

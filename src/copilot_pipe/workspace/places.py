"""Where a chat's files lie, and which of those folders the pipe may delete. All of it blocks."""

from __future__ import annotations

from pathlib import Path

from pydantic import BaseModel, Field

from copilot_pipe.core.chat_store import ChatStore
from copilot_pipe.core.disk import (
    despite_full_disk,
    path_name,
    read_record,
    short_digest,
    write_durably,
    write_record,
)
from copilot_pipe.workspace.paths import WORKSPACES_FOLDER
from copilot_pipe.workspace.quota import UserStorage

# A file here, under the user's and the chat's name, marks a workspace that the pipe made.
# The mark lies beside the workspaces, so that it outlasts the state folder.
OWN_WORKSPACES = Path(WORKSPACES_FOLDER, ".made-by-pipe")
LEASE_FILE = "in-use.lock"


class ChatRecord(BaseModel):
    id: str


class UnsavedLink(BaseModel):
    folder: str = Field(pattern=r"^\w+$")


def saved_store(storage: UserStorage, chat_id: str) -> ChatStore:
    place = Path(WORKSPACES_FOLDER, storage.user, path_name(chat_id))
    # Outside Docker, upstream kept its workspaces in the server's working directory.
    workspace = (place if place.is_dir() else storage.data_dir / place).resolve()
    folder = storage.state_dir / "chats" / storage.user / place.name
    return ChatStore(folder, workspace, chat_id=chat_id)


def own_mark(storage: UserStorage, store: ChatStore) -> Path:
    return storage.data_dir / OWN_WORKSPACES / storage.user / store.folder.name


def open_saved_store(storage: UserStorage, chat_id: str) -> ChatStore:
    store = saved_store(storage, chat_id)
    with despite_full_disk():
        if not store.read("chat", ChatRecord):
            store.write("chat", ChatRecord(id=chat_id))
        if not (store.workspace.exists() or (mark := own_mark(storage, store)).exists()):
            write_durably(mark, chat_id.encode(errors="replace"))
    store.workspace.mkdir(parents=True, exist_ok=True)
    return store


def open_unsaved_store(
    storage: UserStorage, opening: str, previous_reply: str = "", reply: str = ""
) -> ChatStore:
    """One tab reuses its temporary id, so each reply leaves a link for the message after it."""
    parent = storage.state_dir / "unsaved" / storage.user
    link = read_record(parent / f"link-{short_digest(previous_reply)}", UnsavedLink)
    link = link or UnsavedLink(folder=short_digest(opening))
    if reply:
        write_record(parent / f"link-{short_digest(reply)}", link)
    (folder := parent / link.folder).joinpath("workspace").mkdir(parents=True, exist_ok=True)
    folder.touch()
    return ChatStore(folder, (folder / "workspace").resolve())

"""Removing the files of deleted and expired chats. The sweep logs a failure, and goes on."""

from __future__ import annotations

import contextlib
import glob
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from copilot_pipe.core.chat_store import ChatStore
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.disk import path_name, read_record, remove_folder, try_lock
from copilot_pipe.core.errors import log
from copilot_pipe.workspace.jobs import FileJob, SavedChats, run_job
from copilot_pipe.workspace.places import (
    LEASE_FILE,
    OWN_WORKSPACES,
    ChatRecord,
    UnsavedLink,
    own_mark,
    saved_store,
)
from copilot_pipe.workspace.quota import FolderSize, UserStorage
from copilot_pipe.workspace.repository import VersionRepository

HOUR_SECONDS = 3_600
UNSAVED_LIFETIME = 24 * HOUR_SECONDS
DELETED_LIFETIME = 24 * HOUR_SECONDS  # A restored backup makes newer chats look deleted.


def tidy_each(root: Path, pattern: str, tidy_up: Callable[[Path], None]) -> None:
    for path in map(root.joinpath, glob.glob(pattern, root_dir=root)):
        try:
            tidy_up(path)
        except Exception as error:
            log.warning("The Copilot pipe could not tidy up %s: %r", path, error)


def is_older(path: Path, lifetime: float) -> bool:
    return time.time() - path.stat().st_mtime >= lifetime


def remove_if_unused(path: Path, lifetime: float, lock: str = "") -> None:
    with contextlib.ExitStack() as resources:
        if is_older(path, lifetime) and try_lock(resources, path / lock):
            remove_folder(path)


def remove_if_expired(path: Path) -> None:
    """Every API call makes an unsaved chat, so one without files or later messages goes sooner."""
    if path.is_dir():
        has_files = any((path / "workspace").glob("*")) or (path / "objects").exists()
        lifetime = UNSAVED_LIFETIME if has_files else min(UNSAVED_LIFETIME, HOUR_SECONDS)
        remove_if_unused(path, lifetime, LEASE_FILE)
    elif not (link := read_record(path, UnsavedLink)) or not (path.parent / link.folder).exists():
        remove_if_unused(path, min(UNSAVED_LIFETIME, HOUR_SECONDS))


def users_with_files(data_dir: Path, state_dir: Path) -> set[str]:
    return {
        path.name for path in (*state_dir.glob("chats/*"), *(data_dir / OWN_WORKSPACES).glob("*"))
    }


def stores_of(storage: UserStorage) -> list[ChatStore]:
    """List the user's saved chats, also those of which only a workspace of ours is left."""
    ids = set()
    for mark in (storage.data_dir / OWN_WORKSPACES / storage.user).glob("*"):
        with contextlib.suppress(FileNotFoundError):  # A draft, or a mark that was just removed.
            ids.add(mark.read_text())
    for folder in (storage.state_dir / "chats" / storage.user).glob("*"):
        if record := read_record(folder / "chat.json", ChatRecord):
            ids.add(record.id)
        elif folder.name == path_name(folder.name):  # A digest would not tell the chat's id.
            ids.add(folder.name)
    return [saved_store(storage, chat_id) for chat_id in ids if chat_id]


def remove_chat(job: FileJob, store: ChatStore) -> None:
    with contextlib.ExitStack() as resources:
        if not try_lock(resources, store.folder / LEASE_FILE):
            return
        if store.names("version-") or any(store.workspace.glob("*")):
            VersionRepository(job, store).hand_over()
        if own_mark(job.storage, store).exists():
            remove_folder(store.workspace)
        job.storage.note(FolderSize(path=str(store.workspace)))  # Upstream's stays, but uncounted.
        remove_folder(store.folder)
        job.storage.forget_total()
        own_mark(job.storage, store).unlink(missing_ok=True)


def has_waited(folder: Path, is_deleted: bool, grace: float) -> bool:
    mark = folder / "deleted"
    if not is_deleted:
        mark.unlink(missing_ok=True)
    elif not mark.exists():
        folder.mkdir(parents=True, exist_ok=True)
        mark.touch()
    return is_deleted and is_older(mark, grace)


async def remove_deleted_chats(storage: UserStorage, chats: SavedChats, grace: float) -> None:
    # Without limits, the last files of a chat get a version for its copies while the disk allows.
    unlimited = replace(storage, workspace_mb=0, user_mb=0)
    for store in await in_thread(stores_of, storage):
        try:
            if await in_thread(
                has_waited, store.folder, await chats.is_deleted(store.chat_id), grace
            ):
                await run_job(unlimited, chats, partial(remove_chat, store=store))
        except Exception as error:
            log.warning("The Copilot pipe could not tidy up %s: %r", store.folder, error)

"""Removing what the pipe holds for deleted users. The host does not tell a pipe about them."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from copilot_pipe.config.settings import Settings
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.disk import path_name, remove_folder
from copilot_pipe.core.errors import log
from copilot_pipe.workspace.paths import WORKSPACES_FOLDER
from copilot_pipe.workspace.places import OWN_WORKSPACES, own_mark
from copilot_pipe.workspace.quota import UserStorage
from copilot_pipe.workspace.sweep import DELETED_LIFETIME, has_waited, stores_of

# Each of these state folders has one folder for each user.
USER_FOLDERS = ("github", "jobs", "packages", "unsaved", "sizes", "chats", "migrated")


def user_roots(settings: Settings) -> list[Path]:
    return [*map(settings.state_dir.joinpath, USER_FOLDERS), settings.data_dir / OWN_WORKSPACES]


def users_on_disk(settings: Settings) -> set[str]:
    """Give the `path_name` of everyone who has a folder. It blocks."""
    return {path.name for root in user_roots(settings) for path in root.glob("*") if path.is_dir()}


def remove_if_deleted_user(settings: Settings, user: str, is_deleted: bool) -> None:
    """Remove the sign-in at once, but the files after a delay, in case a backup is restored."""
    storage = UserStorage(settings.data_dir, settings.state_dir, user)
    if is_deleted:
        remove_folder(settings.state_dir / "github" / user)
    if has_waited(storage.notes, is_deleted, DELETED_LIFETIME):
        for store in stores_of(storage):
            if own_mark(storage, store).exists():
                remove_folder(store.workspace)
        for root in user_roots(settings):
            remove_folder(root / user)
        workspaces = settings.data_dir / WORKSPACES_FOLDER / user
        if workspaces.is_dir() and not any(workspaces.iterdir()):
            workspaces.rmdir()


async def sweep_users(settings: Settings, found: set[str], living_ids: Iterable[str]) -> None:
    """The folders must have been found first, or a user who is new would look deleted."""
    living = set(map(path_name, living_ids))
    for user in found:
        try:
            await in_thread(remove_if_deleted_user, settings, user, user not in living)
        except Exception as error:
            log.warning("The Copilot pipe could not tidy up after the user %s: %r", user, error)

"""Removing what is no longer needed from the state folder."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from copilot_pipe.config.settings import Settings
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.disk import remove_folder
from copilot_pipe.core.errors import log
from copilot_pipe.providers.overrides import OVERRIDES_FOLDER
from copilot_pipe.sdk.process import runtime_temp_dir
from copilot_pipe.upkeep.migrations import migrate
from copilot_pipe.workspace.jobs import SavedChats
from copilot_pipe.workspace.quota import UserStorage
from copilot_pipe.workspace.sweep import (
    DELETED_LIFETIME,
    HOUR_SECONDS,
    is_older,
    remove_deleted_chats,
    remove_if_expired,
    remove_if_unused,
    tidy_each,
    users_with_files,
)

JOB_LIFETIME = 7 * 24 * HOUR_SECONDS  # An ended job's output can be read this long.
CACHE_LIFETIME = 30 * 24 * HOUR_SECONDS


def remove_dead_runtime(folder: Path) -> None:
    if is_older(folder, HOUR_SECONDS):  # A live worker touches its runtime's folder.
        remove_folder(runtime_temp_dir(folder))
        remove_folder(folder)


async def sweep_state(settings: Settings, chats: SavedChats) -> None:
    def recount(total: Path) -> None:
        UserStorage(settings.data_dir, settings.state_dir, total.parent.name).folder_sizes()

    for pattern, tidy_up in (
        ("unsaved/*/*", remove_if_expired),
        ("runtimes/*", remove_dead_runtime),
        ("scratch/*", partial(remove_if_unused, lifetime=HOUR_SECONDS)),
        ("jobs/*/*", partial(remove_if_unused, lifetime=JOB_LIFETIME)),
        ("replies/*", partial(remove_if_unused, lifetime=JOB_LIFETIME)),
        ("locks/*", partial(remove_if_unused, lifetime=24 * HOUR_SECONDS)),
        (f"{OVERRIDES_FOLDER}/*", partial(remove_if_unused, lifetime=CACHE_LIFETIME)),
        ("lists/*", partial(remove_if_unused, lifetime=CACHE_LIFETIME)),
    ):
        await in_thread(tidy_each, settings.state_dir, pattern, tidy_up)
    for user in await in_thread(users_with_files, settings.data_dir, settings.state_dir):
        storage = UserStorage(settings.data_dir, settings.state_dir, user)
        try:
            await migrate(storage, chats)
        except Exception as error:
            log.warning("The Copilot pipe could not migrate the files of %s: %r", user, error)
        else:
            await remove_deleted_chats(storage, chats, DELETED_LIFETIME)
    await in_thread(tidy_each, settings.state_dir, "sizes/*/total", recount)

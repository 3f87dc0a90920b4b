"""`/storage`: what counts against a user's limit, and everyone's total for an admin."""

from __future__ import annotations

import math
import shutil
from collections import Counter
from pathlib import Path
from urllib.parse import quote

from copilot_pipe.chat.chat_state import user_storage
from copilot_pipe.chat.command import Invocation
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.disk import path_name
from copilot_pipe.core.errors import AccessError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.text import Text
from copilot_pipe.features.reports.spending_tables import MOST_TABLE_ROWS, cell, distinct_names
from copilot_pipe.openwebui.context import RequestContext
from copilot_pipe.openwebui.reply import Reply
from copilot_pipe.upkeep.deleted_users import users_on_disk

STORAGE_KINDS = {"packages": Say.stored_packages, "unsaved": Say.stored_unsaved}


async def storage_command(invocation: Invocation) -> None:
    if not invocation.argument:
        return await show_own_storage(invocation.context)
    if not invocation.context.request.is_admin:
        raise AccessError(Say.storage_for_admins)
    await show_everyones_storage(invocation.context)


def in_megabytes(size: int) -> str:
    """Rounding up keeps small files from looking like none."""
    return f"{math.ceil(10 * size / 2**20) / 10:,.1f} MB"


def size_table(reply: Reply, subject: Say, sizes: Counter[str]) -> str:
    rows = (+sizes).most_common()
    if rest := rows[MOST_TABLE_ROWS:]:
        others = reply.render(Text(Say.spent_others, count=len(rest)))
        rows[MOST_TABLE_ROWS:] = [(others, sum(size for _, size in rest))]
    rows.append((reply.render(Text(Say.spent_total)), sizes.total()))
    head = reply.render(Text(Say.storage_head, subject=Text(subject)))
    return head + "".join(f"| {label} | {in_megabytes(size)} |\n" for label, size in rows) + "\n"


async def show_own_storage(context: RequestContext) -> None:
    reply, user_id = context.reply, context.request.user_id
    storage = user_storage(context.settings, path_name(user_id))
    links = {
        path_name(chat_id): f"[{cell(title.strip() or chat_id)}](/c/{quote(chat_id, safe='')})"
        for chat_id, title in (await context.host.chats.titles(user_id)).items()
    }

    def label(folder: Path) -> str:
        """A folder lies at `kind/user/chat`. Only those of running commands name no user."""
        parts = (*folder.parts, "")
        index = parts.index(storage.user) if storage.user in parts else 0
        kind = STORAGE_KINDS.get(parts[index - 1]) if index else Say.stored_unsaved
        link = None if kind else links.get(parts[index + 1])
        return link or reply.render(Text(kind or Say.stored_deleted))

    sizes = Counter[str]()
    for folder in await in_thread(storage.folder_sizes):
        sizes[label(Path(folder.path))] += folder.size
    reply.text(size_table(reply, Say.stored_in_chat, sizes))
    free = await in_thread(storage.free_space)
    reply.say(Text(Say.storage_left, size=in_megabytes(max(free.size, 0))))


async def show_everyones_storage(context: RequestContext) -> None:
    reply, settings, sizes = context.reply, context.settings, Counter[str]()
    names = distinct_names(await context.host.server.user_names())
    labels = {path_name(user_id): cell(name) for user_id, name in names.items()}
    for user in await in_thread(users_on_disk, settings):
        label = labels.get(user) or reply.render(Text(Say.stored_by_deleted))
        sizes[label] += await in_thread(user_storage(settings, user).used)
    reply.text(size_table(reply, Say.by_person, sizes))
    disk = await in_thread(shutil.disk_usage, settings.data_dir)
    reply.say(Text(Say.disk_left, size=in_megabytes(disk.free)))

"""Opening a branch's workspace for a reply, and saving it afterwards."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from functools import partial

from copilot_pipe.chat.chat_state import user_storage
from copilot_pipe.core.branch import Branch, call_key
from copilot_pipe.core.chat_store import ChatStore
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.disk import despite_full_disk
from copilot_pipe.core.json_values import as_text
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import Message
from copilot_pipe.core.text import Text
from copilot_pipe.openwebui.chat_rows import HostChats
from copilot_pipe.openwebui.context import RequestContext
from copilot_pipe.openwebui.history import CommandSyntax, read_entries
from copilot_pipe.openwebui.reply import Reply
from copilot_pipe.openwebui.request import ChatRequest
from copilot_pipe.upkeep.migrations import migrate
from copilot_pipe.workspace.branch import BranchWorkspace
from copilot_pipe.workspace.jobs import SavedChats
from copilot_pipe.workspace.versions import Version, first_names

LIMIT_WORDS = {"workspace": Say.workspace_full, "user": Say.storage_full, "disk": Say.disk_full}


@dataclass(frozen=True)
class StoredChats:
    """The host's chats, read as a request for each of their branches would be."""

    rows: HostChats
    syntax: CommandSyntax

    async def is_deleted(self, chat_id: str) -> bool:
        return await self.rows.is_deleted(chat_id)

    async def originals(self, user_id: str, chat_id: str = "") -> dict[str, str]:
        return await self.rows.originals(user_id, chat_id)

    async def attachments(self, chat_id: str, last_id: str = "") -> dict[str, str] | None:
        return await self.rows.attachments(chat_id, last_id)

    async def branches(self, chat_id: str) -> dict[str, Branch]:
        stored = await self.rows.branches(chat_id) if chat_id else {}
        return {
            last_id: (await in_thread(read_entries, entries, self.syntax)).history
            for last_id, entries in stored.items()
        }


async def attachments_on_branch(request: ChatRequest, chats: SavedChats) -> dict[str, str] | None:
    """None if they are not known. The page leaves earlier pictures out of a request."""
    if not request.is_saved:
        return request.attachments if request.is_displayed else None
    stored = await chats.attachments(request.chat_id, as_text(request.metadata.get("message_id")))
    return None if stored is None else stored | request.attachments


def reply_keys(workspace: BranchWorkspace, reply: Reply) -> list[str]:
    """Return the version keys under which the next message will find this reply's files."""
    added = workspace.branch.messages[len(workspace.asked.messages) :]
    if added and not reply.request.is_displayed:  # An API caller sends back the text alone.
        added = [Message("assistant", "".join(reply.texts))]
    if calls := [call_key(message.calls[0]) for message in added if message.calls]:
        return calls[:1] + calls[1:][-1:]
    return workspace.asked.followed_by(*added).version_keys()[-1:] if added else []


def unversioned_warning(version: Version) -> Text | None:
    key = Say.own_unversioned if version.lacks_own_files else Say.rebuildable_unversioned
    return Text(key, names=first_names(version.unversioned)) if version.unversioned else None


def file_notices(workspace: BranchWorkspace) -> Iterator[Text]:
    """Give what the user must know of their files after this reply. It blocks."""
    store, storage, version = workspace.store, workspace.storage, workspace.version
    if limit := workspace.limit_reached:
        yield Text(LIMIT_WORDS[limit], workspace=storage.workspace_mb, user=storage.user_mb)
    if workspace.is_outdated:
        yield Text(Say.version_removed)
    warning = unversioned_warning(version) if workspace.is_checked_out else None
    with despite_full_disk():
        if warning and (version.lacks_own_files or store.first_time(str(version.unversioned))):
            yield warning
        if (found := workspace.recovered) and store.first_time(f"recovered {found.tree}"):
            yield Text(Say.files_recovered, names=first_names([*found.outline, *found.unversioned]))


@contextlib.asynccontextmanager
async def branch_workspace(
    context: RequestContext, chats: SavedChats, store: ChatStore, branch: Branch
) -> AsyncIterator[BranchWorkspace]:
    """Give the files of this branch. What the reply makes of them is kept, however it ends."""
    storage = user_storage(context.settings, store.folder.parent.name)
    if store.guest:
        await migrate(storage, chats)
    reply_id, is_stopped = as_text(context.request.metadata.get("message_id")), False
    workspace = BranchWorkspace(store, storage, chats, branch, reply_id, context.request.language)
    try:
        await workspace.open(partial(attachments_on_branch, context.request, chats))
        yield workspace
    except asyncio.CancelledError:
        is_stopped = True
        raise
    finally:
        keys = reply_keys(workspace, context.reply) if workspace.is_checked_out else []
        earlier = workspace.version
        await workspace.close(keys, is_stopped=is_stopped)
        for notice in await in_thread(list, file_notices(workspace)):
            context.reply.notice(notice)
        if workspace.version is not earlier and workspace.version.changed:
            context.reply.notice(Text(Say.changes_counted, count=workspace.version.changed))

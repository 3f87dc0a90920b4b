"""Opening a branch's workspace for a reply, and saving it afterwards."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass, replace

from copilot_pipe.chat.chat_state import user_storage
from copilot_pipe.chat.context import RequestContext
from copilot_pipe.core.chat_store import ChatStore
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.disk import despite_full_disk
from copilot_pipe.core.json_values import Json, as_text
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import Message
from copilot_pipe.core.text import Text
from copilot_pipe.openwebui.chat_rows import HostChats
from copilot_pipe.openwebui.history import CommandSyntax, read_visible_chat
from copilot_pipe.openwebui.reply import Reply
from copilot_pipe.openwebui.request import ChatRequest
from copilot_pipe.openwebui.terminal import RemoteTerminal
from copilot_pipe.tools.host_tools import uses_terminal
from copilot_pipe.tools.tool import ToolContext
from copilot_pipe.workspace.branch import BranchWorkspace
from copilot_pipe.workspace.jobs import SavedChats
from copilot_pipe.workspace.versions import Version, call_key, first_names, version_keys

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

    async def branches(self, chat_id: str) -> dict[str, list[Message]]:
        def read(entries: list[Json]) -> list[Message]:
            return read_visible_chat(
                ChatRequest({"messages": entries}), self.syntax
            ).history.messages

        stored = await self.rows.branches(chat_id) if chat_id else {}
        return {last_id: await in_thread(read, entries) for last_id, entries in stored.items()}


def reply_keys(workspace: BranchWorkspace, reply: Reply) -> list[str]:
    """Return the version keys under which the next message will find this reply's files."""
    added = workspace.messages[len(workspace.asked) :]
    if added and not reply.request.is_displayed:  # An API caller sends back the text alone.
        added = [Message("assistant", "".join(reply.texts))]
    if calls := [call_key(message.calls[0]) for message in added if message.calls]:
        return calls[:1] + calls[1:][-1:]
    return version_keys([*workspace.asked, *added])[-1:] if added else []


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
    context: RequestContext, chats: SavedChats, store: ChatStore, messages: Sequence[Message]
) -> AsyncIterator[BranchWorkspace]:
    """Give the files of this branch. What the reply makes of them is kept, however it ends."""
    storage = user_storage(context.settings, store.folder.parent.name)
    reply_id, is_stopped = as_text(context.request.metadata.get("message_id")), False
    workspace = BranchWorkspace(store, storage, chats, messages, reply_id, context.request.language)
    try:
        await workspace.open()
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


def tool_context(given: RequestContext, workspace: BranchWorkspace) -> ToolContext:
    context = ToolContext(
        given.request,
        given.reply,
        given.settings,
        given.host,
        given.secrets,
        workspace,
        given.http,
        workspace.messages,
    )
    if not uses_terminal(context):
        return context
    return replace(context, terminal=RemoteTerminal.selected(given.request, given.http))

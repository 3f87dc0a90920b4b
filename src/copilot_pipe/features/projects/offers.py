"""What a reply may borrow: the files of its folder, referenced chats and knowledge bases."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

from copilot_pipe.core.branch import Branch
from copilot_pipe.core.chat_store import ChatStore
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.disk import path_name
from copilot_pipe.features.attachments.uploads import unused_name
from copilot_pipe.features.projects.borrowing import BorrowedFiles, OfferedFile
from copilot_pipe.features.projects.saving import offer_project, offered_files
from copilot_pipe.openwebui.projects import Project, ids_of
from copilot_pipe.workspace.copies import has_inherited
from copilot_pipe.workspace.jobs import SavedChats
from copilot_pipe.workspace.places import saved_store
from copilot_pipe.workspace.scanning import REBUILDABLE_NAMES
from copilot_pipe.workspace.trees import FileEntry
from copilot_pipe.workspace.versions import latest_version, own_keys, trees_of


def files_of_branch(
    stores: list[ChatStore], branch: Branch, attached: Container[str]
) -> dict[str, OfferedFile]:
    """A clone that was never used still has its files in its original's store. It blocks."""
    store = stores[0] if has_inherited(stores[0]) else stores[-1]
    if not store.folder.exists():
        return {}
    trees, offers, keys = trees_of(store), {}, own_keys(store, branch, attached)
    for path, entry in trees.load(latest_version(store, keys)[1].tree).items():
        if isinstance(entry, FileEntry) and REBUILDABLE_NAMES.isdisjoint(path.split("/")):
            offers[path] = OfferedFile(trees.object_path(entry.digest), trees.size_of([entry]))
    return offers


async def offer_files(borrowed: BorrowedFiles, project: Project | None, chats: SavedChats) -> None:
    request, context = borrowed.context.request, borrowed.context
    storage = replace(context.workspace.storage, user=path_name(request.user_id))
    names: list[str] = []
    if project:
        await offer_project(borrowed, project)
    for chat_id in ids_of(request.files, "chat"):
        if shown := await context.chats.own_chat(request, chat_id):
            ids = [chat_id, *(await chats.originals(request.user_id, chat_id)).values()]
            stores = await in_thread(list, (saved_store(storage, one) for one in ids))
            branches = await chats.branches(chat_id)
            longest = max(branches, key=lambda last: len(branches[last].messages), default="")
            last_id = shown[1] if shown[1] in branches else longest
            branch, attached = branches.get(last_id), await chats.attachments(chat_id, last_id)
            lent = await in_thread(files_of_branch, stores, branch or Branch(), attached or ())
            names.append(unused_name(shown[0], names))
            borrowed.offer(f"chats/{names[-1]}", lent)
    for name, files in await context.projects.knowledge(request, project):
        names.append(unused_name(name, names))
        borrowed.offer(f"knowledge/{names[-1]}", await in_thread(offered_files, files))

"""The records of a chat's versions, and the names under which messages find them.

Files change only through tool calls and attachments, so a version is named after the call or the
answer that went with the change. That name is in the visible chat, and follows it through edits
and forks.
"""

from __future__ import annotations

import heapq
import re
from collections.abc import Container, Sequence
from typing import Literal

from pydantic import AliasChoices, BaseModel, Field

from copilot_pipe.core.chat_store import ChatStore
from copilot_pipe.core.json_values import digest_of, well_formed
from copilot_pipe.core.markup import ATTACHMENT_TAGS, without_blocks
from copilot_pipe.core.messages import Call, Message
from copilot_pipe.workspace.scanning import REBUILDABLE_NAMES, top_among
from copilot_pipe.workspace.trees import Entry, FileEntry, Tree, TreeStore

ORIGIN = "origin"  # This version holds the files that were there before any other.
RECOVERED = "recovered"  # This one holds what the latest interrupted reply left.
QUESTION_MARK = "q"  # It begins the name of a version that belongs to no answer yet.
UNANSWERED_MARK = "u"  # It begins the name for a reply of which the host has kept nothing.
MOST_NOTED_CHANGES = 50
MOST_NOTED_UNVERSIONED = 1_000
MOST_NAMED_FILES = 5
BOOKKEEPING = re.compile(r"(^|/)\.git/|^\.skills/|^tool-output-\w+\.txt$")  # Nobody reviews these.
Change = Literal["added", "changed", "deleted"]


class Version(BaseModel):
    tree: str = Field(default="", pattern=r"^[0-9a-f]*$")
    uploads: dict[str, str] = {}  # This maps the host's ids to file names.
    before: str = Field(default="", pattern=r"^[0-9a-f]*$")  # The changes began at this tree.
    changes: dict[str, Change] = {}
    changed: int = 0  # It also counts the changes that are not noted.
    cloned: list[str] = []  # The files of these folders count as changes only once edited.
    unversioned: list[str] = Field(
        default=[], validation_alias=AliasChoices("unversioned", "beyond")
    )
    lacks_own_files: bool = False  # Not everything that is unversioned can be rebuilt.
    instructions: str = ""
    saved_at: float = 0
    is_removed: bool = False  # Its files made room for newer ones, and only this record is left.

    @property
    def outline(self) -> dict[str, str]:
        """Say what happened to each clone, and to each of the noted files."""
        return {**{f"{name}/": "cloned" for name in self.cloned}, **self.changes}


def call_key(call: Call) -> str:
    return digest_of(call.id, call.name, call.arguments)


def version_keys(messages: Sequence[Message]) -> list[str]:
    """List the keys under which a branch's versions may be stored, oldest first."""
    keys, branch = list[str](), ""
    for message in messages:
        if message.role == "user":
            if keys and keys[-1].startswith(QUESTION_MARK):
                keys.append(UNANSWERED_MARK + branch)
            branch = digest_of(branch, without_blocks(message.lasting_text, *ATTACHMENT_TAGS))
            keys.append(QUESTION_MARK + branch)
        elif message.calls:
            keys += map(call_key, message.calls)
            branch = keys[-1]
        elif message.role == "assistant":
            text = message.lasting_text
            keys.append(digest_of(branch, text) if text else UNANSWERED_MARK + branch)
    return keys


def read_version(store: ChatStore, key: str) -> Version | None:
    version = store.read(f"version-{key}", Version)
    if version and not version.saved_at:  # An earlier release wrote it.
        version.saved_at = (store.folder / f"version-{key}.json").stat().st_mtime
    return version


def latest_version(store: ChatStore, keys: Sequence[str]) -> tuple[str, Version, bool]:
    """Find a branch's files: their key, their version, and whether a later one was removed."""
    saved, is_outdated = store.names("version-"), False
    for key in (*reversed(keys), ORIGIN):
        if key in saved and (version := read_version(store, key)):
            if not version.is_removed:
                return key, version, is_outdated
            is_outdated = True
    return ORIGIN, Version(), is_outdated


def trees_of(store: ChatStore) -> TreeStore:
    return TreeStore(store.folder / "objects")


def own_files_first(path: str) -> tuple[bool, str]:
    """This sort key keeps the likes of `.git` and `node_modules` from filling a list."""
    return "/." in f"/{path}" or not REBUILDABLE_NAMES.isdisjoint(path.split("/")), path


def first_names(paths: Sequence[str]) -> str:
    names = [well_formed(path)[-60:] for path in paths[:MOST_NAMED_FILES]]
    return ", ".join(names + ["…"] * (len(paths) > len(names)))


def without_date(entry: Entry | None) -> Entry | None:
    return entry._replace(modified_ns=0) if isinstance(entry, FileEntry) else entry


def changes_between(before: Tree, after: Tree, left_out: Container[str]) -> dict[str, Change]:
    changes: dict[str, Change] = {}
    for path in dict(after.items() ^ before.items()):
        old, new = without_date(before.get(path)), without_date(after.get(path))
        is_own = not (top_among(path, left_out) or BOOKKEEPING.search(path))
        if old != new and "folder" not in (old, new) and is_own:
            changes[well_formed(path)] = "changed" if old and new else "added" if new else "deleted"
    return changes


def first_changes(changes: dict[str, Change]) -> dict[str, Change]:
    noted = heapq.nsmallest(MOST_NOTED_CHANGES, changes, key=own_files_first)
    return {path: changes[path] for path in noted}

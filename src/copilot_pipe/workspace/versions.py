"""The records of a chat's versions, and the names under which messages find them.

Files change only through tool calls and attachments, so a version is named after the call or the
answer that went with the change. That name is in the visible chat, and follows it through edits
and forks.
"""

from __future__ import annotations

import heapq
import re
from collections.abc import Callable, Container, Sequence
from typing import Literal

from pydantic import BaseModel, Field

from copilot_pipe.core.branch import Branch
from copilot_pipe.core.chat_store import ChatStore
from copilot_pipe.core.json_values import well_formed
from copilot_pipe.workspace.scanning import REBUILDABLE_NAMES, top_among
from copilot_pipe.workspace.trees import Entry, FileEntry, Tree, TreeStore

ORIGIN = "origin"  # This version holds the files that were there before any other.
RECOVERED = "recovered"  # This version holds what the latest interrupted reply left.
JOB_MARK = "job-"  # A job's id is also the key of the version that holds its changes.
MOST_NOTED_CHANGES = 50
MOST_NOTED_UNVERSIONED = 1_000
MOST_NAMED_FILES = 5
BOOKKEEPING = re.compile(r"(^|/)\.git/|^\.skills/|^tool-output-\w+\.txt$")  # Nobody reviews these.
Change = Literal["added", "changed", "deleted"]


class Version(BaseModel):
    tree: str = Field(default="", pattern=r"^[0-9a-f]*$")
    uploads: dict[str, str] = {}  # The host's ids lead to file names.
    before: str = Field(default="", pattern=r"^[0-9a-f]*$")  # The changes began at this tree.
    changes: dict[str, Change] = {}
    changed: int = 0  # Changes that are not noted count too.
    cloned: list[str] = []  # The files of these folders count as changes only once edited.
    unversioned: list[str] = []
    lacks_own_files: bool = False  # Not everything that is unversioned can be rebuilt.
    instructions: str = ""
    awaits: list[str] = []  # These jobs began on this branch, and their changes are still to come.
    saved_at: float = 0
    is_removed: bool = False  # Its files made room for newer ones, and only this record is left.

    @property
    def outline(self) -> dict[str, str]:
        """Say what happened to each clone, and to each of the noted files."""
        return {**{f"{name}/": "cloned" for name in self.cloned}, **self.changes}


def read_version(store: ChatStore, key: str) -> Version | None:
    return store.read(f"version-{key}", Version)


def own_keys(store: ChatStore, branch: Branch, attached: Container[str]) -> list[str]:
    """List the branch's version keys, less those of a twin that differs only in an attachment.

    Without a call, a version adds nothing but attachments, and the branch can import its own again.
    """
    saved, calls = store.names("version-"), branch.call_keys()
    keys, known = [], set[str]()
    for key in (ORIGIN, *branch.version_keys()):
        uploads = (read_version(store, key) or Version()).uploads if key in saved else {}
        if key == ORIGIN or key in calls:
            known.update(uploads)
        if all(file_id in known or file_id in attached for file_id in uploads):
            keys.append(key)
    return keys[1:]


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


def path_ending(path: str) -> str:
    return well_formed(path)[-60:]


def first_names(paths: Sequence[str], show: Callable[[str], str] = path_ending) -> str:
    names = [show(path) for path in paths[:MOST_NAMED_FILES]]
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

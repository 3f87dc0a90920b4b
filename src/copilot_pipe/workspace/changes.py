"""Finding a change among a branch's versions. Every function blocks."""

from __future__ import annotations

import itertools
import unicodedata
from collections.abc import Iterator, Sequence

from copilot_pipe.core.chat_store import ChatStore
from copilot_pipe.workspace.jobs import FileJob
from copilot_pipe.workspace.scanning import REBUILDABLE_MARKS, REBUILDABLE_NAMES
from copilot_pipe.workspace.trees import TreeStore
from copilot_pipe.workspace.versions import (
    ORIGIN,
    Change,
    Version,
    changes_between,
    first_changes,
    read_version,
    trees_of,
)

SAME_PATH = 3  # No match is closer.


def branch_versions(store: ChatStore, keys: Sequence[str]) -> Iterator[Version]:
    """Give the versions under these keys, newest first."""
    saved = store.names("version-")
    found = (read_version(store, key) for key in (*reversed(keys), ORIGIN) if key in saved)
    versions = list(filter(None, found))
    return (version for version, _ in itertools.groupby(versions))  # A reply saves under two keys.


def every_change(trees: TreeStore, version: Version) -> dict[str, Change]:
    """A version notes only its first changes, so the others come from its trees."""
    is_kept = all(map(trees.has, filter(None, (version.before, version.tree))))
    if version.changed <= len(version.changes) or not is_kept:
        return version.changes
    before, after = trees.load(version.before), trees.load(version.tree)
    left_out = set(version.unversioned)
    for path in before.keys() | after.keys():
        folder, _, name = path.rpartition("/")
        if name in REBUILDABLE_NAMES or name in REBUILDABLE_MARKS:
            left_out.add(path if name in REBUILDABLE_NAMES else folder)
    return changes_between(before, after, left_out)


def closeness(path: str, wanted: str) -> int:
    """Rank a path or its folder above a whole name in it, and that above a part of a name."""
    if f"{path}/".startswith(f"{wanted}/"):
        return SAME_PATH
    path, wanted = (unicodedata.normalize("NFC", one).casefold() for one in (path, wanted))
    return (f"/{wanted}/" in f"/{path}/") + (wanted in path)


def narrowed(trees: TreeStore, version: Version, wanted: str) -> tuple[int, Version]:
    """Keep of a version the changes that match best, and say how well they do."""
    changes = every_change(trees, version)
    ranks = {path: closeness(path, wanted) for path in (*changes, *version.cloned)}
    if not (best := max(ranks.values(), default=0)):
        # A file that was never edited came with its clone.
        cloned = [name for name in version.cloned if wanted.startswith(f"{name}/")]
        return len(cloned), Version(cloned=cloned)
    chosen = {path: change for path, change in changes.items() if ranks[path] == best}
    cloned = [name for name in version.cloned if ranks[name] == best]
    update = {"changes": first_changes(chosen), "changed": len(chosen), "cloned": cloned}
    return best, version.model_copy(update=update)


def find_change(job: FileJob, store: ChatStore, keys: Sequence[str], wanted: str) -> Version:
    """Find the latest change to the wanted path, or to any if that is blank.

    If there is none, the result `is_removed` where a removed version may have held it.
    """
    best, found = 0, Version()
    for version in branch_versions(store, keys):
        job.check()
        if version.is_removed and not best:
            found = version
        elif version.outline and not wanted:
            return version
        elif version.outline and (match := narrowed(trees_of(store), version, wanted))[0] > best:
            best, found = match
            if best == SAME_PATH:
                break
    return found

"""Passing versions on to clones and forks. Every function blocks.

The host does not tell a function when a chat is copied. So a copy takes its versions at its first
message, or when its original is about to lose any.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterable

from copilot_pipe.core.branch import QUESTION_MARK, UNANSWERED_MARK, Branch
from copilot_pipe.core.chat_store import ChatStore
from copilot_pipe.workspace.jobs import FileJob
from copilot_pipe.workspace.versions import ORIGIN, Version, read_version, trees_of

INHERITED_MARK = "inherited"


def has_inherited(store: ChatStore) -> bool:
    return (store.folder / INHERITED_MARK).exists()


def likeliest_source(store: ChatStore, wanted: set[str]) -> list[ChatStore]:
    """Find the chat with most of the keys. Unrelated ones can share questions, but no calls."""
    answered = (key for key in wanted if not key.startswith((QUESTION_MARK, UNANSWERED_MARK)))
    names = {f"version-{key}.json" for key in answered}
    found = Counter(path.parent for path in store.siblings("version-") if path.name in names)
    del found[store.folder]
    best = heapq.nlargest(1, found, key=lambda folder: (found[folder], folder.stat().st_mtime))
    return [ChatStore(folder, folder) for folder in best]


def share_version(job: FileJob, source: ChatStore, target: ChatStore, key: str) -> Version:
    if (version := read_version(source, key)) and source.folder != target.folder:
        for tree in (version.tree, version.before):
            trees_of(target).take_over(job, trees_of(source), tree)
        target.write(f"version-{key}", version)
    return version or Version()


def inherit_versions(
    job: FileJob, store: ChatStore, original: ChatStore | None, keys: Iterable[str]
) -> None:
    """Take the versions that this chat's branches name from the same user's other chats."""
    wanted = set(keys).union(
        *map(Branch.version_keys, job.ask(job.chats.branches(store.chat_id)).values())
    )
    sources = [(original, wanted | {ORIGIN})] if original and original.folder.exists() else []
    # The original may be an unused copy itself, and an import or an API call names none.
    sources += [(source, wanted) for source in likeliest_source(store, wanted)]
    for source, names in sources:
        for key in (names & source.names("version-")) - store.names("version-"):
            for job_id in share_version(job, source, store, key).awaits:
                share_version(job, source, store, job_id)
    job.storage.measure(trees_of(store).objects)
    (store.folder / INHERITED_MARK).touch()

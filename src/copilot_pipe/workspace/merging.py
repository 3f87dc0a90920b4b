"""Adding a job's changes to a branch that has moved on meanwhile. Every function blocks."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from copilot_pipe.core.chat_store import ChatStore
from copilot_pipe.workspace.copies import has_inherited, share_version
from copilot_pipe.workspace.jobs import FileJob
from copilot_pipe.workspace.places import saved_store
from copilot_pipe.workspace.trees import Tree
from copilot_pipe.workspace.versions import (
    Version,
    changes_between,
    first_changes,
    read_version,
    trees_of,
    without_date,
)


def differing(before: Tree, after: Tree) -> list[str]:
    return [path for path in before.keys() | after.keys() if before.get(path) != after.get(path)]


def git_states(paths: Iterable[str]) -> dict[str, set[str]]:
    """Group the paths by repository. Its branches and its index make sense only together."""
    states = defaultdict[str, set[str]](set)
    for path in paths:
        if found := re.match(r"((?:.*?/)??\.git/)(?!objects/)", path):
            states[found[1]].add(path)
    return states


def merged_tree(tree: Tree, before: Tree, after: Tree, job_id: str) -> Tree:
    """Where both have changed a path, the job's file goes into a folder that is named after it."""
    tree = dict(tree)
    changed = differing(before, after)
    contested = {
        path
        for path in changed
        if without_date(tree.get(path))
        not in map(without_date, (before.get(path), after.get(path)))
    }
    own_states = git_states(differing(before, tree))
    for state, theirs in git_states(changed).items():
        own, index = own_states.get(state), {f"{state}index"}  # Even `git status` writes this.
        if own and theirs == index:
            changed.remove(*index)
        contested = contested | theirs if own and own != index else contested - theirs
    for path in set(changed) - contested:
        tree.pop(path, None)
    for path in list(tree):  # A folder stays while the branch has something in it.
        tree |= dict.fromkeys(folders_above(path), "folder")
    for path in sorted(filter(after.__contains__, changed)):
        is_free = tree.get(path, after[path]) == after[path] and path not in contested
        is_reachable = all(tree.get(one, "folder") == "folder" for one in folders_above(path))
        place = path if is_free and is_reachable else f"{job_id}/{path}"
        tree |= {**dict.fromkeys(folders_above(place), "folder"), place: after[path]}
    return tree


def folders_above(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def ended_jobs(store: ChatStore, version: Version) -> dict[str, Version]:
    """Give the changes that the version awaits and that are there, in the order of their making."""
    found = {key: changes for key in version.awaits if (changes := read_version(store, key))}
    return dict(sorted(found.items(), key=lambda pair: pair[1].saved_at))


def with_jobs(store: ChatStore, tree: Tree, jobs: dict[str, Version]) -> Tree:
    for job_id, changes in jobs.items():
        before, after = map(trees_of(store).load, (changes.before, changes.tree))
        tree = merged_tree(tree, before, after, job_id)
    return tree


def receive_jobs(job: FileJob, store: ChatStore, key: str) -> None:
    """Store the version again, with the changes of those of its jobs that have ended."""
    if not ((version := read_version(store, key)) and (jobs := ended_jobs(store, version))):
        return
    trees, left_out = trees_of(store), [p for one in jobs.values() for p in one.unversioned]
    tree = with_jobs(store, earlier := trees.load(version.tree), jobs)
    changes = version.changes | changes_between(earlier, tree, ())
    update = {
        "tree": trees.save(job, store.folder, tree, {})[0],
        "awaits": [job_id for job_id in version.awaits if job_id not in jobs],
        "changes": first_changes(changes),
        "changed": version.changed + len(changes) - len(version.changes),
        "unversioned": list(dict.fromkeys([*version.unversioned, *left_out])),
        "lacks_own_files": any(one.lacks_own_files for one in (version, *jobs.values())),
    }
    store.write(f"version-{key}", version.model_copy(update=update))


def deliver_job(job: FileJob, store: ChatStore, job_id: str) -> None:
    """Give a job's changes to each branch that began it, in this chat and in its copies."""
    stores, originals = [store], job.ask(job.chats.originals(job.storage.user))
    for source in stores:  # The list grows during the loop.
        copies = (copy for copy, original in originals.items() if original == source.chat_id)
        stores += [saved_store(job.storage, copy) for copy in copies if copy != store.chat_id]
    for target in (one for one in stores if one is store or has_inherited(one)):
        keys = {key: read_version(target, key) or Version() for key in target.names("version-")}
        for key in (key for key, version in keys.items() if job_id in version.awaits):
            share_version(job, store, target, job_id)
            receive_jobs(job, target, key)

"""Saving a chat's versions within their limits, and turning a folder into one of them."""

from __future__ import annotations

import contextlib
import shutil
import time
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from copilot_pipe.core.chat_store import ChatStore
from copilot_pipe.core.disk import remove_folder
from copilot_pipe.core.json_values import well_formed
from copilot_pipe.workspace.agents_file import read_instructions
from copilot_pipe.workspace.borrowed import remove_borrowed, stamp_of, unchanged_copies
from copilot_pipe.workspace.checkouts import CheckedOut, Checkout
from copilot_pipe.workspace.copies import has_inherited, inherit_versions
from copilot_pipe.workspace.jobs import FileJob
from copilot_pipe.workspace.merging import with_jobs
from copilot_pipe.workspace.paths import HOME_FOLDER, is_vacant
from copilot_pipe.workspace.places import saved_store
from copilot_pipe.workspace.quota import FolderSize, NoSpaceError, measure_folder, real_size
from copilot_pipe.workspace.scanning import Scan, scan_folder, top_among
from copilot_pipe.workspace.trees import FileEntry, Tree, TreeStore
from copilot_pipe.workspace.versions import (
    JOB_MARK,
    MOST_NOTED_UNVERSIONED,
    ORIGIN,
    RECOVERED,
    Version,
    changes_between,
    first_changes,
    read_version,
    trees_of,
)

HOST_DELAY_SECONDS = 60  # The host may take this long to store a reply whose version is saved.


@dataclass(frozen=True)
class VersionRepository:
    """One job's work on one chat. Every method blocks."""

    job: FileJob
    store: ChatStore
    language: str = ""  # The user's language helps to tell the encoding of their instructions.
    branch: Sequence[str] = ()  # The version keys of the running reply's branch.
    reply_id: str = ""

    @property
    def trees(self) -> TreeStore:
        return trees_of(self.store)

    def save(
        self,
        checkout: Checkout,
        state: CheckedOut,
        touched: Container[str] | None = None,
        *,
        is_in_use: bool = False,
    ) -> Version:
        """Make the folder's files the version under the state's keys, as far as they fit."""
        digest = began = state.tree or ""
        if not is_in_use:  # A job may still be reading them.
            remove_borrowed(checkout)
        known, borrowed = checkout.last_scan(digest), unchanged_copies(checkout)
        scan = scan_folder(self.job, checkout.path, self.trees, known, touched, borrowed)
        self._note_size(checkout, scan)
        if scan.tree != known.tree or scan.unstored or not known.tree:
            if ORIGIN not in state.keys:  # An upgrade removes nothing.
                self._make_room(checkout, scan)
            scan.fit_unstored(self._room())
            digest = self._store(checkout.path, scan.tree, scan.unstored)
        checkout.note_scan(digest, scan.tree, scan.stamps)
        earlier = scan.tree if ORIGIN in state.keys else known.tree
        before, cloned = checkout.originals.starting_point(earlier, scan.tree)
        own = scan.own_left_out
        left_out = list(dict.fromkeys([*own, *scan.left_out]))
        changes = changes_between(before, scan.tree, {*left_out, *scan.rebuildable})
        if changes and before != earlier:
            began = self._store_start(checkout, before, scan.tree, changes)
        version = Version(
            tree=digest,
            uploads=state.uploads,
            before=began,
            changes=first_changes(changes),
            changed=len(changes),
            cloned=cloned,
            unversioned=list(map(well_formed, left_out[:MOST_NOTED_UNVERSIONED])),
            lacks_own_files=bool(own),
            instructions=read_instructions(self.trees, scan.tree, self.language),
            awaits=state.awaits,
            saved_at=time.time(),
        )
        for key in state.keys:
            if key != RECOVERED or version.outline or own:
                self.store.write(f"version-{key}", version)
        return version

    def release(self, checkout: Checkout, state: CheckedOut, version: Version) -> None:
        """A folder beside the chat's own stays only for files that no version holds."""
        remove_borrowed(checkout)
        checkout.originals.remove()
        if checkout.is_beside and not version.lacks_own_files:
            remove_folder(checkout.own.folder)
        else:
            checkout.record(state.model_copy(update={"tree": version.tree, "status": "saved"}))

    def settle(self) -> Version | None:
        """Save the unsaved folders that no reply holds. Return what a crashed reply left."""
        recovered = None
        for checkout in Checkout.all_of(self.store):
            with contextlib.ExitStack() as resources:
                if not checkout.lock(resources):
                    continue
                if (state := checkout.state()).status == "saved":
                    if checkout.is_beside and state.tree is None:  # Its making broke off.
                        remove_folder(checkout.own.folder)
                else:
                    remove_folder(self.trees.objects / "drafts")
                    self.job.storage.measure(self.trees.objects)
                    version = VersionRepository(self.job, self.store, self.language).save(
                        checkout, state
                    )
                    self.release(checkout, state, version)
                    if state.status == "working" and (version.outline or version.lacks_own_files):
                        recovered = version
        return recovered

    def switch(self, checkout: Checkout, version: Version, touched: Container[str] | None) -> bool:
        """Give the folder the version's files, unless one that no version holds is in the way."""
        wanted = self.trees.load(version.tree)
        known = checkout.last_scan(checkout.state().tree or "")
        scan = scan_folder(self.job, checkout.path, self.trees, known, touched)
        scan.fit(scan.unstored, 0)
        if not wanted.keys().isdisjoint(scan.own_left_out):
            return False
        stays = {*scan.left_out, *(path for path in version.unversioned if path not in wanted)}
        present, reached = (
            {path: entry for path, entry in tree.items() if not (stays and top_among(path, stays))}
            for tree in (scan.tree, wanted)
        )
        kept = {path for path, entry in reached.items() if present.get(path) == entry}
        growth = self.trees.size_of(reached[path] for path in reached.keys() - kept)
        growth -= self.trees.size_of(present[path] for path in present.keys() - kept)
        self._require_space(growth)
        checkout.own.write("checked-out", CheckedOut())
        self.trees.restore(self.job, checkout.path, present, reached)
        # A restored file can reuse an inode, so only the others keep their stamps.
        stamps = {path: stamp for path, stamp in scan.stamps.items() if path in kept}
        checkout.note_scan(version.tree, wanted, stamps)
        self.job.storage.measure(checkout.path)
        return True

    def add_to_folder(self, checkout: Checkout, jobs: dict[str, Version]) -> None:
        """Put the changes of ended jobs among the files of a running reply."""
        present = scan_folder(self.job, checkout.path, self.trees, Scan(), None).tree
        self.trees.restore(self.job, checkout.path, present, with_jobs(self.store, present, jobs))
        self.move_from_jobs(checkout, [path for one in jobs.values() for path in one.unversioned])

    def move_from_jobs(self, checkout: Checkout, unversioned: Sequence[str]) -> None:
        """What no version holds still lies in the folder in which its job ran."""
        for other in Checkout.all_of(self.store) if unversioned else ():
            with contextlib.ExitStack() as resources:
                is_jobs = any(key.startswith(JOB_MARK) for key in other.state().keys)
                if not (is_jobs and other.lock(resources)):
                    continue
                for path in unversioned:
                    if stamp_of(other.path, path) and is_vacant(checkout.path / path):
                        shutil.move(other.path / path, checkout.path / path)
                        self.job.storage.measure(other.path)

    def bring_back(self, root: Path, version: Version) -> None:
        """Restore each missing unversioned file from the first later version that holds it."""
        missing = {path for path in version.unversioned if is_vacant(root / path)}
        saved = filter(
            None, (read_version(self.store, key) for key in self.store.names("version-"))
        )
        for other in sorted(saved, key=lambda other: other.saved_at) if missing else ():
            if other.saved_at > version.saved_at and missing and self.trees.objects_of(other.tree):
                tree = self.trees.load(other.tree)
                found = {path: entry for path, entry in tree.items() if top_among(path, missing)}
                self._require_space(self.trees.size_of(found.values()))
                self.trees.restore(self.job, root, {}, found)
                missing -= found.keys()

    def inherit(self, original_id: str) -> None:
        original = saved_store(self.job.storage, original_id) if original_id else None
        if original and original.workspace.exists():
            original.folder.mkdir(parents=True, exist_ok=True)
            VersionRepository(self.job, original, self.language).settle()
        inherit_versions(self.job, self.store, original, self.branch)

    def hand_over(self) -> None:
        """Copy versions to the clones and forks that were never used, before any is removed."""
        storage, own_id = self.job.storage, self.store.chat_id
        for copy_id, original_id in self.job.ask(self.job.chats.originals(storage.user)).items():
            copy = saved_store(storage, copy_id)
            is_anothers = original_id != own_id and has_inherited(saved_store(storage, original_id))
            if copy_id != own_id and not is_anothers and not has_inherited(copy):
                copy.folder.mkdir(parents=True, exist_ok=True)
                VersionRepository(self.job, copy, self.language).inherit(original_id)

    def _store(self, source: Path, tree: Tree, unstored: dict[str, str]) -> str:
        stored = self.job.storage.noted(self.trees.objects)
        digest, added = self.trees.save(self.job, source, tree, unstored)
        self.job.storage.note(FolderSize(path=stored.path, size=stored.size + added))
        return digest

    def _store_start(self, checkout: Checkout, start: Tree, now: Tree, paths: Iterable[str]) -> str:
        """Store the tree from which the edits began, with the originals of the edited files."""
        needed = checkout.originals.needed(start, now, paths, self._room())
        unstored = {name: name for name in needed if not self.trees.has(name)}
        return self._store(checkout.originals.folder, start, unstored)

    def _require_space(self, size: int) -> None:
        if size > max((free := self.job.storage.free_space()).size, 0):
            raise NoSpaceError(self.job.storage, free.limit)

    def _note_size(self, checkout: Checkout, scan: Scan) -> None:
        """The scan has seen nearly every file, so a second walk is rarely needed."""
        found = measure_folder(checkout.path if scan.left_out else checkout.path / HOME_FOLDER)
        sizes = [real_size(facts.st_size, facts.st_blocks) for facts in scan.facts.values()]
        size = found.size + (0 if scan.left_out else sum(sizes))
        largest = max([found.largest_file, *sizes])
        self.job.storage.note(FolderSize(path=str(checkout.path), size=size, largest_file=largest))

    def _room(self, margin: int = 0) -> int:
        storage = self.job.storage
        allowed = storage.versions_bytes - storage.noted(self.trees.objects).size
        return min(allowed, storage.free_space().size - margin)

    def _make_room(self, checkout: Checkout, scan: Scan) -> None:
        """Remove as few old versions as will do. They must not take the room that work needs."""
        if scan.unstored_size <= (room := self._room(self.job.storage.margin)):
            return
        gain = sum(size for _, _, size in self._removable(checkout, scan))
        scan.fit_unstored(self._room() + gain)  # No version goes for a file that cannot fit.
        if gain and (lacking := scan.unstored_size - room) > 0:
            self.hand_over()
            for keys, objects, size in self._removable(checkout, scan):
                for key in keys:
                    self.store.write(f"version-{key}", Version(is_removed=True))
                for name in objects:
                    self.trees.object_path(name).unlink(missing_ok=True)
                if (lacking := lacking - size) <= 0:
                    break
            self.job.storage.measure(self.trees.objects)

    def _removable(self, saving: Checkout, scan: Scan) -> list[tuple[list[str], set[str], int]]:
        """List old versions, oldest first: their keys, and the objects and bytes that they free."""
        found = {key: read_version(self.store, key) for key in self.store.names("version-")}
        versions = {key: version for key, version in found.items() if version}
        outdated = self._outdated(versions)
        latest = {version.tree for key, version in versions.items() if key not in outdated}
        others = (other for other in Checkout.all_of(self.store) if other.path != saving.path)
        latest |= {other.state().tree or "" for other in others} | {""}
        kept = {entry.digest for entry in scan.tree.values() if isinstance(entry, FileEntry)}
        kept = kept.union(*map(self.trees.objects_of, latest))
        keys_by_tree = defaultdict[str, list[str]](list)
        for key in sorted(outdated, key=lambda key: -versions[key].saved_at):
            if versions[key].tree not in latest:
                keys_by_tree[versions[key].tree].append(key)
        sizes = {path.name: path.stat() for path in self.trees.objects.glob("*") if path.is_file()}
        removable = []
        # Objects that no version names come last here, and so are removed first.
        for tree, keys in (*keys_by_tree.items(), ("", [])):
            self.job.check()
            objects = (self.trees.objects_of(tree) if tree else set(sizes)) & sizes.keys() - kept
            kept |= objects
            size = sum(real_size(sizes[name].st_size, sizes[name].st_blocks) for name in objects)
            removable.append((keys, objects, size))
        return removable[::-1]

    def _outdated(self, versions: dict[str, Version]) -> set[str]:
        """Find the versions that are no branch's latest. The running reply is replacing its own.

        Where the host stores no chat, only the running reply's branch is known.
        """
        outdated = {ORIGIN, *self.branch} & versions.keys() if self.branch else set()
        if branches := self.job.ask(self.job.chats.branches(self.store.chat_id)):
            recent = time.time() - HOST_DELAY_SECONDS
            outdated |= {key for key, version in versions.items() if version.saved_at < recent}
            latest = set[str]()
            for last_id, branch in branches.items():
                keys = [key for key in (ORIGIN, *branch.version_keys()) if key in versions]
                outdated.update(keys)
                latest.update(keys[-1:] if last_id != self.reply_id else ())
            outdated -= latest
        return outdated

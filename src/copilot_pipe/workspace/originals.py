"""Cloned and borrowed files as they arrived, so that only a reply's edits count as its changes.

The originals lie beside the folder for the length of one reply. A version keeps only those that a
diff will show. Every function blocks.
"""

from __future__ import annotations

import codecs
import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from copilot_pipe.core.disk import remove_folder
from copilot_pipe.workspace.jobs import FileJob
from copilot_pipe.workspace.paths import open_inside, read_inside
from copilot_pipe.workspace.quota import real_size, spare_disk
from copilot_pipe.workspace.scanning import list_folder, top_among
from copilot_pipe.workspace.trees import Entry, FileEntry, LinkEntry, Tree, parse_entry

LARGEST_COMPARED_FILE = 5_000_000
UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def is_comparable(start: bytes) -> bool:
    """Judge a file by its bytes, of which one more than the limit is enough."""
    is_text = b"\0" not in start or start.startswith(UTF16_MARKS)
    return is_text and len(start) <= LARGEST_COMPARED_FILE


@dataclass(frozen=True)
class Originals:
    root: Path  # The agent works here.
    folder: Path  # Each content is named by its digest, and `index` lists paths and entries.

    def keep_file(self, job: FileJob, path: str) -> None:
        self.folder.mkdir(exist_ok=True)
        with read_inside(self.root, path) as file:
            self._note([(path, self._copy(job, file, spare_disk(self.folder)))])

    def keep_clone(self, job: FileJob, name: str) -> None:
        self.folder.mkdir(exist_ok=True)
        entries: Tree = {name: "folder"}
        room = spare_disk(self.folder)
        for inner, facts in list_folder(job, self.root / name, [".git"]).facts.items():
            path = f"{name}/{inner}"
            if stat.S_ISREG(facts.st_mode):
                # The listing followed no link, so there is no path to resolve.
                with open(open_inside(self.root, path, os.O_RDONLY), "rb") as file:
                    entries[path] = self._copy(job, file, room)
                if facts.st_size <= min(room, LARGEST_COMPARED_FILE):
                    room -= real_size(facts.st_size)
            elif stat.S_ISLNK(facts.st_mode):
                entries[path] = LinkEntry(os.readlink(self.root / path))
        self._note(entries.items())

    def starting_point(self, known: Tree, now: Tree) -> tuple[Tree, list[str]]:
        """Give the tree from which the reply's edits began, and the clones that are still there."""
        if not (arrived := self._read()):
            return known, []
        clones = {name for name in arrived if arrived[name] == now.get(name) == "folder"}
        gone = {path for path in arrived if path not in now and not top_among(path, clones)}
        before = {path: entry for path, entry in arrived.items() if path not in gone} | known
        folders = {name for name, entry in arrived.items() if entry == "folder"}
        for path in gone:
            if not top_among(path, folders):  # A borrowed file has gone back, and is not deleted.
                before.pop(path, None)
        return before, sorted(clones)

    def needed(self, before: Tree, now: Tree, shown: Iterable[str], room: int) -> Iterator[str]:
        """Name the contents that a diff of these paths needs, as far as they fit."""
        for path in shown:
            old = before.get(path)
            if not (isinstance(old, FileEntry) and (file := self.folder / old.digest).exists()):
                continue
            if isinstance(now.get(path), FileEntry):
                with read_inside(self.root, path) as edited:
                    if not is_comparable(edited.read(LARGEST_COMPARED_FILE + 1)):
                        continue
            if (size := real_size(file.stat().st_size)) <= room:
                room -= size
                yield old.digest

    def remove(self) -> None:
        remove_folder(self.folder)

    def _copy(self, job: FileJob, file: BinaryIO, room: int) -> FileEntry:
        job.check()
        facts = os.fstat(file.fileno())
        digest = hashlib.sha256(start := file.read(min(facts.st_size, LARGEST_COMPARED_FILE) + 1))
        for chunk in job.chunks(file):
            digest.update(chunk)
        if is_comparable(start) and len(start) == facts.st_size < room:
            (draft := self.folder / "draft").write_bytes(start)
            draft.replace(self.folder / digest.hexdigest())
        return FileEntry(facts.st_mode & 0o777, facts.st_mtime_ns, digest.hexdigest())

    def _note(self, entries: Iterable[tuple[str, Entry]]) -> None:
        with open(self.folder / "index", "ab") as index:
            index.write(os.fsencode("".join(f"{path}\0{entry}\0" for path, entry in entries)))

    def _read(self) -> Tree:
        index, tree = self.folder / "index", Tree()
        # A crash can cut the last entry short.
        fields = os.fsdecode(index.read_bytes()).split("\0")[:-1] if index.exists() else []
        for path, entry in zip(fields[::2], map(parse_entry, fields[1::2]), strict=False):
            if entry == "folder":  # A clone takes the place of an earlier one of its name.
                tree = {old: one for old, one in tree.items() if not top_among(old, {path})}
            tree[path] = entry
        return tree

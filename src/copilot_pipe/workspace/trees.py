"""Versions of a folder, with each content stored once. Links and `.git` are data like any other.

Every function blocks. No command may be running in a folder that is restored.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import uuid
import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from copilot_pipe.core.disk import flush_to_disk
from copilot_pipe.core.errors import log
from copilot_pipe.workspace.jobs import FileJob
from copilot_pipe.workspace.paths import open_inside, place_file
from copilot_pipe.workspace.quota import real_size

SYNCS_AT_ONCE = 16  # The file system then commits them together.
STORED_DIGEST = re.compile(r"\0file \d+ -?\d+ (\w{64})")


class FileEntry(NamedTuple):
    mode: int
    modified_ns: int
    digest: str

    def __str__(self) -> str:
        return f"file {self.mode} {self.modified_ns} {self.digest}"


class LinkEntry(NamedTuple):
    target: str

    def __str__(self) -> str:
        return f"link {self.target}"


Entry = FileEntry | LinkEntry | Literal["folder"]  # An entry is stored as its `str`.
Tree = dict[str, Entry]


def parse_entry(text: str) -> Entry:
    if text.startswith("file"):
        _, mode, modified_ns, digest = text.split()
        return FileEntry(int(mode), int(modified_ns), digest)
    return "folder" if text == "folder" else LinkEntry(text.removeprefix("link "))


@dataclass(frozen=True)
class TreeStore:
    objects: Path

    def object_path(self, digest: str) -> Path:
        return self.objects / digest

    def has(self, digest: str) -> bool:
        return os.path.exists(f"{self.objects}/{digest}")  # A `Path` would take longer than this.

    def size_of(self, entries: Iterable[Entry]) -> int:
        paths = (self.object_path(e.digest) for e in entries if isinstance(e, FileEntry))
        return sum(path.stat().st_size for path in paths if path.exists())

    def load(self, digest: str) -> Tree:
        fields = self._read(digest).split("\0") if digest else []
        return dict(zip(fields[::2], map(parse_entry, fields[1::2]), strict=True))

    def objects_of(self, digest: str) -> set[str]:
        """Name a tree's own object and those of its files. A damaged tree has none."""
        try:
            return {digest, *STORED_DIGEST.findall(self._read(digest))} if digest else set()
        except (FileNotFoundError, zlib.error) as error:
            log.warning("A version in %s is damaged (%s)", self.objects, error)
            return set()

    def save(
        self, job: FileJob, root: Path, tree: Tree, unstored: dict[str, str]
    ) -> tuple[str, int]:
        """Store the tree and its new contents. Give its digest, and the bytes that were added."""
        content = os.fsencode("\0".join(f"{path}\0{tree[path]}" for path in sorted(tree)))
        digest = hashlib.sha256(content).hexdigest() if tree else ""
        sources = {name: path for path, name in unstored.items()}
        # No object gets its name before it is whole and on the disk.
        drafts = self.objects / "drafts"
        drafts.mkdir(parents=True, exist_ok=True)
        try:
            for name, path in sources.items():
                source = open_inside(root, path, os.O_RDONLY)
                with open(source, "rb") as file, open(drafts / name, "wb") as copy:
                    copy.writelines(job.chunks(file))
            if not self.has(digest):
                # Level 0 adds only a checksum. Compressing would take 20 ms for 10,000 files.
                (drafts / digest).write_bytes(zlib.compress(content, 0))
                sources[digest] = ""
            with ThreadPoolExecutor(SYNCS_AT_ONCE) as pool:
                written = list(pool.map(flush_to_disk, map(drafts.joinpath, sources)))
            for name in sources:
                (drafts / name).replace(self.object_path(name))
        finally:
            shutil.rmtree(drafts)
        flush_to_disk(self.objects)
        return digest, sum(real_size(facts.st_size, facts.st_blocks) for facts in written)

    def restore(self, job: FileJob, root: Path, present: Tree, wanted: Tree) -> None:
        """Turn the folder from one tree into another. What is in neither stays."""
        for path in sorted(present, reverse=True):
            if present[path] != wanted.get(path):
                job.check()
                if present[path] != "folder":
                    (root / path).unlink()
                elif not os.listdir(root / path):
                    (root / path).rmdir()
        for path in sorted(path for path in wanted if wanted[path] != present.get(path)):
            target, entry = root / path, wanted[path]
            if os.path.lexists(target):  # A folder here holds something unversioned.
                target.rename(target.with_name(f"unversioned-{uuid.uuid4().hex[:8]}"))
            if entry == "folder":
                target.mkdir()
            elif isinstance(entry, LinkEntry):
                target.symlink_to(entry.target)
            elif (stored := self.object_path(entry.digest)).exists():
                with stored.open("rb") as file:
                    place_file(root, path, job.chunks(file))
                target.chmod(entry.mode)
                os.utime(target, ns=(entry.modified_ns,) * 2)  # `make` goes by the date.
            else:
                log.warning("The stored content of %s is lost", target)

    def take_over(self, job: FileJob, other: TreeStore, digest: str) -> None:
        """Share another chat's tree, so that it lasts as long as either chat."""
        self.objects.mkdir(parents=True, exist_ok=True)
        for name in other.objects_of(digest) - set(os.listdir(self.objects)):
            job.check()
            if (source := other.object_path(name)).exists():
                try:
                    os.link(source, self.object_path(name))
                except OSError:  # Some volumes have no hard links.
                    with source.open("rb") as file:
                        place_file(self.objects, name, job.chunks(file))

    def _read(self, digest: str) -> str:
        return os.fsdecode(zlib.decompress(self.object_path(digest).read_bytes()))

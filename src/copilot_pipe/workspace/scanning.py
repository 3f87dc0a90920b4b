"""Reading a folder as a tree. Every function blocks, and follows no link that a job swaps in."""

from __future__ import annotations

import hashlib
import itertools
import os
import shutil
import stat
from collections import Counter, deque
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from copilot_pipe.workspace.jobs import FileJob
from copilot_pipe.workspace.paths import DRAFT_FILE, HOME_FOLDER, parent_inside
from copilot_pipe.workspace.quota import limit_bytes, real_size
from copilot_pipe.workspace.trees import FileEntry, LinkEntry, Tree, TreeStore

MAX_VERSIONED_FILES = 50_000
LONGEST_VERSIONED_PATH = 1_000
# A command can overshoot WORKSPACE_MB before it is ended, and its files still get a version.
LARGEST_VERSION_SHARE = 1.5
REBUILDABLE_NAMES = {"node_modules", "__pycache__", ".tox", ".mypy_cache", ".gradle", ".next"}
REBUILDABLE_MARKS = ("pyvenv.cfg", "CACHEDIR.TAG", "conda-meta")
EVERY_FILE = "/"  # The mark stands for touched paths that are too many to name.
FileStats = dict[str, os.stat_result]


def top_among(path: str, tops: Container[str]) -> str:
    """Find the path or one of its folders among the tops. Give "" if none is there."""
    while path and path not in tops:
        path = path.rpartition("/")[0]
    return path


@dataclass
class Scan:
    tree: Tree = field(default_factory=dict)
    stamps: dict[str, int] = field(default_factory=dict)  # An unchanged file keeps its stamp.
    facts: FileStats = field(default_factory=dict)
    rebuildable: set[str] = field(default_factory=set)  # Folders, pipes and sockets.
    left_out: list[str] = field(default_factory=list)
    unstored: dict[str, str] = field(default_factory=dict)  # Paths lead to new contents.

    @property
    def own_left_out(self) -> list[str]:
        return [path for path in self.left_out if not top_among(path, self.rebuildable)]

    @property
    def unstored_size(self) -> int:
        contents = {digest: self.facts[path].st_size for path, digest in self.unstored.items()}
        return sum(map(real_size, contents.values()))

    def fit(self, paths: Iterable[str], room: int) -> None:
        """Leave out those of the paths that pass the room: the rebuildable, then the largest."""
        sizes, dropped = Counter[str](), set()
        for path in paths:
            sizes[top_among(path, self.rebuildable) or path] += real_size(self.facts[path].st_size)
        for path in sorted(sizes, key=lambda path: (path in self.rebuildable, sizes[path])):
            if (room := room - sizes[path]) < 0:
                dropped.add(path)
        if dropped:
            self.left_out += sorted(dropped)
            self.facts = {p: f for p, f in self.facts.items() if not top_among(p, dropped)}
            self.tree = {path: entry for path, entry in self.tree.items() if path in self.facts}
            self.unstored = {p: digest for p, digest in self.unstored.items() if p in self.facts}

    def fit_unstored(self, room: int) -> None:
        if self.unstored_size > room:
            self.fit(self.unstored, room)


def open_for_scan(root: Path, path: str, flags: int, needs: int) -> int:
    """An agent can lock the server out, so the owner first gets the rights that it `needs`."""
    with parent_inside(root, path, create=False) as (folder, name):
        mode = os.lstat(name, dir_fd=folder).st_mode
        if mode & needs != needs:
            os.chmod(name, mode | needs, dir_fd=folder, follow_symlinks=False)
        return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)


def read_folder(root: Path, folder: str, most: int | None) -> FileStats:
    """A descriptor spares the kernel from following the whole path for each entry."""
    start, prefix = ((root, folder), f"{folder}/") if folder else ((root.parent, root.name), "")
    descriptor = open_for_scan(*start, os.O_RDONLY | os.O_DIRECTORY, stat.S_IRWXU)
    try:
        with os.scandir(descriptor) as entries:
            chosen = itertools.islice(entries, most)
            return {prefix + entry.name: entry.stat(follow_symlinks=False) for entry in chosen}
    finally:
        os.close(descriptor)


def folders_among(entries: FileStats) -> deque[str]:
    return deque(path for path, facts in entries.items() if stat.S_ISDIR(facts.st_mode))


def list_folder(job: FileJob, root: Path, skipped: Container[str]) -> Scan:
    """List the user's own files from the top down, and then each rebuildable folder that fits."""
    scan = Scan(facts={p: f for p, f in read_folder(root, "", None).items() if p not in skipped})

    def read(folder: str, pending: int = 0) -> FileStats | None:
        job.check()
        room = max(MAX_VERSIONED_FILES - len(scan.facts) - pending, 0)
        entries = read_folder(root, folder, room + 1)
        return entries if len(entries) <= room and len(folder) <= LONGEST_VERSIONED_PATH else None

    waiting = folders_among(scan.facts)
    while waiting:
        folder = waiting.popleft()
        marks = (f"{root}/{folder}/{mark}" for mark in REBUILDABLE_MARKS)
        if os.path.basename(folder) in REBUILDABLE_NAMES or any(map(os.path.lexists, marks)):
            scan.rebuildable.add(folder)
        elif (entries := read(folder)) is None:
            scan.left_out.append(folder)
        else:
            scan.facts |= entries
            waiting += folders_among(entries)
    for top in sorted(scan.rebuildable):
        waiting, found = deque([top]), FileStats()
        while waiting and (entries := read(waiting[0], len(found))) is not None:
            found |= entries
            waiting += folders_among(entries)
            waiting.popleft()
        scan.left_out += [top] if waiting else []
        scan.facts |= {} if waiting else found
    for folder in scan.left_out:
        del scan.facts[folder]
    return scan


def scan_folder(
    job: FileJob,
    root: Path,
    trees: TreeStore,
    known: Scan,
    touched: Container[str] | None,
    borrowed: Iterable[str] = (),
) -> Scan:
    """Read what has changed since the known scan. Nothing is stored.

    Only the inode's time shows that a file was overwritten by one of the same size and date. A
    sandbox that changes owners moves that time for every file, and names the `touched` instead.
    """
    scan, changed = list_folder(job, root, (HOME_FOLDER, DRAFT_FILE)), []
    for path in borrowed:
        scan.facts.pop(path, None)
    # A sparse file can be far too long to read.
    room = min(
        limit_bytes(job.storage.workspace_mb) * LARGEST_VERSION_SHARE, shutil.disk_usage(root).total
    )
    for path, facts in scan.facts.items():
        if stat.S_ISREG(facts.st_mode):
            moved = facts.st_ctime_ns if touched is None else 0
            stamp = hash((facts.st_ino, facts.st_size, facts.st_mtime_ns, moved, facts.st_mode))
            scan.stamps[path] = stamp
            is_touched = touched and (path in touched or EVERY_FILE in touched)
            if known.stamps.get(path) == stamp and not is_touched:
                scan.tree[path] = known.tree[path]
                room -= facts.st_size
            else:
                changed.append(path)
        elif stat.S_ISDIR(facts.st_mode):
            scan.tree[path] = "folder"
        elif stat.S_ISLNK(facts.st_mode):
            with parent_inside(root, path, create=False) as (folder, name):
                scan.tree[path] = LinkEntry(os.readlink(name, dir_fd=folder))
        else:
            scan.rebuildable.add(path)
            scan.left_out.append(path)
    scan.fit(changed, int(room))
    for path in filter(scan.facts.__contains__, changed):
        facts, digest = scan.facts[path], hashlib.sha256()
        with open(open_for_scan(root, path, os.O_RDONLY, stat.S_IRUSR), "rb") as file:
            for chunk in job.chunks(file):
                digest.update(chunk)
        scan.tree[path] = FileEntry(facts.st_mode & 0o777, facts.st_mtime_ns, digest.hexdigest())
        if not trees.has(digest.hexdigest()):
            scan.unstored[path] = digest.hexdigest()
    return scan

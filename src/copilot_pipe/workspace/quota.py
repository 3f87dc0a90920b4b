"""How much a user's files take, and how much room is left. Every function blocks.

A folder's size is noted whenever it is measured, so a user's total needs no walk over all chats.
Each note also changes a running total, so that the notes need not be read either.
"""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel

from copilot_pipe.core.disk import (
    despite_full_disk,
    read_record,
    short_digest,
    system_tool,
    write_cache,
)
from copilot_pipe.core.errors import ToolError

BLOCK_UNIT = 512  # The system counts a file's blocks in this unit.
RESERVED_SHARE = 0.1  # The host keeps this much of its disk, up to LARGEST_RESERVE.
LARGEST_RESERVE = 1 << 30
NEARLY_FULL_SHARE = 0.1  # Storage is nearly full with this share left, up to NEARLY_FULL_BYTES.
NEARLY_FULL_BYTES = 100 << 20
VERSIONS_SHARE = 2  # A chat's versions may take this many times WORKSPACE_MB.
UNLIMITED = 1 << 60
RECENT_FOLDERS = 16
RECOUNT_SECONDS = 60
StorageLimit = Literal["workspace", "user", "disk"]


class FreeSpace(NamedTuple):
    size: int  # The size is negative above the limit.
    limit: StorageLimit


class NoSpaceError(ToolError):
    def __init__(self, storage: UserStorage, limit: StorageLimit) -> None:
        super().__init__(f"This would pass {storage.describe(limit)}.")
        self.limit = limit


class FolderSize(BaseModel):
    path: str
    size: int = 0
    largest_file: int = 0
    is_partial: bool = False  # A command has locked the server out of some folder.


class StorageTotal(BaseModel):
    size: int
    counted_at: float  # All notes were last read at this time.
    recent: list[str] = []  # These folders were noted last. Temporary ones vanish unannounced.


class DiskSpace(NamedTuple):
    free: int
    reserve: int


def limit_bytes(megabytes: int) -> int:
    return megabytes << 20 if megabytes > 0 else UNLIMITED


def real_size(length: int, blocks: int = 1) -> int:
    """A sparse file counts by its length, as its copies do. A tiny one counts by its blocks."""
    return max(length, blocks * BLOCK_UNIT, BLOCK_UNIT)


def measure_folder(folder: Path) -> FolderSize:
    """Each hard link counts, since a version restores it as a file of its own.

    The system's `find` reaches any depth, follows no link, and leaves Python free meanwhile.
    """
    is_locked = os.path.isdir(folder) and not os.access(folder, os.R_OK | os.X_OK)
    found = FolderSize(path=str(folder), is_partial=is_locked)
    locked = ("-type", "d", "!", "(", "-readable", "-executable", ")", "-printf", "-1 0\\n")
    with system_tool("find", folder, "-mindepth", 1, *locked, ",", "-printf", "%s %b\\n") as output:
        while lines := output.readlines(1 << 16):
            numbers = map(int, b"".join(lines).split())
            sizes = list(map(real_size, numbers, numbers))
            found.size += sum(sizes)
            found.largest_file = max(found.largest_file, *sizes)
            found.is_partial |= b"-1 0\n" in lines
    return found


def disk_space(folder: Path) -> DiskSpace:
    """A disk is also full when it has no inode left, so the scarcer of the two counts."""
    disk = os.statvfs(next(filter(Path.exists, itertools.chain([folder], folder.parents))))
    total, free = disk.f_blocks * disk.f_frsize, disk.f_bavail * disk.f_frsize
    if disk.f_files:  # Some file systems have no fixed number of them.
        free = min(free, total * disk.f_favail // disk.f_files)
    return DiskSpace(free, min(int(total * RESERVED_SHARE), LARGEST_RESERVE))


def spare_disk(folder: Path, held: int = 0) -> int:
    """Count the bytes that a user may still take from the disk.

    The host keeps a reserve. A user also leaves free as much as they hold, up to a second reserve.
    """
    free, reserve = disk_space(folder)
    return max((free - reserve - held) // 2, free - 2 * reserve)


@dataclass(frozen=True)
class UserStorage:
    """One user's folders and their limits. A limit of 0 is none."""

    data_dir: Path
    state_dir: Path
    user: str  # The `path_name` of their id.
    workspace_mb: int = 0
    user_mb: int = 0
    usual_workspace_mb: int = 0  # No model's or chat's parameters apply to this limit.

    @property
    def versions_bytes(self) -> int:
        """A lower limit in somebody's parameters must not cost a chat its earlier versions."""
        return VERSIONS_SHARE * max(map(limit_bytes, (self.workspace_mb, self.usual_workspace_mb)))

    @property
    def margin(self) -> int:
        """With less room than this, deleted chats and old versions are removed at once."""
        return min(NEARLY_FULL_BYTES, int(limit_bytes(self.user_mb) * NEARLY_FULL_SHARE))

    @property
    def notes(self) -> Path:
        return self.state_dir / "sizes" / self.user

    def free_space(self) -> FreeSpace:
        """Tell from the notes how much more the user may store, in any chat or as packages."""
        used = self.used()
        spare = min(spare_disk(folder, used) for folder in (self.data_dir, self.state_dir))
        return min(FreeSpace(limit_bytes(self.user_mb) - used, "user"), FreeSpace(spare, "disk"))

    def space_in(self, *sizes: FolderSize) -> FreeSpace:
        """Tell how much more a workspace may take, together with its temporary folder."""
        left = limit_bytes(self.workspace_mb) - sum(one.size for one in sizes)
        return min(FreeSpace(left, "workspace"), self.free_space())

    def used(self) -> int:
        """The notes are read only if the total is lost, or would refuse the user and is old."""
        total = read_record(self._total, StorageTotal)
        for path in total.recent if total else ():
            if not os.path.exists(path):
                self.note(FolderSize(path=path))
                total = read_record(self._total, StorageTotal)
        if total and (
            total.size < limit_bytes(self.user_mb) - self.margin
            or time.time() - total.counted_at < RECOUNT_SECONDS
        ):
            return total.size
        return sum(folder.size for folder in self.folder_sizes())

    def folder_sizes(self) -> list[FolderSize]:
        """Read every note, and put the total right."""
        with self._changing_notes():
            dated = []
            for record in self.notes.glob("*.json"):
                noted = read_record(record, FolderSize)
                if noted and noted.size and os.path.exists(noted.path):
                    dated.append((record.stat().st_mtime, noted))
                else:
                    record.unlink(missing_ok=True)
            sizes = [noted for _, noted in sorted(dated, key=lambda pair: pair[0])]
            total = StorageTotal(size=sum(one.size for one in sizes), counted_at=time.time())
            total.recent = [one.path for one in sizes[-RECENT_FOLDERS:]]
            write_cache(self._total, total.model_dump_json())
        return sizes

    def forget_total(self) -> None:
        """Call this after removing folders that may have been noted long ago."""
        with self._changing_notes():
            self._total.unlink(missing_ok=True)

    def measure(self, folder: Path) -> FolderSize:
        return self.note(measure_folder(folder))

    def noted(self, folder: Path) -> FolderSize:
        return read_record(self._record(str(folder)), FolderSize) or self.measure(folder)

    def note(self, size: FolderSize) -> FolderSize:
        record = self._record(size.path)
        with self._changing_notes():
            if size == (old := read_record(record, FolderSize) or FolderSize(path=size.path)):
                return size
            total = read_record(self._total, StorageTotal)
            self._total.unlink(missing_ok=True)  # A crash must not leave a total that is wrong.
            if size.size:
                write_cache(record, size.model_dump_json())
            else:
                record.unlink(missing_ok=True)
            if total and record.exists() == bool(size.size):
                total.size += size.size - old.size
                others = [path for path in total.recent if path != size.path]
                total.recent = [*others, *([size.path] if size.size else [])][-RECENT_FOLDERS:]
                write_cache(self._total, total.model_dump_json())
        return size

    def describe(self, limit: StorageLimit) -> str:
        """Name a limit to the model, with what helps."""
        return {
            "workspace": f"the workspace's size limit of {self.workspace_mb} MB (WORKSPACE_MB)",
            "user": f"the limit of {self.user_mb} MB for all of the user's chats (USER_STORAGE_MB)",
            "disk": "the limit of the server's free disk space",
        }[limit] + "; delete files"

    @property
    def _total(self) -> Path:
        return self.notes / "total"

    @contextlib.contextmanager
    def _changing_notes(self) -> Iterator[None]:
        """Shut out other threads and workers, so that the notes and their total agree."""
        with contextlib.ExitStack() as resources:
            with despite_full_disk():
                self.notes.mkdir(parents=True, exist_ok=True)
                resources.callback(os.close, folder := os.open(self.notes, os.O_RDONLY))
                fcntl.flock(folder, fcntl.LOCK_EX)
            yield

    def _record(self, folder: str) -> Path:
        return self.notes / f"{short_digest(os.path.realpath(folder))}.json"

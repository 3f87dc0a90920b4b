"""Keeping a command within its storage, counting its deleted open files too. All of it blocks.

The disk's own count of free space is quick to read and misses nothing, but names no culprit. A fall
in that count therefore pauses the command, and what the command holds then decides.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import wait
from pathlib import Path
from typing import NamedTuple

from copilot_pipe.core.concurrency import PIPE_THREADS
from copilot_pipe.core.errors import log
from copilot_pipe.features.sandbox.launcher import Confinement
from copilot_pipe.features.sandbox.processes import family_of
from copilot_pipe.workspace.quota import (
    FolderSize,
    FreeSpace,
    StorageLimit,
    UserStorage,
    disk_space,
    spare_disk,
)

UNNAMED_FILES_PROGRAM = (Path(__file__).parents[2] / "programs/unnamed_files.py").read_text()
SURVEY_SECONDS = 5
DISK_SECONDS = 1.0
IDLE_DISK_SECONDS = 5.0  # A disk that stands still is measured this rarely.
SHORTEST_GLANCE, LONGEST_GLANCE = 0.002, 0.1
FASTEST_WRITING = 8 << 30  # The unit is bytes a second.
GIVE_WAY_SECONDS = 1.0
TIDYING_BYTES = 64 << 10  # A command that only deletes may still make a few folders or locks.
NOTABLE_BYTES = 1 << 20


class UnnamedFiles(NamedTuple):
    size: int = 0
    written: int = 0  # What the processes write to pipes counts too.
    is_partial: bool = False  # Some file's size cannot be seen, such as one's inside a socket.


class DiskUse(NamedTuple):
    held: int
    largest_file: int
    free: FreeSpace
    disk_free: int
    written: int
    is_partial: bool


def unnamed_files(root: int, plan: dict[str, int]) -> UnnamedFiles:
    """A program of its own looks, because it may have to take on the command's user id."""
    broker, pids = root * ("switch" in plan), (one.pid for one in family_of(root))
    arguments = (plan.get("uid", 0), plan.get("dac", 0), broker, *pids)
    line = [sys.executable, "-I", "-S", "-c", UNNAMED_FILES_PROGRAM, *map(str, arguments)]
    try:
        report = subprocess.check_output(line, env={}, timeout=SURVEY_SECONDS)
    except subprocess.SubprocessError as error:
        log.warning("A command's open files could not be listed (%s)", type(error).__name__)
        return UnnamedFiles(is_partial=True)
    size, written, is_partial = map(int, report.split())
    return UnnamedFiles(size, written, bool(is_partial))


def signal_group(root: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):  # The command has just ended.
        os.killpg(root, number)


@contextlib.contextmanager
def paused(root: int) -> Iterator[None]:
    signal_group(root, signal.SIGSTOP)
    try:
        yield
    finally:
        signal_group(root, signal.SIGCONT)


class DiskGuard:
    """Make it before the command starts."""

    def __init__(self, confinement: Confinement, storage: UserStorage) -> None:
        self._folders, self._plan, self._storage = confinement.folders, confinement.plan, storage
        self.at_start = self._latest = self._measure()
        self.stop = threading.Event()
        self.is_idle = False  # An idle command is measured only when the disk has lost its room.

    def watch(self, root: int) -> StorageLimit | None:
        """Return when told to stop, or with the limit at which the command was killed."""
        try:
            while self._wait_for_cause():
                if self._room() > 0 and not self._limit_passed(self._measure_running(root)):
                    continue
                with paused(root):
                    if limit := self._judge(root):
                        signal_group(root, signal.SIGKILL)
                        return limit
            return None
        finally:
            self._note_unnamed(root, 0)

    def limit_at_end(self) -> StorageLimit | None:
        return self._limit_passed(self._measure())

    def _fall(self) -> int:
        return self._latest.disk_free - disk_space(self._folders.workspace).free

    def _room(self) -> int:
        """Tell how much further the disk's count may fall before the command must be measured."""
        return max(self._latest.free.size, NOTABLE_BYTES) - self._fall()

    def _glance_seconds(self) -> float:
        """The less room is left, the more often the disk's count is read."""
        return min(max(self._room() / FASTEST_WRITING, SHORTEST_GLANCE), LONGEST_GLANCE)

    def _wait_for_cause(self) -> bool:
        began = time.monotonic()
        while self._room() > 0 and not self.stop.wait(self._glance_seconds()):
            due = DISK_SECONDS if abs(self._fall()) > TIDYING_BYTES else IDLE_DISK_SECONDS
            if time.monotonic() - began > due and not self.is_idle:
                break
        return not self.stop.is_set()

    def _measure_running(self, root: int) -> DiskUse:
        """A walk over many files is slow, and the command must not fill the disk meanwhile."""
        measuring = PIPE_THREADS.submit(self._measure, root)
        while not wait([measuring], self._glance_seconds()).done:
            if self._room() <= 0:
                with paused(root):
                    wait([measuring])
        return measuring.result()

    def _judge(self, root: int) -> StorageLimit | None:
        """At the disk's limit, the commands that have more to answer for are ended first.

        Each waits according to its own part, so the order also holds between workers.
        """
        use, start = self._measure(root), self.at_start
        limit = self._limit_passed(use)
        if limit != "disk" or 2 * self._growth(use) >= start.disk_free - use.disk_free:
            return limit
        if self.stop.wait(GIVE_WAY_SECONDS * (1 if use.is_partial else 2)):
            return None
        return self._limit_passed(self._measure(root))

    def _growth(self, use: DiskUse) -> int:
        return use.held - self.at_start.held

    def _limit_passed(self, use: DiskUse) -> StorageLimit | None:
        """Blame a command for a full workspace only if it added to it, so that deleting works."""
        growth, lost = self._growth(use), self.at_start.disk_free - use.disk_free
        # What cannot be seen is no more than the command wrote, and no more than the disk lost.
        unseen = max(min(use.written, lost) - growth, 0) if use.is_partial else 0
        if use.free.size <= unseen and growth + unseen > TIDYING_BYTES:
            return use.free.limit
        # Writing through a mapping is not counted, and an unconfined command can write anywhere.
        is_suspect = use.is_partial or use.written - max(growth, 0) > NOTABLE_BYTES
        if is_suspect and lost - growth > NOTABLE_BYTES:
            held = lost if use.is_partial else 0
            return "disk" if spare_disk(self._folders.workspace, held) <= 0 else None
        return None

    def _note_unnamed(self, root: int, size: int) -> FolderSize:
        """The note counts against the user's other commands, for as long as the process exists."""
        return self._storage.note(FolderSize(path=f"/proc/{root}", size=size))

    def _measure(self, root: int = 0) -> DiskUse:
        folders, disk_free = self._folders, disk_space(self._folders.workspace).free
        sizes = [self._storage.measure(folder) for folder in (folders.workspace, folders.scratch)]
        unnamed = unnamed_files(root, self._plan) if root else UnnamedFiles()
        sizes += [self._note_unnamed(root, unnamed.size)] if root else []
        held, free = sum(one.size for one in sizes), self._storage.space_in(*sizes)
        is_partial = unnamed.is_partial or any(one.is_partial for one in sizes)
        largest = sizes[0].largest_file
        self._latest = DiskUse(held, largest, free, disk_free, unnamed.written, is_partial)
        return self._latest

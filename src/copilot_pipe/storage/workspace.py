"""Reading and writing the agent's folder, where any name may be a planted link."""

from __future__ import annotations

import os
import stat
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from copilot_pipe.core.errors import ToolError

LONGEST_PATH = 4_096


def is_inside(workspace: Path, path: str) -> bool:
    # The runtime expands a leading "~", which joining would take for a folder's name.
    if path.startswith("~") or "\0" in path or len(path) > LONGEST_PATH:
        return False
    # A ".." after a link leads elsewhere for the system than for code that tidies the path first.
    readings = (workspace / path, os.path.normpath(workspace / path))
    return all(Path(os.path.realpath(reading)).is_relative_to(workspace) for reading in readings)


def open_inside(workspace: Path, relative: str, flags: int) -> int:
    """Step by step and following no link, so that a running command cannot swap one in."""
    *folders, name = PurePosixPath(relative).parts
    if relative.startswith("/") or ".." in (*folders, name):
        raise ToolError(f"{relative} is outside the workspace.")
    current = os.open(workspace, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for folder in folders:
            if flags & os.O_CREAT and folder not in os.listdir(current):
                os.mkdir(folder, dir_fd=current)
            inner = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=current)
            os.close(current)
            current = inner
        descriptor = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644, dir_fd=current)
    finally:
        os.close(current)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise ToolError(f"{relative} is not a regular file.")
    return descriptor


def read_inside(workspace: Path, path: str) -> BinaryIO:
    if not is_inside(workspace, path) or (real := (workspace / path).resolve()) == workspace:
        raise ToolError(f"{path} is not a file in the workspace.")
    return os.fdopen(open_inside(workspace, str(real.relative_to(workspace)), os.O_RDONLY), "rb")


def write_inside(workspace: Path, relative: str, *, replace: bool) -> BinaryIO:
    flags = os.O_WRONLY | os.O_CREAT | (os.O_TRUNC if replace else os.O_EXCL)
    return os.fdopen(open_inside(workspace, relative, flags), "wb")

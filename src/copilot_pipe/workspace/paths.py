"""Reading and writing the agent's folder, where any name may be a planted link."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from copilot_pipe.core.errors import ToolError

LONGEST_PATH = 4_096
WORKSPACES_FOLDER = "copilot_workspace"
DRAFT_FILE = ".copilot-draft"  # A file has this name until it is whole.
HOME_FOLDER = ".home"  # Commands have their home and their caches here.
OUTSIDE_WORKSPACE = "File tools work only inside the workspace. Give a path relative to it."


def is_inside(workspace: Path, path: str) -> bool:
    # The runtime expands a leading "~", which joining would take for a folder's name.
    if path.startswith("~") or "\0" in path or len(path) > LONGEST_PATH:
        return False
    # A ".." after a link leads elsewhere for the system than for code that tidies the path first.
    readings = (workspace / path, os.path.normpath(workspace / path))
    return all(Path(os.path.realpath(reading)).is_relative_to(workspace) for reading in readings)


def all_inside(workspace: Path, paths: Iterable[str]) -> bool:
    return all(is_inside(workspace, path) for path in paths)


def is_vacant(path: Path) -> bool:
    """Tell whether the name is free, in a folder that no link leads to."""
    is_real = os.path.realpath(path.parent) == str(path.parent) and os.path.isdir(path.parent)
    return is_real and not os.path.lexists(path)


def relative_inside(workspace: Path, path: str) -> str:
    """The path from the workspace to a place in it, whose last part is not followed."""
    whole = (
        Path(os.path.normpath(workspace / path))
        if is_inside(workspace, os.path.dirname(path))
        else workspace
    )
    if workspace not in whole.parents or path.startswith("~") or "\0" in path:
        raise ToolError(OUTSIDE_WORKSPACE)
    return str((whole.parent.resolve() / whole.name).relative_to(workspace))


@contextlib.contextmanager
def parent_inside(workspace: Path, relative: str, *, create: bool) -> Iterator[tuple[int, str]]:
    """Open each folder in turn and follow no link, so that a command cannot swap one in."""
    *folders, name = PurePosixPath(relative).parts
    if relative.startswith("/") or ".." in (*folders, name):
        raise ToolError(f"{relative} is outside the workspace.")
    current = os.open(workspace, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for folder in folders:
            if create:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(folder, dir_fd=current)
            inner = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=current)
            os.close(current)
            current = inner
        yield current, name
    finally:
        os.close(current)


def open_inside(workspace: Path, relative: str, flags: int, mode: int = 0o644) -> int:
    with parent_inside(workspace, relative, create=bool(flags & os.O_CREAT)) as (folder, name):
        descriptor = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, mode, dir_fd=folder)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise ToolError(f"{relative} is not a regular file.")
    return descriptor


def resolved_inside(workspace: Path, path: str) -> str:
    """The path from the workspace to where its links lead."""
    if workspace not in (real := (workspace / path).resolve()).parents:
        raise ToolError(OUTSIDE_WORKSPACE)
    return str(real.relative_to(workspace))


def read_inside(workspace: Path, path: str) -> BinaryIO:
    if not is_inside(workspace, path):
        raise ToolError(OUTSIDE_WORKSPACE)
    return os.fdopen(open_inside(workspace, resolved_inside(workspace, path), os.O_RDONLY), "rb")


def overwrite_inside(workspace: Path, path: str, content: bytes, like: str = "") -> None:
    """A new file is executable if the one that it is `like` is."""
    mode = 0o755 if os.access(workspace / (like or path), os.X_OK) else 0o644
    descriptor = open_inside(
        workspace, resolved_inside(workspace, path), os.O_WRONLY | os.O_CREAT, mode
    )
    with os.fdopen(descriptor, "wb") as file:
        file.write(content)
        file.truncate()


def unlink_inside(workspace: Path, path: str) -> None:
    with parent_inside(workspace, relative_inside(workspace, path), create=False) as (folder, name):
        os.unlink(name, dir_fd=folder)


def write_inside(workspace: Path, relative: str, *, replace: bool) -> BinaryIO:
    flags = os.O_WRONLY | os.O_CREAT | (os.O_TRUNC if replace else os.O_EXCL)
    return os.fdopen(open_inside(workspace, relative, flags), "wb")


def save_inside(root: Path, path: str, content: bytes, *, replace: bool = False) -> None:
    with write_inside(root, path, replace=replace) as file:
        file.write(content)


def place_file(workspace: Path, relative: str, chunks: Iterable[bytes]) -> None:
    """Write a file whole or not at all. No command may be able to swap its folders."""
    draft = workspace / DRAFT_FILE
    try:
        with write_inside(workspace, DRAFT_FILE, replace=True) as file:
            file.writelines(chunks)
        draft.replace(workspace / relative)
    finally:
        draft.unlink(missing_ok=True)

"""Copies of files that are kept elsewhere, which belong to no version. Every function blocks."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from pydantic import BaseModel

from copilot_pipe.workspace.checkouts import Checkout
from copilot_pipe.workspace.jobs import FileJob
from copilot_pipe.workspace.paths import write_inside

Stamp = tuple[int, float]  # A file's size and date.
BEING_COPIED: Stamp = (-1, 0)  # Whatever a crash leaves under this stamp is a copy, or part of one.
NOT_COPIED: Stamp = (-2, 0)  # No file has this stamp.


class Borrowed(BaseModel):
    stamps: dict[str, Stamp] = {}


def stamp_of(root: Path, path: str) -> Stamp | None:
    """Give None if no file is there, or if a link leads to it."""
    file = root / path
    if not os.path.lexists(file) or Path(os.path.realpath(file.parent)) != file.parent:
        return None
    return (status := file.lstat()).st_size, status.st_mtime


def copy_in(job: FileJob, source: BinaryIO, root: Path, path: str) -> None:
    with write_inside(root, path, replace=True) as copy:
        try:
            copy.writelines(job.chunks(source))
            copy.flush()
        except OSError:
            os.ftruncate(copy.fileno(), 0)  # A part must not pass for the file.
            raise
        # With a date in the past, even a change within the clock's next tick shows.
        os.utime(copy.fileno(), (int(os.fstat(source.fileno()).st_mtime) - 1,) * 2)


def unchanged_copies(checkout: Checkout) -> Iterator[str]:
    for path, stamp in (checkout.own.read("borrowed", Borrowed) or Borrowed()).stamps.items():
        with contextlib.suppress(OSError):
            if (found := stamp_of(checkout.path, path)) and stamp in (found, BEING_COPIED):
                yield path


def remove_borrowed(checkout: Checkout) -> None:
    """Remove the unchanged copies, and the folders that held nothing else."""
    for path in unchanged_copies(checkout):
        with contextlib.suppress(OSError):  # A folder that is not empty stays.
            (checkout.path / path).unlink()
            for folder in PurePosixPath(path).parents[:-1]:
                (checkout.path / folder).rmdir()
    (checkout.own.folder / "borrowed.json").unlink(missing_ok=True)

"""Files that survive a power cut, and damage that costs only the file. All of it blocks."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import fcntl
import hashlib
import os
import re
import subprocess
import threading
import time
import uuid
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import IO, BinaryIO, TypeVar

from pydantic import BaseModel, ValidationError

from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.errors import log
from copilot_pipe.core.json_values import dump_json, parse_json

SYSTEM_TOOL_SECONDS = 600
LONGEST_COMPLAINT = 300


def short_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]


def path_name(identifier: str) -> str:
    """Ordinary ids keep upstream's folder name. Others get one that cannot collide or climb."""
    plain = re.fullmatch(r"[A-Za-z0-9_-]{1,100}", identifier)
    return identifier if plain else f"id.{short_digest(identifier)}"


def flush_to_disk(path: Path) -> os.stat_result:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        return os.fstat(descriptor)
    finally:
        os.close(descriptor)


def replace_file(path: Path, content: bytes, *, is_durable: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"draft-{uuid.uuid4().hex}")
    try:
        draft.write_bytes(content)
        if is_durable:
            flush_to_disk(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_durably(path: Path, content: bytes) -> None:
    """Readers, also those after a crash, find the old content or the new."""
    replace_file(path, content, is_durable=True)
    flush_to_disk(path.parent)


@contextlib.contextmanager
def despite_full_disk() -> Iterator[None]:
    """Go on without what cannot be written, since the user must still be able to delete."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        log.warning("The disk is full: %s", error)


def write_cache(path: Path, text: str) -> None:
    """Write what can be found out again. On a full disk the outdated text goes."""
    with despite_full_disk():
        return replace_file(path, text.encode(), is_durable=False)
    path.unlink(missing_ok=True)


def write_record(path: Path, record: BaseModel) -> None:
    write_durably(path, dump_json(record.model_dump()))


Record = TypeVar("Record", bound=BaseModel)


def read_record(path: Path, kind: type[Record]) -> Record | None:
    """None if the file is missing or damaged. A damaged one is set aside."""
    try:
        return kind.model_validate(parse_json(path.read_bytes()))
    except FileNotFoundError:
        return None
    except (ValidationError, IsADirectoryError, PermissionError) as error:
        log.warning("%s is damaged (%s) and is set aside", path, type(error).__name__)
        with contextlib.suppress(FileNotFoundError):  # Another worker was quicker.
            path.replace(path.with_name(f"damaged-{uuid.uuid4().hex[:8]}-{path.name}"))
        return None


@contextlib.contextmanager
def system_tool(*line: object, errors: int = subprocess.DEVNULL) -> Iterator[IO[bytes]]:
    """Yield the output of a program such as find. The program is killed on leaving, or if late."""
    words, pipe = list(map(str, line)), subprocess.PIPE
    with subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=pipe, stderr=errors) as process:
        began, deadline = time.monotonic(), threading.Timer(SYSTEM_TOOL_SECONDS, process.kill)
        try:
            deadline.start()
            assert process.stdout
            yield process.stdout
            if time.monotonic() - began >= SYSTEM_TOOL_SECONDS:
                raise TimeoutError(f"{words[0]} was ended after {SYSTEM_TOOL_SECONDS} seconds")
        finally:
            deadline.cancel()
            process.kill()


def complaint_of(*line: object) -> str:
    """Run a program that is silent if all is well, and give the start of what it says."""
    with system_tool(*line, errors=subprocess.STDOUT) as output:
        complaint = output.read(LONGEST_COMPLAINT)
        while output.read(1 << 16):
            pass
    return complaint.decode(errors="replace")


def remove_folder(folder: Path) -> None:
    """With the system's tools, because Python's recurse and the agent can nest without end."""
    remove = ("rm", "-rf", "--", folder)
    if os.path.lexists(folder) and complaint_of(*remove):
        complaint_of("chmod", "-R", "u+rwX", "--", folder)
        if complaint := complaint_of(*remove):
            raise OSError(complaint)


def try_flock(descriptor: int, kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextlib.asynccontextmanager
async def file_lock(path: Path) -> AsyncIterator[None]:
    """Shut out other replies, on any worker. Waiting holds no thread."""

    def open_lock() -> BinaryIO:
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.open("wb")

    with await in_thread(open_lock) as file:
        while not try_flock(file.fileno()):  # noqa: ASYNC110  Another process sets no event.
            await asyncio.sleep(0.05)
        yield


def try_lock(resources: contextlib.ExitStack, path: Path, kind: int = fcntl.LOCK_EX) -> bool:
    """Lock a file or a folder until the resources close or the process dies, if it is free."""
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT, 0o644)
    resources.callback(os.close, descriptor)
    return try_flock(descriptor, kind)


def try_lock_folder(
    resources: contextlib.ExitStack, folder: Path, kind: int = fcntl.LOCK_EX
) -> bool:
    """Unlike `try_lock`, it raises if the folder has just been removed."""
    resources.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
    return try_flock(descriptor, kind)


def new_scratch_folder(state_dir: Path) -> Path:
    """The folder is for one reply. The sweep removes it after an hour, unless it is locked."""
    folder = state_dir / "scratch" / uuid.uuid4().hex
    folder.mkdir(mode=0o700, parents=True)
    return folder.resolve()

"""What a running reply has shown, on disk. The host keeps that only in its memory until the end."""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import os
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path

from pydantic import BaseModel

from copilot_pipe.core.concurrency import finish_despite_stop, in_thread
from copilot_pipe.core.disk import (
    despite_full_disk,
    read_record,
    remove_folder,
    replace_file,
    try_lock_folder,
)
from copilot_pipe.core.json_values import Json, dump_json
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.text import Text
from copilot_pipe.openwebui.later import HostLater, ReplyPlace

JOURNAL_SECONDS = 0.3
JOURNAL_BYTES_PER_SECOND = 1_000_000  # A long reply is written less often.
HOST_STORING_SECONDS = 5  # By then the host has stored a reply that was stopped.


class ShownReply(BaseModel):
    place: ReplyPlace
    output: list[Json]


def journals_folder(state_dir: Path) -> Path:
    return state_dir / "replies"


class Journal:
    """Its folder is locked while the reply's worker lives."""

    def __init__(
        self, state_dir: Path, place: ReplyPlace, shown: Callable[[], Callable[[], list[Json]]]
    ) -> None:
        self._folder = journals_folder(state_dir) / uuid.uuid4().hex
        self._place, self._shown = place, shown
        self._resources, self._lock = contextlib.ExitStack(), asyncio.Lock()
        self._size = 0

    async def follow(self, progress: Callable[[], int]) -> None:
        written = -1
        while True:
            await asyncio.sleep(max(JOURNAL_SECONDS, self._size / JOURNAL_BYTES_PER_SECOND))
            if progress() != written:
                written = progress()
                await self.write()

    async def write(self) -> None:
        async with self._lock:
            await finish_despite_stop(in_thread(self._write, self._shown()))

    async def close(self, later: HostLater, *, is_cut: bool) -> None:
        """A shutdown looks like Stop. It ends this wait too, and so leaves the journal behind."""
        with self._resources:
            if self._size and is_cut:
                await asyncio.sleep(HOST_STORING_SECONDS)
                await restore_from(self._folder, later)
            elif self._size:
                await in_thread(shutil.rmtree, self._folder)

    def _write(self, output: Callable[[], list[Json]]) -> None:
        content = dump_json({"place": self._place.model_dump(), "output": output()})
        with despite_full_disk():
            if not self._size:
                self._folder.mkdir(parents=True, exist_ok=True)
                self._resources.callback(os.close, folder := os.open(self._folder, os.O_RDONLY))
                fcntl.flock(folder, fcntl.LOCK_EX)
            self._size = len(content)
            replace_file(self._folder / "reply.json", content, is_durable=False)


async def restore_from(folder: Path, later: HostLater) -> None:
    if shown := await in_thread(read_record, folder / "reply.json", ShownReply):
        words = Text(Say.interrupted).render(shown.place.language)
        await later.restore_reply(shown.place, shown.output, words)
    await in_thread(remove_folder, folder)


async def restore_replies(state_dir: Path, later: HostLater) -> None:
    """Give the host the replies of workers that have died."""
    for record in await in_thread(lambda: list(journals_folder(state_dir).glob("*/reply.json"))):
        with contextlib.ExitStack() as resources, contextlib.suppress(FileNotFoundError):
            if await in_thread(try_lock_folder, resources, record.parent):
                await restore_from(record.parent, later)

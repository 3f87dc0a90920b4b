"""Heavy work on files. Each user has one job at a time, so that nobody holds up anybody else."""

from __future__ import annotations

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import wait
from dataclasses import dataclass, field
from typing import Any, BinaryIO, Protocol

from copilot_pipe.core.branch import Branch
from copilot_pipe.core.concurrency import PIPE_THREADS, Result
from copilot_pipe.core.disk import file_lock
from copilot_pipe.workspace.quota import UserStorage

# A thread that keeps Python busy slows every request of the host, so a long job makes pauses.
FULL_SPEED_SECONDS = 0.1
SECONDS_BETWEEN_PAUSES = 0.005
PAUSE_PER_SECOND_OF_WORK = 2


class SavedChats(Protocol):
    """The saved chats in the host's database."""

    async def is_deleted(self, chat_id: str) -> bool: ...

    async def branches(self, chat_id: str) -> dict[str, Branch]:
        """Give each branch under the id of its last message."""

    async def attachments(self, chat_id: str, last_id: str = "") -> dict[str, str] | None:
        """Name by id the files attached on the branch that ends there, or else in the chat."""

    async def originals(self, user_id: str, chat_id: str = "") -> dict[str, str]:
        """Map the user's clones and forks, or only the one named, to their originals."""


class JobStopped(Exception):
    pass


@dataclass
class FileJob:
    storage: UserStorage
    chats: SavedChats
    loop: asyncio.AbstractEventLoop
    stop: threading.Event = field(default_factory=threading.Event)
    _paced_from: float = 0  # A reading of the thread's processor time.

    def perform(self, work: Callable[[FileJob], Result]) -> Result:
        self._paced_from = time.thread_time() + FULL_SPEED_SECONDS
        return work(self)

    def check(self) -> None:
        """Pause if that is due, and end the job if it was stopped."""
        if (worked := time.thread_time() - self._paced_from) > SECONDS_BETWEEN_PAUSES:
            self._paced_from += worked
            self.stop.wait(PAUSE_PER_SECOND_OF_WORK * worked)
        if self.stop.is_set():
            raise JobStopped

    def ask(self, question: Coroutine[Any, Any, Result]) -> Result:
        """Wait in the job's thread for an answer from the host."""
        answer = asyncio.run_coroutine_threadsafe(question, self.loop)
        while not wait([answer], timeout=0.1).done:
            self.check()
        return answer.result()

    def chunks(self, file: BinaryIO) -> Iterator[bytes]:
        while chunk := file.read(1 << 20):
            self.check()
            yield chunk


async def run_job(
    storage: UserStorage, chats: SavedChats, work: Callable[[FileJob], Result]
) -> Result:
    """A cancellation ends the work at its next `check`, and waits for that."""
    job = FileJob(storage, chats, asyncio.get_running_loop())
    async with file_lock(storage.state_dir / "locks" / f"files-{storage.user}"):
        running = job.loop.run_in_executor(PIPE_THREADS, job.perform, work)
        try:
            return await asyncio.shield(running)
        finally:
            job.stop.set()
            while not running.done():
                with contextlib.suppress(asyncio.CancelledError, JobStopped):
                    await asyncio.shield(running)

"""A job on disk, where every worker can read it and signal to it. All of it blocks.

The worker that runs a job locks its folder, and writes its record and its latest output there.
Others leave an empty file as a signal, or lock `taken` for as long as their reply lasts.
"""

from __future__ import annotations

import contextlib
import fcntl
import re
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from copilot_pipe.core.disk import (
    despite_full_disk,
    path_name,
    read_record,
    try_lock,
    write_cache,
    write_record,
)
from copilot_pipe.openwebui.later import ReplyPlace
from copilot_pipe.workspace.versions import JOB_MARK

JOB_ID = re.compile(rf"{JOB_MARK}[0-9a-f]{{6}}")
JOB_STOPPED = "is stopped"
SERVER_DIED = "was ended, because the server stopped"
# The model has "seen" its end, Stop has "paused" it, or Stop has made its end "quiet".
JobSignal = Literal["stop", "seen", "paused", "quiet"]


class JobRecord(BaseModel):
    command: str
    place: ReplyPlace
    owner: str  # The `path_name` of the user who has the chat's files.
    origin: str  # Its waking counts against the requests of the message with this digest.
    is_detached: bool
    wakes: bool
    started_at: float
    ending: str = ""  # It is set once the job's files have arrived.
    files: list[str] = []  # It has added or changed these.


class RequestCount(BaseModel):
    requests: int


def jobs_folder(state_dir: Path, user_id: str) -> Path:
    return state_dir / "jobs" / path_name(user_id)


@dataclass(frozen=True)
class JobFolder:
    path: Path

    @property
    def id(self) -> str:
        return self.path.name

    @classmethod
    def new(cls, parent: Path, record: JobRecord, resources: contextlib.ExitStack) -> JobFolder:
        (path := parent / f"{JOB_MARK}{secrets.token_hex(3)}").mkdir(parents=True)
        try_lock(resources, path)
        (job := cls(path)).write(record)
        (path / "open").touch()  # The mark goes when the user has been told of its end.
        return job

    def record(self) -> JobRecord | None:
        return read_record(self.path / "job.json", JobRecord)

    def write(self, record: JobRecord) -> None:
        with despite_full_disk():
            write_record(self.path / "job.json", record)

    def output(self) -> str:
        file = self.path / "output"
        return file.read_bytes().decode() if file.exists() else ""

    def write_output(self, text: str) -> None:
        write_cache(self.path / "output", text)

    def signal(self, signal: JobSignal) -> None:
        (self.path / signal).touch()

    def unsignal(self, signal: JobSignal) -> None:
        (self.path / signal).unlink(missing_ok=True)

    def has(self, signal: JobSignal) -> bool:
        return (self.path / signal).exists()

    def close(self) -> None:
        (self.path / "open").unlink(missing_ok=True)

    def take(self, resources: contextlib.ExitStack) -> None:
        file = resources.enter_context((self.path / "taken").open("ab"))
        fcntl.flock(file, fcntl.LOCK_SH)

    def is_taken(self) -> bool:
        with contextlib.ExitStack() as resources:
            return not try_lock(resources, self.path / "taken")

    def ending(self) -> str:
        """Say how it has ended, or give ""."""
        with contextlib.ExitStack() as resources:
            is_orphan, record = try_lock(resources, self.path, fcntl.LOCK_SH), self.record()
        return (record.ending if record else "") or SERVER_DIED * is_orphan


def find_job(parent: Path, job_id: str) -> tuple[JobFolder, JobRecord] | None:
    record = JobFolder(parent / job_id).record() if JOB_ID.fullmatch(job_id) else None
    return (JobFolder(parent / job_id), record) if record else None


def open_jobs(parent: Path, chat_id: str) -> list[tuple[JobFolder, JobRecord]]:
    """Give the chat's jobs that run, or whose end is still to be told."""
    found = filter(None, (find_job(parent, mark.parent.name) for mark in parent.glob("*/open")))
    return [(job, record) for job, record in found if record.place.chat_id == chat_id]


def requests_so_far(parent: Path, origin: str) -> int:
    return found.requests if (found := read_record(parent / origin, RequestCount)) else 0

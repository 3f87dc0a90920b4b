"""Telling the user of a job's end, which is free, or waking the model if it asked for that."""

from __future__ import annotations

import asyncio
import contextlib
import re
from dataclasses import dataclass
from functools import partial

from copilot_pipe.chat.chat_state import user_storage
from copilot_pipe.chat.worker import Worker
from copilot_pipe.config.settings import Settings
from copilot_pipe.core.chat_store import ChatStore
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.disk import file_lock, short_digest, try_lock
from copilot_pipe.core.errors import log
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import as_markdown, code_span, fenced
from copilot_pipe.core.text import Text
from copilot_pipe.features.jobs.records import (
    JOB_STOPPED,
    SERVER_DIED,
    JobFolder,
    JobRecord,
    requests_so_far,
)
from copilot_pipe.openwebui.later import HostLater
from copilot_pipe.openwebui.output_items import latest_lines
from copilot_pipe.openwebui.request import ChatRequest
from copilot_pipe.workspace.jobs import FileJob, run_job
from copilot_pipe.workspace.merging import deliver_job
from copilot_pipe.workspace.places import saved_store
from copilot_pipe.workspace.repository import VersionRepository
from copilot_pipe.workspace.versions import MOST_NAMED_FILES, Version, first_names, read_version

BUSY_POLL_SECONDS, LONGEST_BUSY_WAIT = 1, 3_600
LONGEST_SHOWN_COMMAND = 80


@dataclass(frozen=True, repr=False)
class EndedJob:
    folder: JobFolder
    record: JobRecord
    lock: contextlib.ExitStack


def short_command(command: str) -> str:
    line = " ".join(command.split())
    return code_span(line[:LONGEST_SHOWN_COMMAND] + "…" * (len(line) > LONGEST_SHOWN_COMMAND))


def ending_text(ending: str) -> Text:
    """An ending is worded for the model. The usual ones are put into the user's language."""
    if code := re.fullmatch(r"completed with exit code (-?\d+)", ending):
        return Text(Say.job_failed, code=code[1]) if int(code[1]) else Text(Say.job_finished)
    known = {"": Say.job_running, JOB_STOPPED: Say.job_stopped, SERVER_DIED: Say.job_lost}
    return Text(known.get(ending, Say.job_ended), detail=as_markdown(ending))


def written_files(store: ChatStore, job_id: str) -> list[str]:
    """One more than is named shows that there are others. It blocks."""
    changes = (read_version(store, job_id) or Version()).changes
    return [path for path in changes if changes[path] != "deleted"][: MOST_NAMED_FILES + 1]


def job_report(job: JobFolder, record: JobRecord, ending: str, language: str) -> tuple[str, str]:
    """Give one line for the user, and that line with its output and files. It blocks."""
    names = {"id": code_span(job.id), "command": short_command(record.command)}
    line = Text(Say.job_line, **names, state=ending_text(ending)).render(language)
    parts = [line, fenced(lines, "text")] if (lines := latest_lines(job.output())) else [line]
    if files := first_names(record.files, code_span):
        parts.append(Text(Say.job_files, names=files).render(language))
    return line, "\n\n".join(parts)


def may_wake(job: EndedJob, settings: Settings) -> bool:
    limit = settings.admin.MAX_REQUESTS_PER_TURN
    is_spent = 0 < limit <= requests_so_far(job.folder.path.parent, job.record.origin)
    is_wanted = job.record.wakes and not job.folder.has("quiet")
    return is_wanted and settings.admin.ENABLE_JOB_WAKING and not is_spent


async def tell_user(job: JobFolder, record: JobRecord, later: HostLater) -> None:
    ending = record.ending or SERVER_DIED
    line, report = await in_thread(job_report, job, record, ending, record.place.language)
    await later.tell(record.place, line.replace("`", ""), report)


async def announce_end(
    job: EndedJob, worker: Worker, request: ChatRequest, settings: Settings | None
) -> None:
    """It waits until nobody writes in the chat. Whoever stopped or read the job knows already."""
    folder, record, later = job.folder, job.record, worker.host.later
    is_news = record.is_detached and record.ending != JOB_STOPPED
    with job.lock:
        # Jobs of one chat take turns, so that each sees the reply that the other has started.
        async with file_lock(folder.path.parent / f"turn-{short_digest(record.place.chat_id)}"):
            for _ in range(LONGEST_BUSY_WAIT // BUSY_POLL_SECONDS * is_news):
                if not await later.is_busy(record.place):
                    break
                await asyncio.sleep(BUSY_POLL_SECONDS)
            await in_thread(folder.close)  # Not even a crash wakes the model twice.
            if not is_news or await in_thread(folder.has, "seen"):
                return
            if not (settings and await woken(job, worker, request, settings)):
                await tell_user(folder, record, later)


async def woken(job: EndedJob, worker: Worker, request: ChatRequest, settings: Settings) -> bool:
    if not await in_thread(may_wake, job, settings):
        return False
    # Nothing that the job wrote may pass for the user's words, so the model gets that apart.
    text = Text(Say.job_wakes, id=job.folder.id, state=ending_text(job.record.ending))
    try:
        return await worker.host.later.wake(
            request, text.render(job.record.place.language), job.folder.id
        )
    except Exception as error:  # The host refuses, as when the user has lost the model.
        log.warning("A job could not wake its chat: %r", error)
        return False


async def recover_jobs(worker: Worker, settings: Settings) -> None:
    """Save the files of jobs whose worker has died, and tell their users. Nothing is spent."""

    def save_files(job: FileJob, record: JobRecord, job_id: str) -> None:
        if (store := saved_store(job.storage, record.place.chat_id)).folder.exists():
            VersionRepository(job, store).settle()
            deliver_job(job, store, job_id)
            record.files = written_files(store, job_id)

    for mark in await in_thread(lambda: list((settings.state_dir / "jobs").glob("*/*/open"))):
        job = JobFolder(mark.parent)
        with contextlib.ExitStack() as resources:
            is_orphan = await in_thread(lambda: try_lock(resources, job.path) and mark.exists())  # noqa: B023
            if not (is_orphan and (record := await in_thread(job.record))):
                continue
            if await worker.host.later.is_busy(record.place):
                continue
            storage = user_storage(settings, record.owner)
            await run_job(storage, worker.chats, partial(save_files, record=record, job_id=job.id))
            await in_thread(job.close)
            if record.is_detached and record.ending != JOB_STOPPED:
                await tell_user(job, record, worker.host.later)

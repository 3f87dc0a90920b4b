"""`/jobs`: a user's jobs with their latest output, and stopping one. It asks no model."""

from __future__ import annotations

import asyncio
import time
from pathlib import Path
from urllib.parse import quote

from copilot_pipe.chat.command import Command, Invocation
from copilot_pipe.config.parsing import unquoted
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.errors import RequestError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.text import Text
from copilot_pipe.features.jobs.endings import job_report
from copilot_pipe.features.jobs.records import JobFolder, JobRecord, find_job, jobs_folder
from copilot_pipe.workspace.versions import JOB_MARK

MOST_LISTED_JOBS, STOPPING_SECONDS = 10, 10
POLL_SECONDS_FOR_JOBS = 0.2


async def wait_for_end(job: JobFolder, seconds: float) -> str:
    deadline = time.monotonic() + seconds
    while not (ending := await in_thread(job.ending)) and time.monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(POLL_SECONDS_FOR_JOBS)
    return ending


async def stop_job(job: JobFolder) -> str:
    await in_thread(job.signal, "stop")
    return await wait_for_end(job, STOPPING_SECONDS)


def listed_jobs(parent: Path) -> list[tuple[JobFolder, JobRecord, str]]:
    """The running ones come first, and then the newest. It blocks."""
    found = filter(None, (find_job(parent, path.name) for path in parent.glob(f"{JOB_MARK}*")))
    jobs = [(job, record, job.ending()) for job, record in found if record.is_detached]
    return sorted(jobs, key=lambda one: (bool(one[2]), -one[1].started_at))


async def jobs_command(invocation: Invocation) -> None:
    context = invocation.context
    reply, request = context.reply, context.request
    jobs = await in_thread(listed_jobs, jobs_folder(context.settings.state_dir, request.user_id))
    if invocation.argument:
        name = unquoted(invocation.argument[len("stop") :]).lower()
        running = [j for j in jobs if not j[2]]
        is_all = name == "all" or (not name and len(running) == 1)
        chosen = running if is_all else [j for j in jobs if j[0].id in (name, JOB_MARK + name)]
        if not chosen:
            raise RequestError(Say.which_job)
        endings = await asyncio.gather(*(stop_job(job) for job, *_ in chosen))
        jobs = [
            (job, record, ending) for (job, record, _), ending in zip(chosen, endings, strict=True)
        ]
    running_count = sum(not ending for *_, ending in jobs)
    for job, record, ending in jobs[: max(MOST_LISTED_JOBS, running_count)]:
        line, report = await in_thread(job_report, job, record, ending, request.language)
        minutes, chat = int(time.time() - record.started_at) // 60, quote(record.place.chat_id)
        key = Say.job_here if record.place.chat_id == request.chat_id else Say.job_elsewhere
        origin = reply.render(Text(key, minutes=minutes or "<1", url=f"/c/{chat}"))
        reply.text(f"{line}  \n{origin}{report.removeprefix(line)}\n\n")
    if running_count or not jobs:
        reply.say(Text(Say.jobs_advice if jobs else Say.no_jobs))


JOB_COMMANDS = {"jobs": Command(r"(stop(\s+\S+)?)?", jobs_command)}

"""Keeping a reply's shell and folder for as long as any of its jobs runs.

After Stop, all running commands become jobs and are paused. A reply that follows at once takes
them over, on whichever worker it runs. Otherwise they are ended.
"""

from __future__ import annotations

import asyncio
import contextlib
import time
from dataclasses import dataclass, replace

from copilot_pipe.chat.worker import Worker
from copilot_pipe.config.settings import Settings
from copilot_pipe.core.concurrency import finish_despite_stop, in_thread
from copilot_pipe.core.disk import despite_full_disk, short_digest
from copilot_pipe.core.errors import PipeError, RightEndedError, log
from copilot_pipe.core.json_values import well_formed
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.usage import Usage
from copilot_pipe.features.jobs.endings import EndedJob, announce_end, written_files
from copilot_pipe.features.jobs.records import SERVER_DIED, JobFolder, JobRecord, jobs_folder
from copilot_pipe.features.sandbox.reply_shell import ReplyShell
from copilot_pipe.openwebui.context import RequestContext
from copilot_pipe.openwebui.later import place_of_reply
from copilot_pipe.openwebui.reply import Reply
from copilot_pipe.workspace.branch import BranchWorkspace
from copilot_pipe.workspace.held_folder import HeldFolder

JOB_TICK_SECONDS, STEERING_TICK_SECONDS = 1.0, 0.1
STEERING_SECONDS = 2  # The page's "Send now" sends its message within this time after Stop.
ARRIVAL_SECONDS = 60  # The host may take this long to pass that message on.
CHAT_CHECK_SECONDS = 5
NOT_SAVED = "was ended, because the files of its reply could not be saved"


@dataclass(repr=False, eq=False)
class LiveJob:
    folder: JobFolder
    record: JobRecord
    shell_id: str
    lock: contextlib.ExitStack
    needs_reply: bool = False  # It runs only while a reply has taken it over.
    paused_at: float = 0
    written: str = ""


class JobKeeper:
    def __init__(
        self, given: RequestContext, worker: Worker, shell: ReplyShell, workspace: BranchWorkspace
    ) -> None:
        self._worker, self._shell, self._workspace = worker, shell, workspace
        # A job uses no token, and shows nothing through its reply.
        settings = replace(given.settings, sign_in=None)
        self._given = replace(given, settings=settings, reply=Reply(given.request), usage=Usage())
        self._place, self._jobs = place_of_reply(given.request), list[LiveJob]()
        self._folder: HeldFolder | None = None
        self._is_handing_over = self._is_released = False
        self._changing, self._has_news = asyncio.Lock(), asyncio.Event()
        self._keeping: asyncio.Task[None] | None = None
        self._ended: list[LiveJob] = []
        self._loss = ""  # The jobs had to end for this reason.
        self.origin = short_digest(self._place.message_id)

    @property
    def job_ids(self) -> list[str]:
        return [job.folder.id for job in self._jobs]

    @property
    def is_used(self) -> bool:
        return self._keeping is not None

    async def add(
        self, shell_id: str, command: str, *, is_detached: bool, wakes: bool = False
    ) -> str:
        record = JobRecord(
            command=well_formed(command),
            place=self._place,
            owner=self._workspace.storage.user,
            origin=self.origin,
            is_detached=is_detached,
            wakes=wakes,
            started_at=time.time(),
        )
        parent = jobs_folder(self._given.settings.state_dir, self._place.user_id)
        lock = contextlib.ExitStack()
        self._jobs.append(
            LiveJob(await in_thread(JobFolder.new, parent, record, lock), record, shell_id, lock)
        )
        if not self._keeping or self._keeping.done():
            self._keeping = self._worker.long_work.add(self._keep())
        return self._jobs[-1].folder.id

    async def end_reply(self, *, is_stopped: bool) -> list[str]:
        """Give the commands that were ended with it. Those that go on are paused for its save."""
        async with self._changing:
            own = {job.shell_id for job in self._jobs}
            others = {key: one.line for key, one in self._shell.running.items() if key not in own}
            may_steer = is_stopped and self._given.request.is_displayed
            if may_steer:
                await self._shell.set_paused(True, self._shell.running)
            for shell_id, line in others.items():
                await (
                    self.add(shell_id, line, is_detached=False)
                    if may_steer
                    else self._shell.stop(shell_id)
                )
            if not self._jobs:
                self._is_released = True
                await self._shell.aclose()
            else:
                await self._shell.set_paused(True, self._shell.running)
                self._workspace.holder, self._is_handing_over = self, True
            for job in self._ended if is_stopped else ():
                job.record.wakes = False
            for job in self._jobs if is_stopped else ():
                job.needs_reply, job.paused_at = True, time.monotonic()
                await in_thread(job.folder.signal, "paused")
        self._has_news.set()
        return [] if may_steer else list(others.values())

    async def take(self, folder: HeldFolder | None) -> None:
        async with self._changing:
            self._folder, self._is_handing_over, self._is_released = folder, False, True
            if folder and not self._loss:
                await self._shell.set_paused(
                    False, (j.shell_id for j in self._jobs if not j.paused_at)
                )
            else:
                await self._end(self._jobs[:], self._loss or NOT_SAVED)
                self._announce(None)
        self._has_news.set()

    async def _keep(self) -> None:
        ending, self._loss = SERVER_DIED, ""
        try:
            async with self._worker.serving(self._given):
                (running := self._worker.running(self._given)).is_job = True
                checked_at = time.monotonic()
                while self._jobs or not self._is_released:
                    await finish_despite_stop(self._tick())
                    self._announce(running.meter.settings)
                    if time.monotonic() - checked_at > CHAT_CHECK_SECONDS:
                        checked_at = time.monotonic()
                        await self._require_chat()
                    await self._wait()
        except PipeError as loss:
            ending = f"was ended ({loss})"
        finally:
            await finish_despite_stop(self._end_all(ending))
        self._announce(None)

    async def _wait(self) -> None:
        is_steered = any(job.needs_reply for job in self._jobs)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(STEERING_TICK_SECONDS if is_steered else JOB_TICK_SECONDS):
                await self._has_news.wait()
        self._has_news.clear()

    async def _require_chat(self) -> None:
        try:
            is_gone = self._given.request.is_saved and await self._worker.chats.is_deleted(
                self._place.chat_id
            )
        except Exception as error:  # A database that is busy must not cost anyone their job.
            return log.warning("A job's chat could not be looked up: %r", error)
        if is_gone:
            raise RightEndedError(Say.chat_deleted)

    async def _tick(self) -> None:
        async with self._changing:
            if self._is_handing_over:
                return
            for job in self._jobs:
                output = self._shell.latest_output(job.shell_id)()
                if await in_thread(self._exchange, job, output) or not await self._steer(job):
                    await self._shell.stop(job.shell_id)
            await self._end([job for job in self._jobs if self._shell.ending(job.shell_id)])

    @staticmethod
    def _exchange(job: LiveJob, output: str) -> bool:
        """Write its output, and tell whether it is to stop. It blocks."""
        if output != job.written:
            job.folder.write_output(output)
            job.written = output
        return job.folder.has("stop")

    async def _steer(self, job: LiveJob) -> bool:
        """Let it run while a reply has taken it over. Tell whether it may stay."""
        if not job.needs_reply:
            return True
        is_taken = await in_thread(job.folder.is_taken)
        if is_taken == bool(job.paused_at):
            job.paused_at = 0 if is_taken else time.monotonic()
            await self._shell.set_paused(not is_taken, [job.shell_id])
            await in_thread(job.folder.unsignal if is_taken else job.folder.signal, "paused")
        job.needs_reply = not (is_taken and job.record.is_detached)
        if is_taken or (waited := time.monotonic() - job.paused_at) < STEERING_SECONDS:
            return True
        return waited < ARRIVAL_SECONDS and await self._worker.host.later.is_busy(self._place)

    async def _end_all(self, ending: str) -> None:
        async with self._changing:
            self._loss = ending
            if not self._is_handing_over:  # Else `take` ends them, once the files are saved.
                await self._end(self._jobs[:], ending)

    async def _end(self, jobs: list[LiveJob], ending: str = "") -> None:
        """Their files arrive before their end shows, so that whoever reads the end finds them."""
        if not jobs:
            return
        for job in jobs:
            job.record.ending = self._shell.ending(job.shell_id) or ending
            await self._shell.stop(job.shell_id)
            self._jobs.remove(job)
        try:
            if self._is_released:
                await self._hand_in([job.folder.id for job in jobs])
                for job in jobs:
                    store = self._workspace.store
                    job.record.files = await in_thread(written_files, store, job.folder.id)
        finally:
            for job in jobs:
                await in_thread(self._exchange, job, self._shell.latest_output(job.shell_id)())
                await in_thread(job.folder.write, job.record)
            self._ended += jobs

    async def _hand_in(self, ended: list[str]) -> None:
        running = [job.shell_id for job in self._jobs if not job.paused_at]
        await (self._shell.set_paused(True, running) if self._jobs else self._shell.aclose())
        try:
            if folder := self._folder:
                with despite_full_disk():
                    await self._workspace.run(
                        lambda kept: folder.hand_in(kept, ended, self.job_ids)
                    )
        finally:
            await self._shell.set_paused(False, running)
            if self._folder and not self._jobs:
                self._folder.resources.close()

    def _announce(self, settings: Settings | None) -> None:
        """Without settings, a right has ended, and nothing may be spent."""
        if self._is_released or not settings:
            for job in self._ended:
                ended = EndedJob(job.folder, job.record, job.lock)
                self._worker.long_work.add(
                    announce_end(ended, self._worker, self._given.request, settings)
                )
            self._ended.clear()

"""What jobs add to the shell's tools, and what the model is told of them."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from pydantic import Field

from copilot_pipe.agent.context import ToolContext
from copilot_pipe.agent.live_output import LIVE_SECONDS, showing_output
from copilot_pipe.agent.tool import AgentTool, checked_arguments, plain_schema
from copilot_pipe.agent.toolset import Contribution
from copilot_pipe.chat.open_chat import OpenChat
from copilot_pipe.chat.worker import Worker
from copilot_pipe.core.concurrency import finish_despite_stop, in_thread
from copilot_pipe.core.disk import despite_full_disk, write_record
from copilot_pipe.core.errors import RightEndedError, ToolError
from copilot_pipe.core.json_values import Json
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import shorten
from copilot_pipe.core.messages import Message, ToolOutput, last_question
from copilot_pipe.core.text import Text
from copilot_pipe.features.jobs.command import stop_job, wait_for_end
from copilot_pipe.features.jobs.endings import short_command
from copilot_pipe.features.jobs.keeper import JobKeeper
from copilot_pipe.features.jobs.records import (
    JOB_ID,
    JobFolder,
    JobRecord,
    RequestCount,
    find_job,
    jobs_folder,
    open_jobs,
    requests_so_far,
)
from copilot_pipe.features.sandbox.bash_tools import LONGEST_READ, Bash, ReadBash, StopBash
from copilot_pipe.features.sandbox.command import LATEST_OUTPUT_BYTES
from copilot_pipe.features.sandbox.reply_shell import ReplyShell
from copilot_pipe.openwebui.context import RequestContext
from copilot_pipe.workspace.versions import first_names

QUICK_END_SECONDS = 0.5  # A command that ends this soon needs no job.
LONGEST_TOLD_OUTPUT = 4_000
JOB_STARTED = (
    "is a job now, and goes on after your reply. The user is told when it ends{}. Until then it "
    "keeps this folder, and its files then arrive in the chat"
)
WORKS_IN_COPY = (
    "\n[{} still has this chat's folder. You work in a copy, without its newer files, localhost, "
    "virtual environments or what pip installed. Its files arrive when it ends; read_bash waits.]"
)
FILES_ARRIVED = "\n[The files of an ended job have arrived. Conflicting ones are under job-*/.]"
FILES_WAIT = "\n[Its files arrive once your own commands have ended.]"


class DetachableBash(Bash):
    detach: bool = Field(False, description="Go on as a job after your reply")
    wake: bool = Field(False, description="With detach: be called again when it ends")


def job_result(job: JobFolder, ending: str, most: int) -> str:
    """It blocks."""
    if ending:
        job.signal("seen")
    state = ending or "is still running. Use read_bash for more, or stop_bash"
    return f"{job.output()[-most:]}\n<shellId: {job.id} {state}>".lstrip("\n")


class ReplyJobs:
    def __init__(
        self, context: ToolContext, given: RequestContext, worker: Worker, shell: ReplyShell
    ) -> None:
        self._context, self._shell, self._meter = context, shell, worker.running(given).meter
        self._keeper = JobKeeper(given, worker, shell, context.workspace)
        self._parent = jobs_folder(context.settings.state_dir, context.request.user_id)
        self._taken, self._locks = list[tuple[JobFolder, JobRecord]](), contextlib.ExitStack()
        self._note, self._has_warned = "", False

    async def begin(self, messages: list[Message]) -> None:
        """The notes follow the user's message, so that the start of the prompt stays as it is."""
        request, workspace = self._context.request, self._context.workspace
        notes, unwanted = await in_thread(self._take_over)
        notes += await in_thread(list, self._woken()) if request.waking_job else []
        if unwanted:
            await asyncio.gather(*map(stop_job, unwanted))
            await workspace.receive_jobs()
        if notes:
            question = messages[place := last_question(messages)]
            messages[place] = replace(question, text="\n\n".join([question.text, *notes]))
        if names := first_names([p for p in workspace.version.changes if JOB_ID.match(p)]):
            self._note = f"\n[A job and you changed the same files. The job's are: {names}]"
            if await in_thread(workspace.store.first_time, names):
                self._context.reply.notice(Text(Say.job_conflicts, names=names))

    def _woken(self) -> Iterator[str]:
        if found := find_job(self._parent, self._context.request.waking_job):
            job, record = found
            if not self._context.settings.admin.ENABLE_JOB_WAKING:
                raise RightEndedError(Say.right_narrowed, valves="ENABLE_JOB_WAKING")
            self._keeper.origin = record.origin
            self._meter.admitted += requests_so_far(self._parent, record.origin)
            result = job_result(job, record.ending, LONGEST_TOLD_OUTPUT)
            yield f"[The user has not written. The job's latest output:\n{result}]"

    def _take_over(self) -> tuple[list[str], list[JobFolder]]:
        """Give notes on the commands that this message corrects, and those that it has left."""
        request, notes, unwanted = self._context.request, [], []
        corrects = not (request.waking_job or request.is_continuation)
        for job, record in open_jobs(self._parent, request.chat_id):
            if job.ending() or (record.is_detached and not job.has("paused")) or job.is_taken():
                continue
            if not (corrects and job.id in self._context.workspace.version.awaits):
                unwanted.append(job)
                continue
            job.take(self._locks)
            self._taken.append((job, record))
            notes.append(
                f"[This message corrects your interrupted reply, whose command goes on"
                f"{'' if record.is_detached else ' until your reply ends'}. Do not run it again:\n"
                f"{shorten(record.command, 500)}\n"
                f"It has printed:\n{job_result(job, '', LONGEST_TOLD_OUTPUT)}]"
            )
        return notes, unwanted

    def _quieten_ended(self) -> None:
        """A waking that waits for this reply would start as soon as the user has stopped it."""
        for job, _ in open_jobs(self._parent, self._context.request.chat_id):
            if job.ending():
                job.signal("quiet")

    def tools(self, plain: Sequence[AgentTool]) -> list[AgentTool]:
        """A job's id goes where a command's does."""
        tools, request = {tool.spec.name: tool for tool in plain}, self._context.request
        for name, run in (
            ("bash", self._bash),
            ("read_bash", self._read),
            ("stop_bash", self._stop),
        ):
            tools[name] = replace(tools[name], run=partial(run, tools[name]))
        if self._context.settings.admin.ENABLE_JOBS and request.is_saved and request.is_displayed:
            spec = replace(tools["bash"].spec, parameters=plain_schema(DetachableBash))
            tools["bash"] = replace(tools["bash"], spec=spec)
        return list(tools.values())

    async def _bash(self, plain: AgentTool, arguments: Json) -> ToolOutput:
        context, given = self._context, checked_arguments(DetachableBash, arguments)
        if not given.detach:
            return await plain.run(arguments)
        if not context.settings.admin.ENABLE_JOBS:
            raise ToolError("Jobs are turned off (ENABLE_JOBS). Run it without detach, and wait.")
        if not (context.request.is_saved and context.request.is_displayed):
            raise ToolError("Only a saved chat can have jobs. Run it without detach, and wait.")
        async with context.workspace.exclusive() as workspace:
            shell_id = await self._shell.start(workspace, given.command)
            await self._shell.read(shell_id, QUICK_END_SECONDS)
            if self._shell.ending(shell_id):
                return await self._shell.read(shell_id, 0)
            wakes = given.wake and context.settings.admin.ENABLE_JOB_WAKING
            adding = self._keeper.add(shell_id, given.command, is_detached=True, wakes=wakes)
            job_id = await finish_despite_stop(adding)
        state = JOB_STARTED.format(", and you are called" if wakes else ", but you are not called")
        printed = self._shell.latest_output(shell_id)()
        return ToolOutput(f"{printed}\n<shellId: {job_id} {state}>".lstrip("\n"))

    async def _find(self, shell_id: str) -> JobFolder | None:
        found = await in_thread(find_job, self._parent, shell_id.strip())
        return found[0] if found else None

    async def _read(self, plain: AgentTool, arguments: Json) -> ToolOutput:
        if not (job := await self._find((given := checked_arguments(ReadBash, arguments)).shellId)):
            return await plain.run(arguments)
        latest = [""]

        async def wait() -> str:
            deadline = time.monotonic() + min(given.delay, LONGEST_READ)
            while True:
                ending = await wait_for_end(job, min(LIVE_SECONDS, deadline - time.monotonic()))
                latest[0] = await in_thread(job.output)
                if ending or time.monotonic() >= deadline:
                    return ending

        with showing_output(self._context.reply, lambda: latest[0]):
            return await self._result(job, await wait())

    async def _stop(self, plain: AgentTool, arguments: Json) -> ToolOutput:
        if not (job := await self._find(checked_arguments(StopBash, arguments).shellId)):
            return await plain.run(arguments)
        return await self._result(job, await stop_job(job))

    async def _result(self, job: JobFolder, ending: str) -> ToolOutput:
        text = await in_thread(job_result, job, ending, LATEST_OUTPUT_BYTES)
        await self.fetch("")
        is_pending = ending and job.id in self._context.workspace.version.awaits
        note, self._note = self._note + FILES_WAIT * bool(is_pending), ""
        return ToolOutput(text + note, is_waiting=not ending)

    async def fetch(self, mention: str) -> None:
        if not self._shell.is_running and await self._context.workspace.receive_jobs():
            self._note = FILES_ARRIVED

    async def notes(self) -> str:
        note, self._note, awaits = self._note, "", self._context.workspace.version.awaits
        if awaits and not self._has_warned:
            self._has_warned, note = True, note + WORKS_IN_COPY.format(awaits[0])
        return note

    async def aclose(self) -> None:
        reply = self._context.reply
        if reply.is_over:
            await in_thread(self._quieten_ended)
        with self._locks:
            ended = await self._keeper.end_reply(is_stopped=reply.is_over)
            for job, record in () if reply.is_over else self._taken:
                ending = await in_thread(job.ending)
                if not (record.is_detached or ending):
                    ended.append(record.command)
                    await stop_job(job)
        if ended and not reply.is_over:
            reply.notice(Text(Say.commands_ended, commands=", ".join(map(short_command, ended))))
        if self._keeper.is_used or self._context.request.waking_job:
            count = RequestCount(requests=self._meter.admitted)
            with despite_full_disk():
                await in_thread(write_record, self._parent / self._keeper.origin, count)


async def with_jobs_feature(
    shell_part: Contribution,
    chat: OpenChat,
    context: ToolContext,
    worker: Worker,
    shell: ReplyShell,
) -> Contribution:
    if not shell_part.tools:
        return shell_part
    await (jobs := ReplyJobs(context, chat.context, worker, shell)).begin(chat.messages)
    return replace(
        shell_part, tools=jobs.tools(shell_part.tools), clean_up=jobs.aclose, file_hook=jobs
    )

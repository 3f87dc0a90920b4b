"""One reply's shell: starting, reading and stopping its commands."""

from __future__ import annotations

import asyncio
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

from copilot_pipe.config.environment import agent_environment
from copilot_pipe.config.settings import Settings
from copilot_pipe.core.concurrency import SharedTask, cancel_all, finish_despite_stop, in_thread
from copilot_pipe.core.disk import new_scratch_folder, remove_folder, try_lock
from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.json_values import well_formed
from copilot_pipe.core.messages import ToolOutput
from copilot_pipe.features.sandbox.command import ShellCommand
from copilot_pipe.features.sandbox.environment import (
    NOBODYS_ADDRESS,
    shell_environment,
)
from copilot_pipe.features.sandbox.home import furnish_home
from copilot_pipe.features.sandbox.launcher import Confinement, SandboxFolders
from copilot_pipe.features.sandbox.network.switch import ClosedProxy
from copilot_pipe.features.sandbox.processes import COMMAND_MARK, end_marked
from copilot_pipe.openwebui.request import ChatRequest
from copilot_pipe.workspace.quota import UserStorage

MAX_COMMANDS_PER_USER = 4  # The limit holds on each worker.
MAX_COMMANDS = 32
LONGEST_COMMAND_LINE = 120_000  # The kernel allows an argument 128 KiB.


class ReplyShell:
    def __init__(
        self,
        confine: Callable[[SandboxFolders], Confinement],
        settings: Settings,
        request: ChatRequest,
        storage: UserStorage,
        packages: Path | None = None,
        running: Counter[str] | None = None,
        proxy: ClosedProxy | None = None,
    ) -> None:
        self._running = Counter[str]() if running is None else running  # The key is a user's id.
        self._confine, self._settings, self._storage = confine, settings, storage
        self._request, self._packages = request, packages
        self._proxy, self._localhost = proxy, SharedTask[None]()  # Without a proxy there is none.
        self._confinement: Confinement | None = None
        self._commands: dict[str, tuple[ShellCommand, asyncio.Task[None]]] = {}
        self.touched: set[str] = set()
        self._mark = uuid.uuid4().hex
        self.find_author: Callable[[], Awaitable[str]] | None = None  # Commits get this address.
        self._author = NOBODYS_ADDRESS
        self.prepare: Callable[[], Awaitable[str]] | None = (
            None  # It runs before the first command.
        )
        self._note = ""

    @property
    def is_running(self) -> bool:
        return bool(self.running)

    @property
    def running(self) -> dict[str, ShellCommand]:
        return {key: one for key, (one, watching) in self._commands.items() if not watching.done()}

    async def set_paused(self, is_paused: bool, shell_ids: Iterable[str]) -> None:
        for shell_id in shell_ids:
            await in_thread(self._find(shell_id)[0].set_paused, is_paused)
        if is_paused and self._confinement:  # This notes which files the commands have changed.
            await in_thread(self._confinement.take_in_new_files)

    def ending(self, shell_id: str) -> str:
        """Say how the command has ended, or give ""."""
        command, watching = self._find(shell_id)
        if not watching.done():
            return ""
        ended = (
            "is stopped"
            if watching.cancelled()
            else f"completed with exit code {command.exit_code}"
        )
        return command.verdict or ended

    async def start(self, workspace: Path, command: str) -> str:
        """Give the command's id."""
        user = self._request.user_id
        if len(command.encode(errors="replace")) > LONGEST_COMMAND_LINE:
            raise ToolError(
                f"A command can have {LONGEST_COMMAND_LINE:,} bytes. Put it into a file."
            )
        if self.prepare:
            self._note, self.prepare = await self.prepare(), None
        if self.find_author and "git" in command:
            self._author, self.find_author = await self.find_author(), None
        if self._running[user] >= MAX_COMMANDS_PER_USER or self._running.total() >= MAX_COMMANDS:
            raise ToolError(
                f"The limit of commands running at once is reached ({MAX_COMMANDS_PER_USER} for a "
                f"user, {MAX_COMMANDS} in all), jobs included. Wait for one, or stop one."
            )

        async def launch() -> str:
            self._running[user] += 1
            try:
                running = await in_thread(self._spawn, workspace, well_formed(command))
            except BaseException:
                self._running[user] -= 1
                raise
            if (proxy := self._proxy) and (confinement := self._confinement):
                self._localhost.start(lambda: confinement.serve_localhost(proxy))
            watching = asyncio.create_task(running.watch())
            watching.add_done_callback(lambda _: self._running.subtract([user]))
            self._commands[shell_id := str(len(self._commands))] = running, watching
            await asyncio.sleep(0)  # A task that is cancelled before it starts skips its `finally`.
            return shell_id

        return await finish_despite_stop(launch())

    async def read(self, shell_id: str, seconds: float) -> ToolOutput:
        """Give a command's output, once it has ended or `seconds` have passed."""
        command, watching = self._find(shell_id)
        await asyncio.wait([watching], timeout=max(seconds, 0))
        if not watching.done():
            state = "is still running. Use read_bash for more, or stop_bash"
        elif not watching.cancelled() and (error := watching.exception()):
            raise error
        else:
            state = self.ending(shell_id)
        failed = watching.done() and bool(command.exit_code or command.verdict)
        text = f"{command.output}\n<shellId: {shell_id} {state}>{self._note}".lstrip("\n")
        self._note = ""
        return ToolOutput(text, failed=failed, is_waiting=not watching.done())

    def latest_output(self, shell_id: str) -> Callable[[], str]:
        return self._find(shell_id)[0].latest_output

    async def stop(self, shell_id: str) -> ToolOutput:
        await cancel_all([self._find(shell_id)[1]])
        return ToolOutput(f"<shellId: {shell_id} is stopped>")

    async def aclose(self) -> None:
        await cancel_all(watching for _, watching in self._commands.values())
        await self._localhost.cancel()
        if self._proxy:
            await self._proxy.aclose()
        if self._confinement:
            await in_thread(self._confinement.resources.close)

    def _find(self, shell_id: str) -> tuple[ShellCommand, asyncio.Task[None]]:
        if shell_id not in self._commands:
            raise ToolError(
                f"There is no command {shell_id}. Commands end with the reply that started them."
            )
        return self._commands[shell_id]

    def temporary_folder(self, workspace: Path) -> Path:
        """Give the commands' $TMPDIR, and set up the sandbox if no command has yet. It blocks."""
        return self._opened(workspace).folders.scratch

    def _opened(self, workspace: Path) -> Confinement:
        if self._confinement:
            return self._confinement
        scratch = new_scratch_folder(self._settings.state_dir)
        confinement = self._confine(
            SandboxFolders(
                workspace,
                scratch,
                self._packages,
                touched=self.touched,
                has_localhost=bool(self._proxy),
            )
        )
        with confinement.resources as resources:
            resources.callback(remove_folder, scratch)
            try_lock(resources, scratch)  # The lock holds off the sweep.
            if self._packages:
                self._packages.mkdir(parents=True, exist_ok=True)
            furnish_home(workspace, self._packages)
            confinement.open()
            resources.callback(end_marked, self._mark)
            self._confinement, confinement.resources = confinement, resources.pop_all()
        return confinement

    def _spawn(self, workspace: Path, command: str) -> ShellCommand:
        confinement = self._opened(workspace)
        base = agent_environment(self._settings) | {COMMAND_MARK: self._mark}
        env = shell_environment(base, confinement, self._request, self._author, self._proxy)
        return ShellCommand(command, env, confinement, self._settings, self._storage)

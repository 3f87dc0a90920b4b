"""Sessions: a cache of visible chats. One that differs in anything is dropped and seeded anew."""

from __future__ import annotations

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from .errors import PipeError, log
from .history import Message
from .request import Json
from .runtime import ANSWER_SECONDS, Runtime, end_commands
from .session_config import BUILTIN_AGENTS, HELPER_AGENT, SessionConfig
from .session_log import session_log
from .store import remove_folder

if TYPE_CHECKING:
    from copilot import CopilotSession

MAX_SESSIONS = 32  # beyond this, idle ones make way; a turn is never refused
SESSION_IDLE_SECONDS = 600


class ToolHandlers(Protocol):
    async def run(self, invocation: Any) -> Any: ...
    async def vet(self, call: Any) -> Any: ...
    async def permit(self, request: Any) -> Any: ...
    async def ask(self, question: Any) -> Any: ...


class Session:
    handle: CopilotSession
    config: SessionConfig
    handlers: ToolHandlers  # those of the current turn: the host's tools belong to one request

    def __init__(self, runtime: Runtime) -> None:
        self.id = str(uuid.uuid4())
        self.runtime = runtime
        self.folder = runtime.folder / "session-state" / self.id
        self.holds: tuple[str, str] = ("", "")  # digests of its messages and of its summary
        self.used_at = time.monotonic()
        self.used_shell = False
        self._is_open = False

    async def seed(self, config: SessionConfig, messages: list[Message]) -> None:
        await asyncio.to_thread(self._write, config, messages)
        if messages:
            await self.resume(config)
        else:  # quicker than resuming an empty log
            await self._open(self.runtime.client.create_session, config)

    def _write(self, config: SessionConfig, messages: list[Message]) -> None:
        (self.folder / "files").mkdir(parents=True)  # the one folder of ours that a sandbox sees
        (self.folder / "files" / "setup.sh").write_text(config.equipment.shell_setup)
        if messages:
            (self.folder / "events.jsonl").write_text(session_log(self.id, messages))

    async def resume(self, config: SessionConfig) -> None:
        resume = self.runtime.client.resume_session
        await self._open(partial(resume, allow_transcript_recovery=False), config)

    async def _open(
        self, opener: Callable[..., Awaitable[CopilotSession]], config: SessionConfig
    ) -> None:
        from copilot import Tool
        from copilot.generated.rpc import SandboxConfig, SessionUpdateOptionsParams

        self.config, equipment = config, config.equipment
        workspace = str(equipment.workspace or self.folder / "files")
        vetting = {"on_pre_tool_use": lambda call, _: self.handlers.vet(call)}
        self.handle = await opener(
            session_id=self.id,
            **config.options,
            system_message={"mode": "replace", "content": config.system_prompt},
            streaming=True,
            include_sub_agent_streaming_events=False,
            working_directory=workspace,
            large_output={"output_directory": workspace},
            disabled_mcp_servers=["github-mcp-server"],
            excluded_builtin_agents=BUILTIN_AGENTS,
            custom_agents=[HELPER_AGENT] if "task" in equipment.builtin_tools else [],
            available_tools=["custom:*", *(f"builtin:{name}" for name in equipment.builtin_tools)],
            sandbox_config=equipment.sandbox and SandboxConfig.from_dict(equipment.sandbox),
            hooks=vetting if equipment.needs_vetting else None,
            on_permission_request=lambda request, _: self.handlers.permit(request),
            on_user_input_request=lambda question, _: self.handlers.ask(question),
        )
        self._is_open = True
        if equipment.shell_setup:
            scripts = [{"path": str(self.folder / "files" / "setup.sh"), "shell": "bash"}]
            update = SessionUpdateOptionsParams.from_dict({"shell": {"initScripts": scripts}})
            await self.handle.rpc.options.update(update)
        if equipment.tools:  # last, because each step above would process them all again
            ours: Json = {
                "overrides_built_in_tool": True,
                "skip_permission": True,
                "defer": "never",
            }
            ours["handler"] = lambda invocation: self.handlers.run(invocation)
            await self.handle.set_tools([Tool(**vars(spec), **ours) for spec in equipment.tools])

    async def running_tasks(self) -> list[str]:
        tasks = (await self.handle.rpc.tasks.list()).to_dict()["tasks"]
        return [task["id"] for task in tasks if task["status"] == "running"]

    async def close(self) -> None:
        from copilot.generated.rpc import TasksCancelRequest

        try:
            if self._is_open and self.runtime.is_running:
                async with asyncio.timeout(ANSWER_SECONDS):
                    await self.handle.abort()
                    for task in await self.running_tasks():
                        await self.handle.rpc.tasks.cancel(TasksCancelRequest(id=task))
                    await self.handle.disconnect()
                    await self.runtime.client.delete_session(self.id)
        except Exception as error:
            log.warning("A Copilot session did not close cleanly: %r", error)
        await asyncio.to_thread(self._clean_up)

    def _clean_up(self) -> None:
        if self.used_shell:
            end_commands("COPILOT_AGENT_SESSION_ID", self.id)
        remove_folder(self.folder)
        (self.folder.parent / ".session-operation-locks" / f"{self.id}.lock").unlink(
            missing_ok=True
        )


class SessionPool:
    """A turn takes its session out of the pool, so two turns never share one."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.leases = 0
        self.used_at = time.monotonic()
        self.sandbox_probe: asyncio.Task[Any] | None = None
        self._idle: dict[object, Session] = {}
        self._closing: set[asyncio.Task[None]] = set()

    async def seed(self, config: SessionConfig, messages: list[Message]) -> Session:
        if self.leases > 1:  # otherwise the keeper does it, when nobody is waiting
            self.release_idle()
        session = Session(self.runtime)
        await self._prepare(session, session.seed(config, messages))
        return session

    async def take(
        self, key: object, holds: tuple[str, str], config: SessionConfig
    ) -> Session | None:
        """The live session, if it holds exactly this history."""
        session = self._idle.pop(key, None)
        if not session:
            return None
        if session.holds != holds or session.config != config:
            self.discard(session)
            return None
        if session.config.system_prompt != config.system_prompt:
            await self._prepare(session, session.resume(config))
        return session

    async def _prepare(self, session: Session, opening: Coroutine[Any, Any, None]) -> None:
        """Shielded: Stop would otherwise leave a session open that nobody knows of."""
        task = asyncio.create_task(asyncio.wait_for(opening, ANSWER_SECONDS))
        try:
            await asyncio.shield(task)
        except Exception as error:
            self.discard(session)
            if not await self.runtime.is_alive():
                raise PipeError("runtime_died") from error
            raise
        except asyncio.CancelledError:
            task.add_done_callback(lambda _: self.discard(session))
            raise

    def keep(self, key: object, session: Session) -> None:
        if replaced := self._idle.pop(key, None):
            self.discard(replaced)
        session.used_at = time.monotonic()
        self._idle[key] = session

    def release_idle(self) -> None:
        for key, session in list(self._idle.items()):  # oldest first
            expired = time.monotonic() - session.used_at > SESSION_IDLE_SECONDS
            if expired or len(self._idle) + self.leases > MAX_SESSIONS:
                self.discard(self._idle.pop(key))

    def discard(self, session: Session) -> None:
        """In the background, where neither the user waits for it nor Stop cancels it."""
        task = asyncio.create_task(session.close())
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)

    async def close(self) -> None:
        if self._closing:
            await asyncio.wait(self._closing, timeout=ANSWER_SECONDS)
        await self.runtime.stop()

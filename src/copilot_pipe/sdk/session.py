"""One SDK session, from opening to deletion. Both run in the background."""

from __future__ import annotations

import asyncio
import contextlib
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from copilot_pipe.core.concurrency import Result, in_thread
from copilot_pipe.core.disk import remove_folder
from copilot_pipe.core.errors import PipeError, RuntimeCallError, RuntimeDiedError, log
from copilot_pipe.core.json_values import Json
from copilot_pipe.sdk.process import ANSWER_SECONDS, Runtime
from copilot_pipe.sdk.seed import write_seed
from copilot_pipe.sdk.session_config import SessionConfig, model_options

if TYPE_CHECKING:
    from copilot import CopilotSession

BACKGROUND_DELAY = 0.2  # Background work waits so many seconds, so that it does not slow a reply.


class Session:
    def __init__(
        self,
        runtime: Runtime,
        config: SessionConfig,
        options: Json,
        older: Session | None = None,
        session_id: str = "",
    ) -> None:
        """The session opens after a short delay, or at first use. `older` had the same id."""
        self.id = session_id or str(uuid.uuid4())
        self.runtime, self.config = runtime, config
        self.folder = runtime.folder / "session-state" / self.id
        self.closing: asyncio.Task[None] | None = None
        self._is_needed, self._is_replaced = asyncio.Event(), asyncio.Event()
        self._opening = runtime.background_tasks.add(self._open(options, older))

    @property
    def has_failed_to_open(self) -> bool:
        return self._opening.done() and isinstance(self._opening.result(), Exception)

    async def call(self, call: Callable[[CopilotSession], Awaitable[Result]]) -> Result:
        self._is_needed.set()
        try:
            if isinstance(handle := await asyncio.shield(self._opening), Exception):
                raise handle
            return await call(handle)
        except PipeError:
            raise
        except Exception as error:
            raise self.runtime.explain(error, self.config.github_token) from error

    def close(self) -> asyncio.Task[None]:
        self.closing = self.closing or self.runtime.background_tasks.add(self._delete())
        return self.closing

    async def _open(self, options: Json, older: Session | None) -> CopilotSession | Exception:
        """A failure is kept for whoever uses the session, which may be nobody."""
        await delay_unless(self._is_needed)
        try:
            if older:
                older._is_replaced.set()
                await asyncio.shield(older.close())
            if self.closing or not self.runtime.is_running:
                return RuntimeDiedError()
            async with asyncio.timeout(ANSWER_SECONDS):  # The runtime may be waiting for GitHub.
                return await self._create(options)
        except TimeoutError:
            return RuntimeCallError("no answer")
        except Exception as error:
            return error

    async def _create(self, options: Json) -> CopilotSession:
        config, client = self.config, self.runtime.client
        if token := config.github_token:
            config = replace(config, model=await self.runtime.name_of(config.model, token))
        arguments: Json = {
            **model_options(config),
            "infinite_sessions": config.infinite_sessions,
            "system_message": {"mode": "replace", "content": config.system},
            "streaming": True,
            "working_directory": str(self.runtime.empty_folder),
            "large_output": {"enabled": False},  # The pipe bounds every result itself.
            "disabled_mcp_servers": ["github-mcp-server"],
            **options,  # The options give the session its tools.
        }
        if not config.history:
            return await client.create_session(session_id=self.id, **arguments)
        await in_thread(write_seed, self.folder, config)
        return await client.resume_session(self.id, **arguments)

    async def _delete(self) -> None:
        self._is_needed.set()  # A session that has not begun to open then never does.
        await delay_unless(self._is_replaced)
        handle = await self._opening
        try:
            if not isinstance(handle, Exception) and self.runtime.is_running:
                async with asyncio.timeout(ANSWER_SECONDS):
                    await handle.abort()
                    await handle.disconnect()
                    await self.runtime.client.delete_session(self.id)
        except Exception as error:
            log.warning("A Copilot session did not close cleanly: %s", type(error).__name__)
        await in_thread(remove_folder, self.folder)
        lock = self.folder.parent / ".session-operation-locks" / f"{self.id}.lock"
        await in_thread(lock.unlink, missing_ok=True)


async def delay_unless(event: asyncio.Event) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(BACKGROUND_DELAY):
            await event.wait()

"""The loop's one interface to an SDK session. A subclass says what the runtime gets to see."""

from __future__ import annotations

import asyncio
import contextlib
import copy
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from typing import Any

from copilot_pipe.core.concurrency import Result
from copilot_pipe.core.messages import INTERRUPTED, Message, Prompt
from copilot_pipe.providers.attempt import PreparedRequest
from copilot_pipe.providers.client import Completion
from copilot_pipe.providers.routes import Route
from copilot_pipe.providers.shaping import told_in_words
from copilot_pipe.sdk.agent_session import AgentSession
from copilot_pipe.sdk.events import MAIN_AGENT, ModelCall, RuntimeRequest, ToolCall, set_if_pending
from copilot_pipe.sdk.pool import SessionPool
from copilot_pipe.sdk.process import Runtime
from copilot_pipe.sdk.session_config import SessionConfig

MOST_SUBAGENTS = 4  # The runtime refuses to run more at once in one session.


class Transport(ABC):
    """A transport serves one agent for one reply, in as many sessions as that takes."""

    _session: AgentSession
    _pending: RuntimeRequest  # The runtime waits for the answer to this.

    def __init__(
        self,
        pool: SessionPool,
        runtime: Runtime,
        config: SessionConfig,
        route: Callable[[], Route],
        session_id: str,
    ) -> None:
        self.session_id = session_id  # The id stays blank on BYOK, where no provider sees one.
        self.runtime, self.config = runtime, config
        self._pool, self._route = pool, route
        self._subagent_slots = asyncio.Semaphore(MOST_SUBAGENTS)
        self._subagent, self._agent_id = "", MAIN_AGENT
        self.has_answered = False
        self._has_all_results = True

    @abstractmethod
    async def model_request(self, prompt: Prompt) -> PreparedRequest | None:
        """Give the request that the runtime has made, if that is what the provider gets."""

    @abstractmethod
    def can_continue(self, before: Prompt, after: Prompt) -> bool:
        """Tell whether the session that has served `before` can serve `after`."""

    @abstractmethod
    async def prepare_next(self, prompt: Prompt) -> None:
        """Open the session that the chat's next message will most likely need."""

    @abstractmethod
    async def _opening(
        self, prompt: Prompt, *, by_user: bool
    ) -> tuple[SessionConfig, Message | None]:
        """Give the config of a session that starts at this prompt, and its first message."""

    @abstractmethod
    def _response(self, completion: Completion) -> bytes: ...

    @abstractmethod
    async def _result(self, result: Message) -> Message: ...

    @contextlib.asynccontextmanager
    async def open(self, prompt: Prompt) -> AsyncIterator[None]:
        """Start the agent at this prompt, and wait for the runtime's first request."""
        start = self._start_subagent if self._subagent else self._start_session
        async with start(prompt) as self._agent_id:
            self._has_all_results = True
            self._pending = await self._session.receive(self._agent_id)
            yield

    @contextlib.asynccontextmanager
    async def for_subagent(self, name: str) -> AsyncIterator[Transport]:
        """Give a transport for a sub-agent, which runs in this agent's session."""
        async with self._subagent_slots:
            transport = copy.copy(self)
            transport._subagent = name
            yield transport

    async def send_answer(self, completion: Completion) -> None:
        """Give the runtime an answer with calls, and wait until it has read them."""
        self.has_answered = True
        set_if_pending(self._model_call.response, self._response(completion))
        self._pending = await self._session.receive(self._agent_id)

    def send_last_answer(self, completion: Completion) -> None:
        """Whatever the runtime asks from here on, such as "continue", is refused."""
        if not self._subagent:
            self._session.end_with(self._model_call, self._response(completion))

    async def send_results(self, results: dict[str, Message]) -> None:
        """Answer the runtime's calls until it asks for the model. It skips an unknown tool's."""
        asked = set()
        while isinstance(call := self._pending, ToolCall):
            asked.add(call.call_id)
            result = results.get(call.call_id) or Message("tool", INTERRUPTED)
            set_if_pending(call.result, await self._result(result))
            self._pending = await self._session.receive(self._agent_id)
        self._has_all_results = asked == results.keys()

    async def unless_failed(self, work: Coroutine[Any, Any, Result]) -> Result:
        return await self._session.unless_failed(work)

    @property
    def _model_call(self) -> ModelCall:
        assert isinstance(self._pending, ModelCall)  # Tools are called only after an answer.
        return self._pending

    @contextlib.asynccontextmanager
    async def _start_session(self, prompt: Prompt) -> AsyncIterator[str]:
        config, message = await self._opening(prompt, by_user=not self.has_answered)
        self._session = self._pool.take(self.runtime, config, self.session_id)
        if config.github_token:
            self.session_id = self.session_id or self._session.id
        with contextlib.closing(self._session):
            await self._session.send(message)
            yield MAIN_AGENT

    def _start_subagent(self, prompt: Prompt) -> AbstractAsyncContextManager[str]:
        # The runtime starts a sub-agent from a text alone, also after a summary.
        task = "\n\n".join(told_in_words(message).text for message in prompt.messages)
        return self._session.subagent(self._subagent, task)

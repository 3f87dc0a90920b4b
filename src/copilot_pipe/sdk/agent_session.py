"""The session of one reply's agent and sub-agents."""

from __future__ import annotations

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Coroutine
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from copilot_pipe.core.concurrency import Result, cancel_all
from copilot_pipe.core.errors import PipeError, RuntimeCallError, RuntimeDiedError
from copilot_pipe.core.json_values import Json
from copilot_pipe.core.messages import Message, split_image
from copilot_pipe.sdk.events import MAIN_AGENT, ModelCall, RuntimeRequest, ToolCall, set_if_pending
from copilot_pipe.sdk.process import ANSWER_SECONDS, Runtime
from copilot_pipe.sdk.seed import image_blobs
from copilot_pipe.sdk.session import BACKGROUND_DELAY, Session
from copilot_pipe.sdk.session_config import SessionConfig

if TYPE_CHECKING:
    from copilot import CopilotSession
    from copilot.session_events import SessionEvent
    from copilot.tools import ToolInvocation, ToolResult

# The runtime's built-in agents are excluded, because they choose models of their own.
# https://github.com/github/copilot-cli/issues/3824
BUILTIN_AGENTS = (
    "explore",
    "task",
    "general-purpose",
    "code-review",
    "research",
    "security-review",
)
DELEGATION_TOOL = "task"


class AgentSession(Session):
    def __init__(
        self,
        runtime: Runtime,
        config: SessionConfig,
        older: Session | None,
        session_id: str,
        extra: Json | None = None,
    ) -> None:
        from copilot import Tool

        self._inboxes: defaultdict[str, asyncio.Queue[RuntimeRequest]] = defaultdict(asyncio.Queue)
        self._waiting: list[asyncio.Future[bytes]] = []
        self._failure: asyncio.Future[PipeError] = asyncio.Future()
        # Approvals are the tool runner's, and a deferred tool would be hidden from the model.
        ours: Json = {"overrides_built_in_tool": True, "skip_permission": True, "defer": "never"}
        delegable = [spec.name for spec in config.tools if spec.name != DELEGATION_TOOL]
        options = {
            "tools": [
                Tool(s.name, s.description, self._on_tool_call, s.parameters, **ours)
                for s in config.tools
            ],
            "available_tools": ["custom:*"],
            "excluded_builtin_agents": list(BUILTIN_AGENTS),
            "custom_agents": [asdict(agent) | {"tools": delegable} for agent in config.subagents],
            "include_sub_agent_streaming_events": False,
            "on_event": self._on_event,
        }
        super().__init__(runtime, config, options | (extra or {}), older, session_id)

    async def send(self, message: Message | None) -> None:
        """Start the agent with the user's message, or go on from the history without one.

        Only a message marks the request as the user's, which is the one that Copilot bills.
        """
        from copilot.generated.rpc import SendMessagesRequest

        async def start(handle: CopilotSession) -> None:
            # Until now a request under this id could have come from the older session.
            self.runtime.gateway.listeners[self.id] = self._on_model_request
            if message:
                await handle.send(message.text, attachments=image_blobs(message, "blob") or None)
            else:
                await handle.rpc.send_messages(SendMessagesRequest([]))

        await self.call(start)

    @contextlib.asynccontextmanager
    async def subagent(self, name: str, task: str) -> AsyncIterator[str]:
        """Start a sub-agent, and yield its id."""
        from copilot.generated.rpc import TasksCancelRequest, TasksStartAgentRequest

        start = TasksStartAgentRequest(name, name, task)
        agent_id = (await self.call(lambda handle: handle.rpc.tasks.start_agent(start))).agent_id
        yield agent_id
        # If it ended by itself, the runtime would add a notice of its own to the chat's history.
        await self.call(lambda handle: handle.rpc.tasks.cancel(TasksCancelRequest(agent_id)))

    async def receive(self, agent_id: str) -> RuntimeRequest:
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                return await self.unless_failed(self._inboxes[agent_id].get())
        except TimeoutError:
            raise RuntimeCallError("no answer") from None

    async def unless_failed(self, work: Coroutine[Any, Any, Result]) -> Result:
        """Do the work, but end it if the session or the runtime fails meanwhile."""
        task = asyncio.create_task(work)
        endings: list[asyncio.Future[Any]] = [task, self._failure, self.runtime.death]
        try:
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await cancel_all([task])
        if task.cancelled():
            raise self._failure.result() if self._failure.done() else RuntimeDiedError()
        return task.result()

    def end_with(self, pending: ModelCall, response: bytes) -> None:
        """Give the last answer a little later, so that reading it does not slow the reply's end."""
        # Closing refuses what still waits, and deletes the session after BACKGROUND_DELAY.
        self._waiting = [f for f in self._waiting if f is not pending.response]
        asyncio.get_running_loop().call_later(
            BACKGROUND_DELAY / 2, set_if_pending, pending.response, response
        )

    def close(self) -> asyncio.Task[None]:
        if not self.closing:
            self.runtime.gateway.listeners.pop(self.id, None)
            for response in self._waiting:
                set_if_pending(response, b"")
        return super().close()

    def _on_model_request(self, agent_id: str, pending: ModelCall) -> None:
        self._waiting = [
            *(future for future in self._waiting if not future.done()),
            pending.response,
        ]
        self._inboxes[agent_id].put_nowait(pending)

    async def _on_tool_call(self, invocation: ToolInvocation) -> ToolResult:
        from copilot.tools import ToolBinaryResult, ToolResult

        pending = ToolCall(invocation.tool_call_id, asyncio.Future())
        self._inboxes[invocation.agent_id or MAIN_AGENT].put_nowait(pending)
        result = await pending.result
        images = [ToolBinaryResult(data, kind) for kind, data in map(split_image, result.images)]
        return ToolResult(result.text, binary_results_for_llm=images or None)

    def _on_event(self, event: SessionEvent) -> None:
        from copilot import session_events as sdk

        data = event.data
        if isinstance(data, sdk.SessionErrorData) and not event.agent_id:
            set_if_pending(self._failure, RuntimeCallError(data.message))
        elif isinstance(data, sdk.SessionTruncationData):
            set_if_pending(self._failure, RuntimeCallError("it would leave out part of the chat"))


def bare_session(runtime: Runtime, model: str, token: str) -> contextlib.closing[AgentSession]:
    """A session with no tools and no history, for what the runtime tells only within one."""
    config = SessionConfig(model, token, {"enabled": False})
    return contextlib.closing(AgentSession(runtime, config, older=None, session_id=""))

"""A session: the runtime running one reply's tools and sub-agents.

It is given no history. The model reads the visible chat, which the turn holds, so a session has
nothing that could fall out of step, and ends with its reply.
"""

from __future__ import annotations

import asyncio
import contextlib
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from copilot_pipe.core.concurrency import SharedTask, in_thread
from copilot_pipe.core.errors import log
from copilot_pipe.core.json_values import Json
from copilot_pipe.core.messages import Call, ToolOutput, call_arguments, split_image
from copilot_pipe.runtime.events import SessionFailed, TurnEvent, read_sdk_event
from copilot_pipe.runtime.gateway import STAND_IN_MODEL
from copilot_pipe.runtime.process import ANSWER_SECONDS, Runtime, end_commands
from copilot_pipe.runtime.session_config import SessionConfig, byok_options
from copilot_pipe.storage.disk import remove_folder

if TYPE_CHECKING:
    from copilot import CopilotSession
    from copilot.session_events import PermissionRequest
    from copilot.session_events import SessionEvent as SdkEvent
    from copilot.tools import ToolInvocation, ToolResult

BUILTIN_AGENTS = [
    "explore",
    "task",
    "general-purpose",
    "code-review",
    "research",
    "security-review",
]
# The built-in agents choose models of their own; this one inherits the chat's.
HELPER_AGENT = {
    "name": "helper",
    "description": "Does one self-contained task with your tools.",
    "prompt": "Do the task that you are given, then report the result briefly.",
}


@dataclass(frozen=True)
class Permission:
    """What one of the runtime's own tools is about to do."""

    kind: Literal["read", "write", "shell"]
    paths: tuple[str, ...]
    detail: str  # the command, or the change


class ToolHandlers(Protocol):
    """`vet` and `permit` give the reason for a refusal, or None."""

    async def run(self, call: Call) -> ToolOutput: ...
    async def vet(self, name: str, arguments: object) -> str | None: ...
    async def permit(self, permission: Permission) -> str | None: ...
    async def ask(self, question: str, choices: list[str]) -> str: ...


def read_permission(request: PermissionRequest) -> Permission | None:
    """None for what is never allowed."""
    from copilot import session_events as sdk

    match request:
        case sdk.PermissionRequestShell() if not request.request_sandbox_bypass:
            return Permission("shell", (), request.full_command_text)
        case sdk.PermissionRequestRead() if not request.request_sandbox_bypass:
            return Permission("read", (request.path,), request.path)
        case sdk.PermissionRequestWrite() if not request.request_sandbox_bypass:
            sources = (edit.before.path for edit in request.file_edits or () if edit.before)
            return Permission(
                "write", (request.file_name, *sources), request.diff or request.file_name
            )
    return None


class Session:
    _handle: CopilotSession | None = None

    def __init__(
        self, runtime: Runtime, config: SessionConfig, handlers: ToolHandlers | None
    ) -> None:
        self.id = str(uuid.uuid4())
        self.events: asyncio.Queue[TurnEvent] = asyncio.Queue()
        self._runtime, self._config, self._handlers = runtime, config, handlers
        self._folder = runtime.folder / "session-state" / self.id
        self._handling: set[asyncio.Task[Any]] = set()
        self._opening: SharedTask[CopilotSession] = SharedTask()
        self._is_closed = False

    def start(self) -> None:
        """Open it and set the agent going. The first event asks for the model's answer."""

        async def begin() -> None:
            try:
                await (await self._opened()).send(".")
            except Exception as error:
                self.events.put_nowait(
                    SessionFailed(self._runtime.explain(error, self._config.github_token))
                )

        self._runtime.gateway.listeners[self.id] = self.events.put_nowait
        self._runtime.on_death[self.id] = lambda failure: self.events.put_nowait(
            SessionFailed(failure)
        )
        self._runtime.chores.add(begin())

    async def run_tool(self, name: str, arguments: Json, seconds: float) -> str:
        """Run one of the runtime's tools with no model."""
        from copilot.generated.rpc import ToolsExecuteRequest

        request = ToolsExecuteRequest.from_dict({"name": name, "arguments": arguments})
        try:
            result: Any = await (await self._opened()).rpc.tools.execute(request, timeout=seconds)
        except Exception as error:
            raise self._runtime.explain(error) from error
        return str(result["textResultForLlm"])

    def close(self) -> None:
        """Stops its tools at once. The rest is tidied where nobody waits and Stop cannot cancel."""
        self._is_closed = True
        self._runtime.gateway.listeners.pop(self.id, None)
        self._runtime.on_death.pop(self.id, None)
        for task in self._handling:
            task.cancel()
        self._runtime.chores.add(self._tidy_up())

    async def _opened(self) -> CopilotSession:
        return self._handle or await self._opening.join(self._open)

    async def _open(self) -> CopilotSession:
        from copilot import Tool
        from copilot.generated.rpc import SandboxConfig, SessionUpdateOptionsParams

        config, equipment = self._config, self._config.equipment
        files = self._folder / "files"  # the one folder of ours that a sandbox sees
        await in_thread(self._write_setup, files)
        workspace = str(equipment.workspace or files)
        helpers: list[Any] = [HELPER_AGENT] if "task" in equipment.builtin_tools else []
        self._handle = handle = await self._runtime.client.create_session(
            session_id=self.id,
            **(await self._official_options() if config.github_token else byok_options(config)),
            infinite_sessions=config.infinite_sessions,
            system_message={"mode": "replace", "content": equipment.instructions},
            streaming=True,
            include_sub_agent_streaming_events=False,
            working_directory=workspace,
            large_output={"output_directory": workspace},
            disabled_mcp_servers=["github-mcp-server"],
            excluded_builtin_agents=BUILTIN_AGENTS,
            custom_agents=helpers,
            available_tools=["custom:*", *(f"builtin:{name}" for name in equipment.builtin_tools)],
            sandbox_config=SandboxConfig.from_dict(equipment.sandbox)
            if equipment.sandbox
            else None,
            hooks={"on_pre_tool_use": self._on_tool_use} if equipment.needs_vetting else None,
            on_permission_request=self._on_permission,
            on_user_input_request=self._on_question,
        )
        handle.on(self._on_event)
        if equipment.shell_setup:
            scripts = [{"path": str(files / "setup.sh"), "shell": "bash"}]
            update = SessionUpdateOptionsParams.from_dict({"shell": {"initScripts": scripts}})
            await handle.rpc.options.update(update)
        if equipment.tools:  # by name only: the model gets their definitions from the turn
            ours: Json = {
                "overrides_built_in_tool": True,
                "skip_permission": True,
                "defer": "never",
            }
            ours |= {"handler": self._on_tool_call, "parameters": {"type": "object"}}
            await handle.set_tools([Tool(spec.name, spec.name, **ours) for spec in equipment.tools])
        return handle

    def _write_setup(self, files: Path) -> None:
        files.mkdir(parents=True)
        (files / "setup.sh").write_text(self._config.equipment.shell_setup)

    async def _official_options(self) -> Json:
        model, token = self._config.model, self._config.github_token
        return {
            "model": model
            if model in await self._runtime.model_ids(token)
            else STAND_IN_MODEL["id"],
            "github_token": token,
            "capi": {"enable_web_socket_responses": False},  # they would bypass the gateway
        }

    def _on_event(self, event: SdkEvent) -> None:
        if ours := read_sdk_event(event):
            self.events.put_nowait(ours)

    @contextlib.contextmanager
    def _handled(self) -> Iterator[ToolHandlers]:
        """The handlers, for work that `close` must be able to stop."""
        task = asyncio.current_task()
        if self._is_closed or not self._handlers or not task:
            raise asyncio.CancelledError
        self._handling.add(task)
        try:
            yield self._handlers
        finally:
            self._handling.discard(task)

    async def _on_tool_call(self, invocation: ToolInvocation) -> ToolResult:
        from copilot.tools import ToolBinaryResult, ToolResult

        call = Call(
            invocation.tool_call_id, invocation.tool_name, call_arguments(invocation.arguments)
        )
        with self._handled() as handlers:
            output = await handlers.run(call)
        if output.failed:
            return ToolResult(output.text, "failure", error=output.text)
        images = [ToolBinaryResult(data, kind) for kind, data in map(split_image, output.images)]
        return ToolResult(output.text, binary_results_for_llm=images or None)

    async def _on_tool_use(self, call: Any, _: object) -> Any:
        with self._handled() as handlers:
            reason = await handlers.vet(call["toolName"], call["toolArgs"])
        return (
            {"permissionDecision": "deny", "permissionDecisionReason": reason} if reason else None
        )

    async def _on_permission(self, request: PermissionRequest, _: object) -> Any:
        from copilot.generated.rpc import PermissionDecisionApproveOnce, PermissionDecisionReject

        if self.id not in self._runtime.gateway.listeners and not self._is_closed:
            return PermissionDecisionApproveOnce()  # no model can ask, so this is `run_tool`
        reason = "That is not allowed here."
        if permission := read_permission(request):
            with self._handled() as handlers:
                reason = await handlers.permit(permission) or ""
        return PermissionDecisionReject(reason) if reason else PermissionDecisionApproveOnce()

    async def _on_question(self, question: Any, _: object) -> Any:
        choices = question.get("choices") or []
        with self._handled() as handlers:
            answer = await handlers.ask(question["question"], choices)
        return {"answer": answer, "wasFreeform": answer not in choices}

    async def _tidy_up(self) -> None:
        from copilot.generated.rpc import TasksCancelRequest

        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                handle = await self._opened() if self._opening.is_running else self._handle
                if handle and self._runtime.is_running:
                    await handle.abort()
                    for task in (await handle.rpc.tasks.list()).to_dict()["tasks"]:
                        if task["status"] == "running":
                            await handle.rpc.tasks.cancel(TasksCancelRequest(id=task["id"]))
                    await handle.disconnect()
                    await self._runtime.client.delete_session(self.id)
        except Exception as error:
            log.warning("A Copilot session did not close cleanly: %s", type(error).__name__)
        await in_thread(self._remove_traces)

    def _remove_traces(self) -> None:
        if self._config.equipment.shell_setup:
            end_commands("COPILOT_AGENT_SESSION_ID", self.id)
        remove_folder(self._folder)
        lock = self._folder.parent / ".session-operation-locks" / f"{self.id}.lock"
        lock.unlink(missing_ok=True)

"""The runtime's own file tools. They run in a session that gets no message and reaches no model."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from copilot_pipe.core.chat_format import TEXT_SCHEMA
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.json_values import as_object, as_objects, as_text
from copilot_pipe.core.messages import ToolOutput, ToolSpec
from copilot_pipe.sdk.process import Runtime
from copilot_pipe.sdk.session import Session
from copilot_pipe.sdk.session_config import family_config

if TYPE_CHECKING:
    from copilot import CopilotSession
    from copilot.session_events import PermissionRequest

# The runtime offers each model those of its family: rg and apply_patch replace others for some.
FILE_TOOLS = ("view", "create", "edit", "apply_patch", "grep", "rg", "glob")
# The runtime gives no definition of this one, because it would send it as a grammar.
PATCH_TOOL = ToolSpec(
    "apply_patch",
    "Edit files. The input starts with the line `*** Begin Patch` and ends with `*** End Patch`. "
    "Between them, `*** Add File: path` has lines that start with +, `*** Delete File: path` has "
    "none, and `*** Update File: path` has an optional `*** Move to: path` and hunks, each an `@@` "
    "line and lines that start with a space, - or +.",
    TEXT_SCHEMA,
)
PathCheck = Callable[[list[str]], str]  # The result is the reason for refusing, if any.


def requested_paths(request: PermissionRequest) -> list[str] | None:
    """Return the files that a tool is about to read or change, or None for any other request."""
    from copilot import session_events as sdk

    if isinstance(request, sdk.PermissionRequestRead):
        return [request.path]
    if isinstance(request, sdk.PermissionRequestWrite):
        return [
            request.file_name,
            *(e.before.path for e in request.file_edits or () if e.before),
        ]
    return None


async def run_runtime_tool(session: Session, name: str, arguments: object) -> ToolOutput:
    from copilot.generated.rpc import ToolsExecuteRequest

    request = ToolsExecuteRequest(arguments, name)
    result = await session.call(lambda handle: handle.rpc.tools.execute(request))
    fields = {"textResultForLlm": result} if isinstance(result, str) else as_object(result)
    binaries = as_objects(fields.get("binaryResultsForLlm"))
    pictures = [one for one in binaries if as_text(one.get("mimeType")).startswith("image/")]
    images = tuple(f"data:{picture['mimeType']};base64,{picture['data']}" for picture in pictures)
    text = as_text(fields.get("textResultForLlm")) or as_text(fields.get("error"))
    return ToolOutput(text, images, failed=fields.get("resultType", "success") != "success")


class FileToolSession(Session):
    def __init__(self, runtime: Runtime, model: str, workspace: Path, check: PathCheck) -> None:
        self._check = check
        options = {
            "working_directory": str(workspace),
            "available_tools": [f"builtin:{name}" for name in FILE_TOOLS],
            "on_permission_request": self._on_permission,
        }
        super().__init__(runtime, family_config(model), options)

    async def run_tool(self, name: str, arguments: object) -> ToolOutput:
        return await run_runtime_tool(self, name, arguments)

    async def _on_permission(self, request: PermissionRequest, _: object) -> Any:
        """Check the paths again, as the runtime has read them."""
        from copilot.generated.rpc import PermissionDecisionApproveOnce, PermissionDecisionReject

        if self.closing or not (paths := requested_paths(request)):
            return PermissionDecisionReject("Only files can be used.")
        reason = await in_thread(self._check, paths)
        return PermissionDecisionReject(reason) if reason else PermissionDecisionApproveOnce()


async def describe_tools(handle: CopilotSession) -> list[ToolSpec]:
    await handle.rpc.tools.initialize_and_validate()
    tools = (await handle.rpc.tools.get_current_metadata()).tools or ()
    return [
        PATCH_TOOL
        if t.name == PATCH_TOOL.name
        else ToolSpec(t.name, t.description, t.input_schema or {})
        for t in tools
    ]


async def file_tool_specs(runtime: Runtime, model: str) -> list[ToolSpec]:
    """Return the file tools as the runtime defines them for this model's family."""
    session = FileToolSession(runtime, model, runtime.empty_folder, lambda _: "No.")
    with contextlib.closing(session):
        return await session.call(describe_tools)

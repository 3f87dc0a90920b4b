"""What every tool may touch. A feature that needs more has a subclass with just that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from copilot_pipe.agent.approvals import Approvals
from copilot_pipe.config.settings import Settings
from copilot_pipe.core.messages import Message
from copilot_pipe.openwebui.context import RequestContext
from copilot_pipe.openwebui.reply import Reply
from copilot_pipe.openwebui.request import ChatRequest
from copilot_pipe.openwebui.terminal import RemoteTerminal, is_terminal_tool
from copilot_pipe.workspace.branch import BranchWorkspace


@dataclass(frozen=True, repr=False)
class ToolContext:
    request: ChatRequest
    reply: Reply
    settings: Settings
    approvals: Approvals
    workspace: BranchWorkspace
    messages: Sequence[Message]  # The branch's messages grow as the reply does.
    is_on_terminal: bool  # The chat's terminal takes the place of the workspace.
    terminal: RemoteTerminal | None  # Some terminals are reached only by the user's browser.


def tool_context(given: RequestContext, workspace: BranchWorkspace) -> ToolContext:
    request, settings = given.request, given.settings
    is_on_terminal = (
        any(map(is_terminal_tool, request.tools.values()))
        and settings.allows("ENABLE_OPENAPI_SERVER")
        and request.params.get("function_calling") != "legacy"
    )
    terminal = RemoteTerminal.selected(request, given.http) if is_on_terminal else None
    approvals = Approvals(given.reply, settings, given.host.dialogs)
    return ToolContext(
        request,
        given.reply,
        settings,
        approvals,
        workspace,
        workspace.branch.messages,
        is_on_terminal,
        terminal,
    )

"""A slash command, and what it is run with. Neither it nor its answer reaches the model."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from copilot_pipe.agent.audit import audited
from copilot_pipe.chat.answers import Features
from copilot_pipe.chat.branch_files import branch_workspace
from copilot_pipe.chat.chat_state import open_store
from copilot_pipe.chat.open_chat import OpenChat
from copilot_pipe.chat.worker import Worker
from copilot_pipe.core.errors import RequestError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import Message
from copilot_pipe.openwebui.context import RequestContext
from copilot_pipe.openwebui.history import MISTYPED, VisibleChat
from copilot_pipe.workspace.branch import BranchWorkspace


@dataclass(frozen=True, repr=False)
class Invocation:
    context: RequestContext
    worker: Worker
    visible: VisibleChat
    features: Features
    # Opening resolves the chat's model. A command that does not call it works without one.
    open_chat: Callable[[], AbstractAsyncContextManager[OpenChat]]

    @property
    def argument(self) -> str:
        return self.visible.last_turn.argument

    @contextlib.asynccontextmanager
    async def open_workspace(self) -> AsyncIterator[BranchWorkspace]:
        """Give the branch's files. This needs no model."""
        store = await open_store(self.context, self.visible.history)
        branch = self.visible.history
        if branch.messages and branch.messages[-1].role == "user":  # Only its files may be left.
            branch = branch.followed_by(Message("assistant"))
        async with branch_workspace(self.context, self.worker.chats, store, branch) as workspace:
            yield workspace


@dataclass(frozen=True)
class Command:
    pattern: str  # Its argument has to match this. Otherwise the text is a message.
    run: Callable[[Invocation], Awaitable[None]]


async def run_command(commands: Mapping[str, Command], invocation: Invocation) -> None:
    context, name = invocation.context, invocation.visible.last_turn.command
    if name == MISTYPED:
        raise RequestError(Say.mistyped_command, name=invocation.argument)
    with audited(context.settings, context.reply, {"command": f"/{name}"}):
        await commands[name].run(invocation)

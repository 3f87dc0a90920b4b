"""bash, read_bash and stop_bash."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from copilot_pipe.agent.context import ToolContext
from copilot_pipe.agent.live_output import showing_output
from copilot_pipe.agent.tool import ANY_CASE, AgentTool, typed_tool
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import fenced
from copilot_pipe.core.messages import ToolOutput
from copilot_pipe.core.text import Text
from copilot_pipe.features.sandbox.access import Shell
from copilot_pipe.features.sandbox.reply_shell import ReplyShell

LONGEST_READ = 600


class Bash(BaseModel):
    command: str
    mode: Annotated[Literal["sync", "async"], ANY_CASE] = "sync"
    initial_wait: float = Field(
        0, description="Seconds to wait before it goes on in the background"
    )


class ReadBash(BaseModel):
    shellId: str
    delay: float = Field(0, description="Seconds to wait for its end. Wait long, do not poll")


class StopBash(BaseModel):
    shellId: str


def bash_tools(
    context: ToolContext, shell: ReplyShell, access: Shell, explain: Callable[[str], Awaitable[str]]
) -> list[AgentTool]:
    async def explained(shell_id: str, seconds: float) -> ToolOutput:
        with showing_output(context.reply, shell.latest_output(shell_id)):
            output = await shell.read(shell_id, seconds)
        return replace(output, text=output.text + await explain(output.text))

    async def bash(given: Bash) -> ToolOutput:
        async with context.workspace.exclusive() as workspace:
            shell_id = await shell.start(workspace, given.command)
            wait = given.initial_wait if given.initial_wait > 0 else math.inf
            output = await explained(shell_id, 0 if given.mode == "async" else min(wait, 1e9))
        is_waiting = "sleep" in given.command and shell.is_running
        return replace(output, is_waiting=output.is_waiting or is_waiting)

    async def read(given: ReadBash) -> ToolOutput:
        return await explained(given.shellId, min(given.delay, LONGEST_READ))

    async def stop(given: StopBash) -> ToolOutput:
        return await shell.stop(given.shellId)

    title = Say.confirm_sandboxed if access == "sandboxed" else Say.confirm_command
    description = (
        "Run a Bash command in the workspace. What it starts with & ends with it; mode async "
        "leaves it running until your reply ends."
    )
    limit = f", at most {seconds} s" if (seconds := context.settings.tool_timeout) else ""
    details = (
        f"Otherwise the call waits for its end{limit}. Each call is a new shell without input: cd "
        "and export do not last."
    )
    run = replace(
        typed_tool("bash", description, Bash, bash, uses_computer=True, details=details),
        question=lambda given: (Text(title), fenced(str(given.get("command")))),
        always_asks=access == "confirmed",
        has_own_clock=True,
    )
    return [
        run,
        typed_tool("read_bash", "Read a running command's output.", ReadBash, read, effect="none"),
        typed_tool("stop_bash", "End a running command.", StopBash, stop, effect="none"),
    ]

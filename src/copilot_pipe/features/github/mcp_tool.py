"""GitHub's MCP server behind one small tool, so that only a chat that uses it pays for the rest."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from copilot_pipe.agent.on_demand import on_demand_tool
from copilot_pipe.agent.questions import call_question
from copilot_pipe.agent.tool import AgentTool
from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.json_values import Json
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import Call, ToolOutput, ToolSpec
from copilot_pipe.core.text import Text
from copilot_pipe.features.github.account import (
    GitHubContext,
    confirm_github_write,
    users_github,
    with_advice,
)
from copilot_pipe.sdk.mcp_session import McpSession


def github_mcp_tool(context: GitHubContext, connect: Callable[[], McpSession]) -> AgentTool:
    async def load() -> Mapping[str, ToolSpec]:
        if not (tools := await connect().tools()):
            github = users_github(context)
            await github.request(github.api / "user")  # The answer tells if the token is the cause.
            raise ToolError(f"{github.mcp} cannot be reached, or a policy of GitHub forbids it.")
        return tools

    async def run(name: str, arguments: Json) -> ToolOutput:
        may_write = False
        while not (output := await connect().run_tool(name, arguments, may_write=may_write)):
            shown = call_question(Call("", name, arguments))[1]
            await confirm_github_write(context, Text(Say.confirm_github, tool=name), shown)
            may_write = True
        return replace(output, text=with_advice(output.text)) if output.failed else output

    description = (
        "Use GitHub as the user: issues, pull requests, reviews, checks' logs, code search."
    )
    return on_demand_tool("github", description, load, run, "reads")

"""GitHub's MCP server behind one small tool, so that only a chat that uses it pays for the rest."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field

from copilot_pipe.agent.questions import call_question
from copilot_pipe.agent.tool import AgentTool, typed_tool
from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.json_values import parse_json
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import Call, ToolOutput, ToolSpec
from copilot_pipe.core.text import Text
from copilot_pipe.features.github.account import GitHubContext, confirm_github_write, users_github
from copilot_pipe.sdk.mcp_session import McpSession


def as_json_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


class GitHubCall(BaseModel):
    tool: str = Field("", description="Omit it to list the tools")
    # The type is text, because some providers refuse an object whose properties are not declared.
    arguments: Annotated[str, BeforeValidator(as_json_text)] = Field(
        "", description="A JSON object. Omit it to read the tool's definition"
    )


def mcp_signature(name: str, spec: ToolSpec) -> str:
    required = spec.parameters.get("required") or ()
    names = (n if n in required else f"{n}?" for n in spec.parameters.get("properties") or ())
    return f"{name}({', '.join(names)}): {' '.join(spec.description.split())[:120]}"


def github_mcp_tool(context: GitHubContext, connect: Callable[[], McpSession]) -> AgentTool:
    async def run(given: GitHubCall) -> ToolOutput:
        session, name = connect(), given.tool.strip()
        if not (tools := await session.tools()):
            github = users_github(context)
            await github.request(github.api / "user")  # The answer tells if the token is the cause.
            raise ToolError(f"{github.mcp} cannot be reached, or a policy of GitHub forbids it.")
        if name not in tools:
            listed = "\n".join(map(mcp_signature, tools, tools.values()))
            return ToolOutput(f"The tools are:\n{listed}", failed=bool(name))
        if not given.arguments.strip():
            return ToolOutput(f"{tools[name].description}\n{json.dumps(tools[name].parameters)}")
        if not isinstance(arguments := parse_json(given.arguments), dict):
            raise ToolError("arguments must be a JSON object.")
        may_write = False
        while not (output := await session.run_tool(name, arguments, may_write=may_write)):
            shown = call_question(Call("", name, arguments))[1]
            await confirm_github_write(context, Text(Say.confirm_github, tool=name), shown)
            may_write = True
        return output

    description = "Use GitHub as the user: issues, pull requests, code search, repositories."
    tool = typed_tool("github", description, GitHubCall, run, effect="reads")
    return replace(tool, has_own_clock=True)

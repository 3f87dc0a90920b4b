"""Which of GitHub's tools a reply gets."""

from __future__ import annotations

from functools import cache, partial

from copilot_pipe.config.parsing import tidy
from copilot_pipe.github.account import users_github
from copilot_pipe.github.author import address_for_commands
from copilot_pipe.github.clone import clone_tool
from copilot_pipe.github.mcp_tool import github_mcp_tool
from copilot_pipe.github.pull_request import pull_request_tool
from copilot_pipe.sdk.mcp_session import McpSession
from copilot_pipe.sdk.process import Runtime
from copilot_pipe.tools.toolset import Toolset


def add_github_tools(toolset: Toolset, runtime: Runtime) -> None:
    runner, settings = toolset.runner, toolset.runner.context.settings

    @cache
    def connect() -> McpSession:
        github = users_github(runner.context)
        session = McpSession(runtime, str(github.mcp), {"Authorization": f"Bearer {github.token}"})
        toolset.resources.callback(session.close)
        return session

    has_account = settings.sign_in or tidy(settings.user.GH_TOKEN)
    if has_account and toolset.shell:
        toolset.shell.find_author = partial(address_for_commands, runner.context)
    if not settings.allows("ENABLE_GITHUB_TOOLS"):
        return
    runner.add([clone_tool(runner.context)] if runner.has_file_tools else ())
    if has_account:
        runner.add([github_mcp_tool(runner, connect)])
        runner.add([pull_request_tool(runner)] if "bash" in runner.tools else ())

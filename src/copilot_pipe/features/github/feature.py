"""Which of GitHub's tools a reply gets."""

from __future__ import annotations

import time
from functools import partial

from copilot_pipe.agent.toolset import Contribution
from copilot_pipe.config.parsing import tidy
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.features.github.account import GitHubContext, users_github
from copilot_pipe.features.github.author import address_for_commands
from copilot_pipe.features.github.clone import clone_tool
from copilot_pipe.features.github.mcp_tool import github_mcp_tool
from copilot_pipe.features.github.pull_request import pull_request_tool
from copilot_pipe.features.sandbox.feature import Computer
from copilot_pipe.features.sandbox.libraries import installed_on_server
from copilot_pipe.sdk.mcp_session import McpSession
from copilot_pipe.sdk.process import Runtime

# The server's default sets lack `actions`, which has the logs of failed checks.
MCP_TOOLSETS = "context,repos,issues,pull_requests,users,actions"


async def github_feature(
    context: GitHubContext, computer: Computer | None, runtime: Runtime
) -> Contribution:
    settings, sessions = context.settings, list[McpSession]()

    def connect() -> McpSession:
        if not sessions:
            github = users_github(context)
            headers = {"Authorization": f"Bearer {github.token}", "X-MCP-Toolsets": MCP_TOOLSETS}
            sessions.append(McpSession(runtime, str(github.mcp), headers))
        return sessions[0]

    async def disconnect() -> None:
        for session in sessions:
            session.close()

    has_account = settings.sign_in or tidy(settings.user.GH_TOKEN)
    if has_account and computer:
        computer.shell.find_author = partial(address_for_commands, context)
    if not settings.allows("ENABLE_GITHUB_TOOLS"):
        return Contribution()
    has_git = "git" in (await in_thread(installed_on_server, int(time.monotonic() // 60)))[1]
    computer = computer if has_git else None
    tools = [clone_tool(context)] if computer else []
    if has_account:
        tools.append(github_mcp_tool(context, connect))
        tools += [pull_request_tool(context)] if computer and computer.access != "none" else []
    return Contribution(tools, clean_up=disconnect)

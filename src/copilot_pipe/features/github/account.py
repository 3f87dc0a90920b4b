"""What GitHub's tools share: the user's own token, and their approval of each write."""

from __future__ import annotations

from dataclasses import dataclass

import aiohttp

from copilot_pipe.agent.approvals import DECLINED
from copilot_pipe.agent.context import ToolContext
from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.text import Text
from copilot_pipe.providers.credentials import own_account
from copilot_pipe.signin.api import GitHubClient


@dataclass(frozen=True, repr=False)
class GitHubContext(ToolContext):
    http: aiohttp.ClientSession


def users_github(context: GitHubContext) -> GitHubClient:
    """Give a client with the user's own token or none, and never with the admin's."""
    token = account.token if (account := own_account(context.settings)) else ""
    context.reply.secrets.add([token])
    return GitHubClient(context.settings.github_url, context.http, token)


async def confirm_github_write(context: GitHubContext, title: Text, markdown: str) -> None:
    """No mode and no earlier answer stands in for this approval."""
    context.approvals.refuse_while_planning()
    if not await context.approvals.confirm(title, markdown):
        raise ToolError(DECLINED)

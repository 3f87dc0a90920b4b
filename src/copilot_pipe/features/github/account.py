"""What GitHub's tools share: the user's own token, and their approval of each write."""

from __future__ import annotations

from dataclasses import dataclass, field

import aiohttp

from copilot_pipe.agent.approvals import DECLINED
from copilot_pipe.agent.context import ToolContext
from copilot_pipe.core.errors import RightEndedError, SignInError, ToolError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.text import Text
from copilot_pipe.features.github.login import device_sign_in
from copilot_pipe.providers.credentials import own_account
from copilot_pipe.providers.github_refusals import github_advice
from copilot_pipe.signin.api import GitHubClient
from copilot_pipe.signin.sign_in import SignIns


@dataclass(frozen=True, repr=False)
class GitHubContext(ToolContext):
    http: aiohttp.ClientSession
    sign_ins: SignIns
    wider_tokens: list[str] = field(default_factory=list)  # The user gave these during the reply.


def users_github(context: GitHubContext, *, needs_token: bool = True) -> GitHubClient:
    """Give a client with the user's own token or none, and never with the admin's."""
    has_ended = context.settings.sign_in and not context.settings.sign_in.access_token
    account = None if has_ended and not needs_token else own_account(context.settings)
    token = [account.token if account else "", *context.wider_tokens][-1]
    context.reply.secrets.add([token])
    return GitHubClient(context.settings.github_url, context.http, token)


def with_advice(refusal: str) -> str:
    """Keep GitHub's words, and say who can mend their cause."""
    return f"{refusal}\n{advice.render()}" if (advice := github_advice(refusal)) else refusal


async def with_workflow_scope(context: GitHubContext) -> GitHubClient:
    """A token without scopes has permissions instead, which only a push shows."""
    if not (scopes := await users_github(context).scopes()) or "workflow" in scopes:
        return users_github(context)
    if not (context.settings.sign_in and context.request.has_browser):
        raise ToolError(with_advice("Changing a workflow file needs the scope workflow."))
    try:
        reason = Say.sign_in_for_workflows
        sign_in = await device_sign_in(context.reply, context.sign_ins, reason, "workflow")
    except SignInError as failure:
        raise ToolError(
            f"Nothing was pushed, as the scope workflow is missing. {failure}"
        ) from None
    if sign_in.login != context.settings.sign_in.login:
        raise RightEndedError(Say.signed_out_meanwhile)
    context.wider_tokens.append(sign_in.access_token)
    return users_github(context)


async def confirm_github_write(context: GitHubContext, title: Text, markdown: str) -> None:
    """No mode and no earlier answer stands in for this approval."""
    context.approvals.refuse_while_planning()
    if not await context.approvals.confirm(title, markdown):
        raise ToolError(DECLINED)

"""open_pull_request: the workspace's commits, shown, approved, pushed and proposed."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from functools import partial

from yarl import URL

from copilot_pipe.agent.tool import AgentTool, typed_tool
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.errors import SourceError, ToolError
from copilot_pipe.core.json_values import as_object
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import ToolOutput
from copilot_pipe.core.text import Text
from copilot_pipe.features.github.account import (
    GitHubContext,
    confirm_github_write,
    with_workflow_scope,
)
from copilot_pipe.features.github.git import MAX_REPOSITORY_BYTES, Git, private_git
from copilot_pipe.features.github.git_data import copy_git_data
from copilot_pipe.features.github.proposal import Proposal, PullRequest, new_proposal
from copilot_pipe.features.github.push_dialog import push_question
from copilot_pipe.features.github.repositories import refusal_words
from copilot_pipe.workspace.quota import spare_disk

PULL_REQUEST_DETAILS = (
    "Call it again with the same branch to push more or after a rebase, or to change the title or "
    "body. It offers a fork where the user cannot push."
)


async def require_push_rights(context: GitHubContext, proposal: Proposal) -> None:
    if proposal.source_exists:
        await proposal.run(*proposal.push, "--dry-run")
    touching = "log", "-1", "--full-history", "--format=%h", "--no-merges", *proposal.unpublished
    if await proposal.run(*touching, "--", ".github/workflows"):
        proposal.git.github = await with_workflow_scope(context)


async def open_or_update(context: GitHubContext, proposal: Proposal) -> str:
    target, earlier, github = proposal.target, proposal.earlier, proposal.git.github
    if earlier and not proposal.edits:
        return f"Pushed to the open pull request {earlier['html_url']}"
    if earlier:
        url, method, body = target.pulls / str(earlier["number"]), "PATCH", proposal.edits
    else:
        url, method, body = target.pulls, "POST", proposal.wanted | {"draft": proposal.given.draft}
    try:
        made = as_object(await github.request(url, method, json=body))
    except SourceError as failure:
        made = {"message": str(failure)}
    if "html_url" in made:
        return f"{'Updated' if earlier else 'Opened'} {made['html_url']}. Give the user this link."
    page = URL(earlier["html_url"]) if earlier else target.page_that_opens(proposal.wanted)
    link = str(page).replace("(", "%28").replace(")", "%29")
    context.reply.aside(Text(Say.finish_on_github, url=link))
    raise ToolError(
        f"{proposal.branch} is pushed, but GitHub refused the pull request: {refusal_words(made)}\n"
        f"The user has been shown the link that finishes it: {link.partition('?')[0]}"
    )


async def propose(context: GitHubContext, git: Git, given: PullRequest) -> str:
    context.approvals.refuse_while_planning()
    proposal = await new_proposal(context, git, given)
    is_pushed = proposal.commit == proposal.tip
    if is_pushed and proposal.earlier and not proposal.edits:
        return f"{proposal.earlier['html_url']} has all of this already. Did you commit?"
    question = await push_question(context.reply, proposal)
    await require_push_rights(context, proposal)
    await confirm_github_write(context, *question)
    if not proposal.source_exists:
        await proposal.target.make_fork(git, proposal.source)
    if not is_pushed:
        record = partial(proposal.pushes.add, is_shared=proposal.is_shared)
        await in_thread(record, proposal.branch, proposal.commit)
        await proposal.run(*proposal.push)
    if not proposal.base:
        return f"The repository was empty, so the commits are now its branch {proposal.branch}."
    return await open_or_update(context, proposal)


def pull_request_tool(context: GitHubContext) -> AgentTool:
    async def run(given: PullRequest) -> ToolOutput:
        async with contextlib.AsyncExitStack() as resources:
            async with context.workspace.exclusive() as workspace:
                spare = await in_thread(spare_disk, context.settings.state_dir)
                room = min(spare, 3 * MAX_REPOSITORY_BYTES)  # Two copies and the base must fit.
                git = await resources.enter_async_context(private_git(context, room))
                await context.workspace.run(
                    lambda repository: copy_git_data(repository.job, workspace, given.path, git)
                )
            return ToolOutput(await propose(context, git, given))

    description = "Push a clone's HEAD to GitHub and open a pull request. Commit first."
    # The tool asks for approval itself, once it has the diff.
    tool = typed_tool(
        "open_pull_request",
        description,
        PullRequest,
        run,
        effect="reads",
        details=PULL_REQUEST_DETAILS,
    )
    return replace(tool, has_own_clock=True)

"""open_pull_request: the workspace's commits, shown, approved, pushed and proposed.

The agent has written the workspace's `.git`, so git never runs on it here. Its objects and branches
are copied, and then fetched into a new repository, which checks each object against its name.
"""

from __future__ import annotations

import contextlib
import os
import re
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, Field
from yarl import URL

from copilot_pipe.agent.questions import change_question
from copilot_pipe.agent.tool import AgentTool, typed_tool
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.disk import write_durably
from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.json_values import Json, as_object, as_objects, digest_of
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import ToolOutput
from copilot_pipe.core.text import Text
from copilot_pipe.features.github.account import GitHubContext, confirm_github_write
from copilot_pipe.features.github.author import addresses_to_replace, noreply_address
from copilot_pipe.features.github.git import MAX_REPOSITORY_BYTES, Git, private_git, repository_url
from copilot_pipe.signin.api import github_folder
from copilot_pipe.workspace.jobs import FileJob
from copilot_pipe.workspace.paths import open_inside, relative_inside
from copilot_pipe.workspace.quota import real_size, spare_disk

GIT_DATA = re.compile(
    r"HEAD|shallow|packed-refs|refs/heads/.+|objects/(\w\w/\w+|pack/[\w-]+\.(pack|idx))"
)
LONGEST_SHOWN_DIFF = 200_000
LONGEST_COMMIT_LIST = 200_000
MOST_GIT_FILES = 200_000
ADDRESS_REPLACER = (Path(__file__).parents[2] / "programs/replace_addresses.py").read_text()
BRANCH_TAKEN = "{} exists on GitHub with other commits. Choose a new branch."


class PullRequest(BaseModel, str_strip_whitespace=True):
    path: str = Field(description="The clone's folder")
    repository: str = Field(description="owner/name")
    branch: str = Field(pattern=r"^\w[^\s:*]*$", description="A new one, or one that you pushed")
    title: str = Field(min_length=1)
    body: str = ""
    base: str = Field("", pattern=r"^[^\s:*]*$")
    fork: str = Field("", description="The user's fork, if they cannot push to the repository")


def git_data_names(job: FileJob, folder: Path) -> list[str]:
    names, seen = list[str](), 0
    for top, folders, files in os.walk(folder):
        job.check()
        if (seen := seen + len(folders) + len(files)) > MOST_GIT_FILES:
            raise ToolError(f".git holds more than {MOST_GIT_FILES:,} files. Run git gc first.")
        paths = (os.path.join(top, name).removeprefix(f"{folder}/") for name in files)
        names += filter(GIT_DATA.fullmatch, paths)
    return names


def copy_git_data(job: FileJob, workspace: Path, path: str, git: Git) -> None:
    """Copy a clone's objects and branches, but no link, hook, setting or alternate. It blocks."""
    folder, size = relative_inside(workspace, os.path.join(path, ".git")), 0
    names = git_data_names(job, workspace / folder)
    if "HEAD" not in names or (workspace / folder).is_symlink():
        raise ToolError(f"{path} is not the top folder of a clone.")
    (git.folder / "copy" / "refs").mkdir(parents=True)  # git knows a repository by this.
    for name in names:
        job.check()
        (target := git.folder / "copy" / name).parent.mkdir(parents=True, exist_ok=True)
        source = os.fdopen(open_inside(workspace, f"{folder}/{name}", os.O_RDONLY), "rb")
        with source, target.open("wb") as copy:
            for chunk in job.chunks(source):
                git.require_room(size := size + real_size(copy.write(chunk)))


async def find_repository(context: GitHubContext, git: Git, given: str) -> Json:
    url = repository_url(context.settings, given)
    if url.origin() != git.github.web:
        raise ToolError(f"Pull requests can be opened only at {git.github.web}.")
    name = url.path.strip("/").removesuffix(".git")
    if "full_name" not in (
        found := as_object(await git.github.request(git.github.api / "repos" / name))
    ):
        raise ToolError(f"GitHub says of {name}: {found.get('message')}")
    return found


def pushed_mark(context: GitHubContext, url: URL, branch: str, commit: str) -> Path:
    folder = github_folder(context.settings, context.request.user_id)
    return folder / "pushed" / digest_of(str(url), branch, commit)


async def own_branch_tip(context: GitHubContext, git: Git, url: URL, branch: str) -> str:
    """Give the remote tip, or "". This tool must have pushed it."""
    listed = (await git.run("ls-remote", url, ref := f"refs/heads/{branch}")).splitlines()
    tip = next((line.split()[0] for line in listed if line.split()[1] == ref), "")
    if tip:
        if not await in_thread(pushed_mark(context, url, branch, tip).exists):
            raise ToolError(BRANCH_TAKEN.format(branch))
        await git.run("-C", "checked", "fetch", "-q", "--no-tags", url, f"{ref}:refs/heads/pushed")
    return tip


async def publishable_commit(context: GitHubContext, git: Git, pushed: str) -> str:
    """Give HEAD with the user's noreply address in each commit that GitHub does not have yet."""
    public, private = await noreply_address(context), " ".join(addresses_to_replace(context))
    head = await git.run("-C", "checked", "rev-parse", "refs/heads/proposed")
    published = ["refs/heads/base", *([pushed] if pushed else [])]
    commit = await git.run_program(ADDRESS_REPLACER, "checked", public, private, head, *published)
    await git.run("-C", "checked", "update-ref", "refs/heads/proposed", commit)
    return commit


async def proposal(context: GitHubContext, git: Git, given: PullRequest, pushed: str) -> str:
    """Give what the user reads before they approve. Commits up to `pushed` were shown before."""
    span = ["refs/heads/base..refs/heads/proposed", *([f"^{pushed}"] if pushed else [])]
    commits = await git.run("-C", "checked", "log", "--format=%h %s", *span)
    if not commits:
        raise ToolError("HEAD has no commit that the base lacks. Commit your changes first.")
    # Each commit is shown, since a secret that a later one removes would be pushed all the same.
    diff = git.folder / "diff"
    options = ("--reverse", "--patch", "--cc", "--stat=60,40", "--format=%n%h %s%w(0,2,2)%+b")
    await git.run("-C", "checked", "log", *options, f"--output={diff}", *span)
    with await in_thread(diff.open, errors="replace") as file:
        text = await in_thread(file.read, LONGEST_SHOWN_DIFF + 1)
    # Only the patch is coloured, or a bullet in the body would look like a removed line.
    people = await git.run("-C", "checked", "log", "--format=%an <%ae>%n%cn <%ce>", *span)
    authors = ", ".join(dict.fromkeys(people.split("\n")))
    if len(authors) + len(commits) > LONGEST_COMMIT_LIST:
        raise ToolError("The list of commits is too long to show. Squash them first.")
    parts = {"title": given.title, "author": authors, "body": f"\n{given.body}\n"}
    parts["commits"] = f"\n{commits}"
    _, shown = await in_thread(change_question, parts | {"patch": text})
    warning = context.reply.render(Text(Say.diff_cut, length=LONGEST_SHOWN_DIFF))
    return f"{warning}\n\n{shown}" if len(text) > LONGEST_SHOWN_DIFF else shown


async def propose(context: GitHubContext, git: Git, given: PullRequest) -> ToolOutput:
    github, branch = git.github, given.branch
    target = await find_repository(context, git, given.repository)
    source = await find_repository(context, git, given.fork) if given.fork else target
    target_url, url = (github.web / f"{one['full_name']}.git" for one in (target, source))
    base = given.base or target["default_branch"]
    await git.run("init", "-q", "--bare", "--template=", "checked")
    fetch = ("-C", "checked", "fetch", "-q", "--no-tags")
    await git.run(*fetch, "--update-shallow", git.folder / "copy", "HEAD:refs/heads/proposed")
    await git.run(*fetch, target_url, f"refs/heads/{base}:refs/heads/base")
    tip = await own_branch_tip(context, git, url, branch)

    title = Text(
        Say.confirm_pull_request,
        head=f"{source['full_name']}:{branch}",
        base=f"{target['full_name']}:{base}",
    )
    commit = await publishable_commit(context, git, tip)
    if tip and await git.run("-C", "checked", "rev-list", "-1", tip, f"^{commit}"):
        raise ToolError(BRANCH_TAKEN.format(branch))
    shown = await proposal(context, git, given, "" if tip == commit else tip)
    # The lease makes GitHub refuse the push if anyone has made or moved the branch meanwhile.
    lease = f"--force-with-lease=refs/heads/{branch}:{tip}"
    push = ("-C", "checked", "push", "-q", lease, url, f"{commit}:refs/heads/{branch}")
    await git.run(*push, "--dry-run")  # A dry run fails without the right to push.
    await confirm_github_write(context, title, shown)
    await in_thread(write_durably, pushed_mark(context, url, branch, commit), b"")
    await git.run(*push)

    pulls = github.api / "repos" / target["full_name"] / "pulls"
    ends = {"head": f"{source['owner']['login']}:{branch}", "base": base}
    if earlier := as_objects(await github.request(pulls.with_query(ends))):
        return ToolOutput(f"Pushed to the open pull request {earlier[0]['html_url']}")
    made = await github.request(pulls, json=ends | {"title": given.title, "body": given.body})
    if "html_url" not in made:
        raise ToolError(f"{branch} is pushed, but GitHub refused the pull request: {made}")
    return ToolOutput(f"Opened {made['html_url']}. Give the user this link.")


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
            return await propose(context, git, given)

    description = "Push a clone's HEAD to GitHub and open a pull request. Commit first."
    # The tool asks for approval itself, once it has the diff.
    tool = typed_tool("open_pull_request", description, PullRequest, run, effect="reads")
    return replace(tool, has_own_clock=True)

"""clone_repository: the server fetches a repository, since commands may have no network."""

from __future__ import annotations

import os
import shutil
import tempfile
from pathlib import Path

from pydantic import BaseModel, Field

from copilot_pipe.agent.tool import AgentTool, typed_tool
from copilot_pipe.core.concurrency import finish_despite_stop, in_thread
from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.messages import ToolOutput
from copilot_pipe.features.github.account import GitHubContext
from copilot_pipe.features.github.git import MAX_REPOSITORY_BYTES, private_git, repository_url

CLONED_COMMITS = 100


class Clone(BaseModel, str_strip_whitespace=True):
    repository: str = Field(description="owner/name, or an address")
    branch: str = ""
    folder: str = Field("", pattern=r"^(\w[\w .-]*)?$")


def move_into(workspace: Path, source: Path, name: str) -> None:
    """A copy from another disk is made beside the workspace, where no command can plant a link."""
    with tempfile.TemporaryDirectory(dir=workspace.parent) as beside:
        os.rename(shutil.move(source, beside), workspace / name)


def clone_tool(context: GitHubContext) -> AgentTool:
    async def clone(given: Clone) -> ToolOutput:
        url, storage = repository_url(context.settings, given.repository), context.workspace.storage
        name = given.folder or url.name.removesuffix(".git").lstrip(".")
        options = [
            f"--depth={CLONED_COMMITS}",
            *([f"--branch={given.branch}"] * bool(given.branch)),
        ]
        async with context.workspace.exclusive() as workspace:
            if await in_thread(os.path.lexists, workspace / name):
                raise ToolError(f"{name} exists already. Use it, or give another folder.")
            free = await in_thread(lambda: storage.space_in(storage.measure(workspace)))
            async with private_git(context, min(free.size, MAX_REPOSITORY_BYTES)) as git:
                try:
                    await git.run("clone", "-q", "--template=", *options, "--", url, "clone")
                except ToolError as error:
                    advice = "" if git.github.token else "\nIf it is private, /login helps."
                    raise ToolError(f"{error}{advice}") from None
                state = await git.run("-C", "clone", "status", "--short", "--branch")
                await finish_despite_stop(
                    in_thread(move_into, workspace, git.folder / "clone", name)
                )
            await context.workspace.keep_clone(name)
        return ToolOutput(f"Cloned into {name}/, with up to {CLONED_COMMITS} commits.\n{state}")

    return typed_tool(
        "clone_repository", "Clone a git repository into the workspace.", Clone, clone
    )

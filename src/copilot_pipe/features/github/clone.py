"""clone_repository: the server clones and fetches, since commands may have no network."""

from __future__ import annotations

import json
import os
import re
import shutil
import tempfile
from functools import partial
from pathlib import Path
from urllib.parse import urljoin

from pydantic import BaseModel, Field
from yarl import URL

from copilot_pipe.agent.tool import AgentTool, typed_tool
from copilot_pipe.core.concurrency import finish_despite_stop, in_thread
from copilot_pipe.core.disk import path_name
from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.markup import shorten
from copilot_pipe.core.messages import ToolOutput
from copilot_pipe.features.github.account import GitHubContext
from copilot_pipe.features.github.git import (
    MAX_REPOSITORY_BYTES,
    Git,
    GitError,
    private_git,
    repository_url,
)
from copilot_pipe.features.github.git_data import cloned_from, copy_back, copy_git_data
from copilot_pipe.workspace.paths import parent_inside, relative_inside
from copilot_pipe.workspace.quota import measure_folder

CLONED_COMMITS, MOST_NAMED_GAPS = 100, 20
BRANCH_NAME = r"^(\w[^\s:*]*)?$"
LFS_POINTER = "^version https://git-lfs.github.com/spec/"


class Clone(BaseModel, str_strip_whitespace=True):
    repository: str = Field(description="owner/name, or an address")
    branch: str = Field("", pattern=BRANCH_NAME)
    folder: str = Field("", pattern=r"^(\w[\w .-]*(/\.?\w[\w .-]*)*/?)?$")
    commits: int = Field(0, ge=0, lt=2**31, description="Depth of history")


def move_into(workspace: Path, source: Path, name: str) -> None:
    """A copy from another disk is made beside the workspace, where no command can plant a link."""
    with (
        tempfile.TemporaryDirectory(dir=workspace.parent) as beside,
        parent_inside(workspace, name, create=True) as (folder, last),
    ):
        os.rename(shutil.move(source, beside), last, dst_dir_fd=folder)


def is_occupied(workspace: Path, name: str) -> bool:
    """A submodule's place is an empty folder."""
    place = workspace / relative_inside(workspace, name)
    return os.path.lexists(place) and (
        place.is_symlink() or not place.is_dir() or any(place.iterdir())
    )


async def history_note(git: Git, folder: str, ref: str) -> str:
    if not await in_thread((git.folder / folder / "shallow").exists):
        return "It has the whole history."
    count = await git.run("--git-dir", folder, "rev-list", "--count", ref)
    return f"Its history stops after {count} commits. To deepen it, call this with more `commits`."


async def missing_parts(git: Git, url: URL, name: str) -> list[str]:
    notes, inside = list[str](), ("-C", "clone")
    listing = ("config", "--blob", "HEAD:.gitmodules", "--no-includes", "-z", "--list")
    modules = dict(
        one.partition("\n")[::2] for one in (await git.ask(*inside, *listing)).split("\0")
    )
    for key in [key for key in modules if key.endswith(".path")][:MOST_NAMED_GAPS]:
        address = modules.get(f"{key.removesuffix('path')}url", "")
        address = urljoin(f"{url}/", address) if address.startswith(".") else address
        if commit := await git.ask(*inside, "rev-parse", f"HEAD:{modules[key]}"):
            call = {"repository": address, "branch": commit, "folder": f"{name}/{modules[key]}"}
            notes.append(f"A submodule is empty. To fetch it, call this with {json.dumps(call)}")
    if pointers := (await git.ask(*inside, "grep", "-lI", LFS_POINTER)).splitlines():
        named = ", ".join(pointers[:MOST_NAMED_GAPS])
        notes.append(
            f"Git LFS files cannot be fetched, so {len(pointers)} are only pointers: {named}"
        )
    return notes


async def new_clone(git: Git, url: URL, name: str, given: Clone) -> str:
    depth = f"--depth={given.commits or CLONED_COMMITS}"
    if re.fullmatch("[0-9a-f]{40}", given.branch):
        await git.run("init", "-q", "--template=", "clone")
        await git.run("-C", "clone", "remote", "add", "origin", url)
        await git.run("-C", "clone", "fetch", "-q", depth, "origin", given.branch)
        await git.run("-C", "clone", "checkout", "-q", given.branch)
    else:
        chosen = [f"--branch={given.branch}"] * bool(given.branch)
        await git.run("clone", "-q", "--template=", depth, *chosen, "--", url, "clone")
    state = await git.run("-C", "clone", "status", "--short", "--branch")
    history = await history_note(git, "clone/.git", "HEAD")
    return "\n".join(
        [f"Cloned into {name}/. {history}", state, *await missing_parts(git, url, name)]
    )


async def fetch_into(context: GitHubContext, git: Git, url: URL, name: str, given: Clone) -> str:
    workspace = await context.workspace.path()
    if not await in_thread(os.path.lexists, workspace / name / ".git"):
        raise ToolError(f"{name} exists already, and is no clone. Give another folder.")
    await context.workspace.run(lambda kept: copy_git_data(kept.job, workspace, name, git))
    origin, cloned_branch = await cloned_from(git)
    if not (is_origin := origin.lower() == str(url).lower()) and not given.folder:
        raise ToolError(f"{name} exists already, as a clone of another repository. Give folder.")
    branch = given.branch or (is_origin and cloned_branch) or "HEAD"
    short = f"{'origin' if is_origin else path_name(url.parts[1])}/{branch}"
    ref, depth = f"refs/remotes/{short}", [f"--depth={given.commits}"] * bool(given.commits)
    packing = ("--git-dir", "copy", "-c", "fetch.unpackLimit=1")
    await git.run(*packing, "fetch", "-q", "--no-tags", *depth, url, f"+{branch}:{ref}")
    await context.workspace.run(lambda kept: copy_back(kept.job, workspace, name, git, ref))
    tip = await git.run("--git-dir", "copy", "log", "-1", "--format=%h %s", ref)
    return (
        f"Fetched {short} into {name}/, at {shorten(tip, 200)}. "
        f"{await history_note(git, 'copy', ref)} Its own branches and files are as they were: "
        f"merge or rebase on {short}, or `git checkout --no-track -b NAME {short}`."
    )


async def clone_or_fetch(context: GitHubContext, given: Clone) -> ToolOutput:
    url, storage = repository_url(context.settings, given.repository), context.workspace.storage
    name = given.folder.rstrip("/") or url.name.removesuffix(".git").lstrip(".")
    async with context.workspace.exclusive() as workspace:
        exists = await in_thread(is_occupied, workspace, name)
        free = await in_thread(lambda: storage.space_in(storage.measure(workspace)))
        held = (await in_thread(measure_folder, workspace / name)).size if exists else 0
        async with private_git(context, min(free.size + held, MAX_REPOSITORY_BYTES)) as git:
            try:
                if exists:
                    return ToolOutput(await fetch_into(context, git, url, name, given))
                report = await new_clone(git, url, name, given)
            except GitError as error:
                advice = "" if git.github.token else "\nIf it is private, /login helps."
                raise ToolError(f"{error}{advice}") from None
            await finish_despite_stop(in_thread(move_into, workspace, git.folder / "clone", name))
        await context.workspace.keep_clone(name)
    return ToolOutput(report)


def clone_tool(context: GitHubContext) -> AgentTool:
    description = "Clone a git repository into the workspace, or fetch a branch into its clone."
    return typed_tool("clone_repository", description, Clone, partial(clone_or_fetch, context))
